package missive

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
)

// An Addr is a peer and where to find it. It is written as one or more multiaddrs
// that end in /p2p/ID, joined by commas:
//
//	/ip4/192.0.2.1/udp/4001/noise/p2p/12D3Koo…,/ip4/192.0.2.1/tcp/4001/p2p/12D3Koo…
type Addr struct {
	id    peer.ID
	addrs []ma.Multiaddr
}

// AddrOf returns the address of a peer, at the given multiaddrs if there are any.
// With none, the peer is reached by an open connection or by learned addresses.
func AddrOf(id peer.ID, at ...ma.Multiaddr) Addr {
	a := Addr{id: id}
	for _, addr := range at {
		addr, _ = peer.SplitAddr(addr)
		if len(addr) > 0 && !slices.ContainsFunc(a.addrs, addr.Equal) {
			a.addrs = append(a.addrs, addr)
		}
	}
	return a
}

// ParseAddr reads what [Addr.String] writes, or a bare peer id. Space and quotes
// around the parts are ignored.
func ParseAddr(s string) (Addr, error) {
	var a Addr
	for part := range strings.FieldsFuncSeq(s, func(r rune) bool { return r == ',' || r == '\n' }) {
		part = strings.TrimFunc(part, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune("\"'\ufeff", r) })
		if part == "" {
			continue
		}
		id, addr, err := parsePart(strings.TrimSuffix(part, "/"))
		if err != nil {
			return Addr{}, fmt.Errorf("address %.200q: %w", part, err)
		}
		if a.id != "" && id != a.id {
			return Addr{}, fmt.Errorf("an address names one peer, and this has both %s and %s", a.id, id)
		}
		a = AddrOf(id, append(a.addrs, addr)...)
	}
	if a.id == "" {
		return Addr{}, errors.New("the address is empty")
	}
	return a, nil
}

func parsePart(s string) (peer.ID, ma.Multiaddr, error) {
	const form = "an address looks like /ip4/192.0.2.1/udp/4001/noise/p2p/PEER-ID"
	// The id is cut off as text, because a path such as /unix/… would swallow it.
	at := max(strings.LastIndex(s, "/p2p/"), strings.LastIndex(s, "/ipfs/"))
	if at < 0 {
		id, err := parseID(s)
		if err != nil {
			return "", nil, errors.New("it names no peer; " + form)
		}
		return id, nil, nil
	}
	_, text, _ := strings.Cut(s[at+1:], "/")
	id, err := parseID(text)
	if err != nil {
		return "", nil, fmt.Errorf("it does not end in a peer id: %w", err)
	}
	if at == 0 {
		return id, nil, nil
	}
	addr, err := ma.NewMultiaddr(s[:at])
	if err != nil {
		return "", nil, fmt.Errorf("%w; %s", err, form)
	}
	return id, addr, nil
}

// parseID refuses a CID of some hash that no peer has, which could not be read back once written.
func parseID(s string) (peer.ID, error) {
	id, err := peer.Decode(s)
	if err != nil {
		return "", err
	}
	return peer.Decode(id.String())
}

// ID returns the peer's id.
func (a Addr) ID() peer.ID { return a.id }

// Multiaddrs returns where to find the peer, without the final /p2p/ID.
func (a Addr) Multiaddrs() []ma.Multiaddr { return slices.Clone(a.addrs) }

// String returns the address as [ParseAddr] reads it.
func (a Addr) String() string {
	if a.id == "" {
		return ""
	}
	suffix := "/p2p/" + a.id.String()
	parts := make([]string, len(a.addrs))
	for i, addr := range a.addrs {
		parts[i] = addr.String()
	}
	return strings.Join(parts, suffix+",") + suffix
}

// MarshalText implements encoding.TextMarshaler.
func (a Addr) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler. Empty text is the zero Addr.
func (a *Addr) UnmarshalText(text []byte) (err error) {
	*a = Addr{}
	if len(text) > 0 {
		*a, err = ParseAddr(string(text))
	}
	return err
}
