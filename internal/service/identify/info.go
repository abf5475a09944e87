// Package identify is libp2p's identify and identify push, by which peers tell each
// other their protocols and addresses.
package identify

//go:generate go run github.com/missive/missive/internal/tools/protogen identify.proto

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

const (
	// Go-libp2p fails at the tenth part, and rust-libp2p above 4 KiB.
	partsSent, partSent = 9, 4 << 10
	maxAddrsSent        = 32
)

// encode returns a message in parts. Some peers read only the first, so that holds
// the most needed. It reports how many protocols found no room.
func encode(m *Message) (data []byte, omitted int) {
	first := proto.CloneOf(m)
	first.Protocols = nil
	first.SignedPeerRecord = nil
	parts := []*Message{first}
	room := func(size int) *Message {
		if proto.Size(parts[len(parts)-1])+size+4 > partSent {
			parts = append(parts, new(Message))
		}
		return parts[len(parts)-1]
	}
	for i, protocol := range m.GetProtocols() {
		if len(parts) == partsSent-1 && proto.Size(parts[len(parts)-1])+len(protocol)+4 > partSent {
			omitted = len(m.GetProtocols()) - i
			break
		}
		part := room(len(protocol))
		part.Protocols = append(part.Protocols, protocol)
	}
	room(len(m.GetSignedPeerRecord())).SignedPeerRecord = m.GetSignedPeerRecord()
	for _, part := range parts {
		b, _ := proto.Marshal(part) // has no required field
		data = protowire.AppendBytes(data, b)
	}
	return data, omitted
}
