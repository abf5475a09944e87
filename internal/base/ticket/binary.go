package ticket

// A ticket's bytes, which docs/addresses.md lays out: the peer, its secret, its endpoints, and
// then perhaps a relay and that one's endpoints.

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/crypto/cryptobyte"

	"github.com/missive/missive/internal/base/netaddr"
)

// An idKind is a sort of peer id: the bytes that all such begin with, and how many follow.
type idKind struct {
	prefix string
	size   int
}

var idKinds = []idKind{{"\x00\x24\x08\x01\x12\x20", 32}, {"\x00\x25\x08\x02\x12\x21", 33}, {"\x12\x20", 32}}

func kindOf(id peer.ID) int {
	return slices.IndexFunc(idKinds, func(k idKind) bool {
		return strings.HasPrefix(string(id), k.prefix) && len(id) == len(k.prefix)+k.size
	})
}

// hasSecret is set in the first byte, beside the peer's kind of id.
const hasSecret = 1 << 2

// An item begins with a tag, whose top three bits are its kind.
const (
	kindShift = 5

	// These kinds are endpoints, as are those of hostCodes.
	kindSameHost = 0
	// kindRelay has the relay's kind of id in its low bits. The endpoints that follow are the relay's.
	kindRelay = 6
	// kindRaw is a length and a binary multiaddr.
	kindRaw = 7

	samePort = 1 << 4
)

var hostCodes = []int{1: ma.P_IP4, 2: ma.P_IP6, 3: ma.P_DNS, 4: ma.P_DNS4, 5: ma.P_DNS6}

// The low bits of an endpoint's tag say what is at its port.
const (
	hasNative = 1 << iota
	hasQUIC
	hasTCP
	hasTail // TCP, and then more
)

// With none of those bits, the port has WebTransport. A count follows, and so many SHA-256 hashes of certificates.
const isWebTransport = 0

var (
	webTransport = ma.StringCast("/quic-v1/webtransport")
	// hashPrefix is /certhash, its length, and a multihash's head.
	hashPrefix = []byte{0xd2, 0x03, 2 + sha256.Size, 0x12, sha256.Size}
)

// A tail begins with a byte: an index into commonTails, and in six bits the length of what follows.
const tailShift = 6

var commonTails = []ma.Multiaddr{nil, ma.StringCast("/ws"), ma.StringCast("/tls/ws"), ma.StringCast("/wss")}

// An endpoint is some addresses with one host and port. If host is nil, tail is a whole address.
type endpoint struct {
	host       *ma.Component
	port       string // two bytes
	transports byte
	tail       ma.Multiaddr // after the TCP port, or WebTransport's hashes
}

// contents is what a ticket holds.
type contents struct {
	peer, relay peer.ID
	secret      []byte
	own, via    []endpoint
}

func (c contents) encode() []byte {
	kind := kindOf(c.peer)
	b := append([]byte{byte(kind)}, c.peer[len(idKinds[kind].prefix):]...)
	if len(c.secret) > 0 {
		b[0] |= hasSecret
		b = append(b, c.secret...)
	}
	var last endpoint
	for _, e := range c.own {
		b = e.append(b, &last)
	}
	if c.relay == "" {
		return b
	}
	kind = kindOf(c.relay)
	b = append(b, kindRelay<<kindShift|byte(kind))
	b = append(b, c.relay[len(idKinds[kind].prefix):]...)
	for _, e := range c.via {
		b = e.append(b, &last)
	}
	return b
}

// append leaves out a host or port that is the last one's. A length that overflows its field
// makes the ticket too long in any case.
func (e endpoint) append(b []byte, last *endpoint) []byte {
	if e.host == nil {
		return appendSized(append(b, kindRaw<<kindShift), e.tail.Bytes())
	}
	tag := len(b)
	b = append(b, e.transports)
	if !e.host.Equal(last.host) {
		b[tag] |= byte(slices.Index(hostCodes, e.host.Code())) << kindShift
		if name, ok := packName(e.host); ok {
			b = appendSized(b, name)
		} else {
			b = append(b, e.host.RawValue()...)
		}
	}
	if e.port == last.port {
		b[tag] |= samePort
	} else {
		b = append(b, e.port...)
	}
	if e.transports&hasTail != 0 {
		common, rest := splitTail(e.tail)
		b = append(append(b, byte(common<<tailShift|len(rest))), rest...)
	}
	if e.transports == isWebTransport {
		b = append(b, byte(len(e.tail)))
		for _, hash := range e.tail {
			b = append(b, hash.Bytes()[len(hashPrefix):]...)
		}
	}
	*last = e
	return b
}

func appendSized(b, data []byte) []byte { return append(append(b, byte(len(data))), data...) }

func splitTail(tail ma.Multiaddr) (common int, rest []byte) {
	for i, prefix := range commonTails {
		if len(tail) >= len(prefix) && tail[:len(prefix)].Equal(prefix) {
			common = i
		}
	}
	return common, tail[len(commonTails[common]):].Bytes()
}

// A DNS name is a number in base 39, after a leading 1. That takes a third less room than its text.
const nameBase = 39

var (
	toDigits   = strings.NewReplacer("-", "A", ".", "B", "_", "C")
	fromDigits = strings.NewReplacer("A", "-", "B", ".", "C", "_")
)

func isIP(code int) bool { return code == ma.P_IP4 || code == ma.P_IP6 }

// packName fails for an IP address, and for a name with other characters than DNS's usual ones.
func packName(host *ma.Component) ([]byte, bool) {
	if isIP(host.Code()) {
		return nil, false
	}
	n, ok := new(big.Int).SetString("1"+toDigits.Replace(strings.ToLower(host.Value())), nameBase)
	if !ok {
		return nil, false
	}
	return n.Bytes(), true
}

func unpackName(b []byte) string {
	return fromDigits.Replace(new(big.Int).SetBytes(b).Text(nameBase)[1:])
}

var errShort = errors.New("it ends within an item")

// A decoder reads a ticket's bytes.
type decoder struct {
	in   cryptobyte.String
	last endpoint
}

func decode(data []byte) (t Ticket, err error) {
	d := decoder{in: data}
	var tag uint8
	if !d.in.ReadUint8(&tag) {
		return t, errShort
	}
	t.Peer, err = d.id(tag &^ hasSecret)
	if err != nil {
		return t, err
	}
	if tag&hasSecret != 0 && !d.in.ReadBytes(&t.Secret, SecretSize) {
		return t, errShort
	}
	var relay peer.ID
	for d.in.ReadUint8(&tag) {
		var addrs []ma.Multiaddr
		if tag>>kindShift == kindRelay {
			relay, err = d.id(tag &^ (kindRelay << kindShift))
			if d.in.Empty() { // the relay is known by its id alone
				addrs = []ma.Multiaddr{nil}
			}
		} else {
			addrs, err = d.endpoint(tag)
		}
		if err != nil {
			return t, err
		}
		for _, addr := range addrs {
			if relay != "" {
				addr = netaddr.Circuit(addr, relay)
			}
			t.Addrs = append(t.Addrs, addr)
		}
	}
	return t, nil
}

func (d *decoder) id(kind uint8) (peer.ID, error) {
	if int(kind) >= len(idKinds) {
		return "", fmt.Errorf("unknown kind of peer id %d", kind)
	}
	var rest []byte
	if !d.in.ReadBytes(&rest, idKinds[kind].size) {
		return "", errShort
	}
	return peer.ID(idKinds[kind].prefix + string(rest)), nil
}

func (d *decoder) endpoint(tag uint8) ([]ma.Multiaddr, error) {
	if tag>>kindShift == kindRaw {
		var raw cryptobyte.String
		if !d.in.ReadUint8LengthPrefixed(&raw) {
			return nil, errShort
		}
		addr, err := ma.NewMultiaddrBytes(raw)
		return []ma.Multiaddr{addr}, err
	}
	e := endpoint{host: d.last.host, port: d.last.port, transports: tag & (samePort - 1)}
	var err error
	if kind := tag >> kindShift; kind != kindSameHost {
		e.host, err = d.host(hostCodes[kind])
		if err != nil {
			return nil, err
		}
	}
	if tag&samePort == 0 {
		var port []byte
		if !d.in.ReadBytes(&port, 2) {
			return nil, errShort
		}
		e.port = string(port)
	}
	if e.host == nil || e.port == "" {
		return nil, errors.New("an address has no host or no port")
	}
	if e.transports&hasTail != 0 {
		e.tail, err = d.tail()
	}
	if e.transports == isWebTransport {
		e.tail, err = d.hashes()
	}
	d.last = e
	return e.addrs(), err
}

func (d *decoder) host(code int) (*ma.Component, error) {
	protocol := ma.ProtocolWithCode(code)
	if !isIP(code) {
		var name cryptobyte.String
		if !d.in.ReadUint8LengthPrefixed(&name) {
			return nil, errShort
		}
		return ma.NewComponent(protocol.Name, unpackName(name))
	}
	var ip []byte
	if !d.in.ReadBytes(&ip, protocol.Size/8) {
		return nil, errShort
	}
	host := new(ma.Component)
	return host, host.UnmarshalBinary(slices.Concat(protocol.VCode, ip))
}

func (d *decoder) tail() (ma.Multiaddr, error) {
	var head uint8
	var rest []byte
	if !d.in.ReadUint8(&head) || !d.in.ReadBytes(&rest, int(head&(1<<tailShift-1))) {
		return nil, errShort
	}
	if len(rest) == 0 {
		return commonTails[head>>tailShift], nil
	}
	more, err := ma.NewMultiaddrBytes(rest)
	return slices.Concat(commonTails[head>>tailShift], more), err
}

func (d *decoder) hashes() (ma.Multiaddr, error) {
	var count uint8
	if !d.in.ReadUint8(&count) {
		return nil, errShort
	}
	var hashes ma.Multiaddr
	for range count {
		var digest []byte
		if !d.in.ReadBytes(&digest, sha256.Size) {
			return nil, errShort
		}
		hashes = append(hashes, ma.Cast(slices.Concat(hashPrefix, digest))...)
	}
	return hashes, nil
}

func (e endpoint) at(form string) ma.Multiaddr {
	return slices.Concat(e.host.Multiaddr(), ma.StringCast(fmt.Sprintf(form, int(e.port[0])<<8|int(e.port[1]))))
}

func (e endpoint) addrs() []ma.Multiaddr {
	if e.transports == isWebTransport {
		return []ma.Multiaddr{slices.Concat(e.at("/udp/%d"), webTransport, e.tail)}
	}
	var addrs []ma.Multiaddr
	for i, form := range []string{"/udp/%d/noise", "/udp/%d/quic-v1", "/tcp/%d", "/tcp/%d"} {
		if e.transports&(1<<i) == 0 {
			continue
		}
		addr := e.at(form)
		if 1<<i == hasTail {
			addr = append(addr, e.tail...)
		}
		addrs = append(addrs, addr)
	}
	return addrs
}
