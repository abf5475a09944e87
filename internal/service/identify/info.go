// Package identify is libp2p's identify and identify push, by which peers tell each
// other their protocols and addresses.
package identify

//go:generate go run github.com/missive/missive/internal/tools/protogen identify.proto

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/record"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/wire/delimited"
	"github.com/missive/missive/route"
)

const (
	// What we read: so many parts, of so many bytes each.
	maxParts, maxPart = 10, 8 << 10
	// What we write. Go-libp2p fails at the tenth part, and rust-libp2p above 4 KiB.
	partsSent, partSent = 9, 4 << 10
	maxAddrsSent        = 32
)

// Info is what a peer claims about itself. See missive.PeerInfo.
type Info struct {
	Agent        string
	Protocols    []string
	ListenAddrs  []ma.Multiaddr
	ObservedAddr ma.Multiaddr
	PublicKey    crypto.PubKey
	SignedRecord *record.Envelope
}

// read merges the parts of a message, up to the end of the stream.
func read(r io.Reader) (*Message, error) {
	whole, buffered := new(Message), bufio.NewReader(r)
	for parts := range maxParts + 1 {
		var part Message
		err := delimited.ReadNext(buffered, &part, maxPart)
		switch {
		case errors.Is(err, io.EOF) && parts > 0:
			return whole, nil
		case errors.Is(err, io.EOF):
			return nil, fmt.Errorf("%w: %w", route.ErrMalformed, err)
		case err != nil:
			return nil, err
		}
		proto.Merge(whole, &part)
	}
	return nil, fmt.Errorf("%w: more than %d parts", route.ErrMalformed, maxParts)
}

// parse checks a message against the peer that the connection has authenticated.
// Addresses of kinds that we do not know are left out. Key is nil if the security layer gave none.
func parse(m *Message, id peer.ID, key crypto.PubKey) (Info, error) {
	info := Info{Agent: m.GetAgentVersion(), Protocols: slices.Compact(slices.Sorted(slices.Values(m.GetProtocols()))), PublicKey: key}
	if m.PublicKey != nil {
		claimed, err := crypto.UnmarshalPublicKey(m.GetPublicKey())
		if err != nil || !id.MatchesPublicKey(claimed) {
			return Info{}, fmt.Errorf("%w: the public key is not the peer's", route.ErrMalformed)
		}
		info.PublicKey = claimed
	}
	for _, b := range m.GetListenAddrs() {
		if addr, err := ma.NewMultiaddrBytes(b); err == nil {
			info.ListenAddrs = append(info.ListenAddrs, addr)
		}
	}
	if addr, err := ma.NewMultiaddrBytes(m.GetObservedAddr()); err == nil {
		info.ObservedAddr = addr
	}
	if len(m.GetSignedPeerRecord()) > 0 {
		var content peer.PeerRecord
		envelope, err := record.ConsumeTypedEnvelope(m.GetSignedPeerRecord(), &content)
		if err != nil || content.PeerID != id || !id.MatchesPublicKey(envelope.PublicKey) {
			return Info{}, fmt.Errorf("%w: the signed record is not the peer's", route.ErrMalformed)
		}
		info.SignedRecord = envelope
	}
	return info, nil
}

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
