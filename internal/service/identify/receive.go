package identify

// What a peer says about itself. A fault costs the field that has it, and no other.

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/record"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/route"
)

// maxReceived is how much of a message is read: go-libp2p's ten parts of 8 KiB.
const maxReceived = 80 << 10

// Info is what a peer claims about itself. See missive.PeerInfo.
type Info struct {
	Agent           string
	Protocols       []string
	ListenAddrs     []ma.Multiaddr
	ObservedAddr    ma.Multiaddr
	PublicKey       crypto.PubKey
	SignedRecord    *record.Envelope
	ProtocolVersion string
}

// A claim is an answer or a push, with its parts merged and nothing checked yet.
type claim struct {
	fields  Message
	cut     bool // some of it could not be read, so its lists may be short
	dropped int  // fields left out so far; an unreadable rest counts as one
}

// read takes a claim, up to the end of the stream. It is malformed only if none of it is readable.
func read(r io.Reader) (*claim, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxReceived+1))
	if err != nil {
		return nil, err
	}
	if len(data) == 0 {
		return nil, fmt.Errorf("%w: no message", route.ErrMalformed)
	}
	c := &claim{cut: len(data) > maxReceived}
	for len(data) > 0 {
		size, n := binary.Uvarint(data)
		if n <= 0 {
			c.cut = true
			break
		}
		data = data[n:]
		part := data[:min(size, uint64(len(data)))]
		data = data[len(part):]
		c.cut = c.cut || uint64(len(part)) < size
		c.addPart(part)
	}
	if c.cut && proto.Size(&c.fields) == 0 {
		return nil, fmt.Errorf("%w: no field is readable", route.ErrMalformed)
	}
	if c.cut {
		c.dropped++
	}
	return c, nil
}

// addPart takes the fields of a part, up to the first whose end cannot be found.
func (c *claim) addPart(part []byte) {
	known := c.fields.ProtoReflect().Descriptor().Fields()
	for len(part) > 0 {
		number, kind, size := protowire.ConsumeField(part)
		if size < 0 {
			c.cut = true
			return
		}
		if known.ByNumber(number) != nil {
			c.check(kind == protowire.BytesType && proto.UnmarshalOptions{Merge: true}.Unmarshal(part[:size], &c.fields) == nil)
		}
		part = part[size:]
	}
}

// check counts a field that is not good, and returns good.
func (c *claim) check(good bool) bool {
	if !good {
		c.dropped++
	}
	return good
}

// update returns info with the claim's good fields in place of its own. A key or a record is good
// only if it is that of id, the peer that the connection has authenticated.
func (c *claim) update(info Info, id peer.ID) Info {
	m := &c.fields
	if m.AgentVersion != nil && c.check(utf8.ValidString(m.GetAgentVersion())) {
		info.Agent = m.GetAgentVersion()
	}
	if m.ProtocolVersion != nil && c.check(utf8.ValidString(m.GetProtocolVersion())) {
		info.ProtocolVersion = m.GetProtocolVersion()
	}
	if b := m.GetPublicKey(); len(b) > 0 {
		if key, err := crypto.UnmarshalPublicKey(b); c.check(err == nil && id.MatchesPublicKey(key)) {
			info.PublicKey = key
		}
	}
	if b := m.GetObservedAddr(); len(b) > 0 {
		if addr, err := ma.NewMultiaddrBytes(b); c.check(err == nil) {
			info.ObservedAddr = addr
		}
	}
	if b := m.GetSignedPeerRecord(); len(b) > 0 {
		var content peer.PeerRecord
		envelope, err := record.ConsumeTypedEnvelope(b, &content)
		if c.check(err == nil && content.PeerID == id && id.MatchesPublicKey(envelope.PublicKey)) {
			info.SignedRecord = envelope
			if len(m.GetListenAddrs()) == 0 { // only so can a push say that there are none
				info.ListenAddrs = content.Addrs
			}
		}
	}
	var addrs []ma.Multiaddr
	for _, b := range m.GetListenAddrs() {
		if addr, err := ma.NewMultiaddrBytes(b); c.check(err == nil) {
			addrs = append(addrs, addr)
		}
	}
	info.ListenAddrs = newerList(info.ListenAddrs, addrs, c.cut)
	protocols := slices.Compact(slices.Sorted(slices.Values(m.GetProtocols())))
	protocols = slices.DeleteFunc(protocols, func(name string) bool { return !c.check(utf8.ValidString(name)) })
	info.Protocols = newerList(info.Protocols, protocols, c.cut)
	return info
}

// newerList returns the claimed list, unless that is missing, or may be shorter only because it was cut.
func newerList[E any](known, claimed []E, cut bool) []E {
	if len(claimed) == 0 || cut && len(claimed) < len(known) {
		return known
	}
	return claimed
}
