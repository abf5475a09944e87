package missive

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/base/pasted"
	"github.com/missive/missive/internal/base/ticket"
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

// ParseAddr reads what [Addr.String] or [Addr.Ticket] writes, a bare peer id, or ID@host:port,
// which stands for UDP and TCP on that port. Space and quotes around the parts are ignored, and
// anywhere in a ticket.
func ParseAddr(s string) (Addr, error) {
	var a Addr
	for _, part := range splitAddr(s) {
		more, err := parsePart(part)
		if err != nil {
			return Addr{}, err
		}
		if a.id != "" && more.id != a.id {
			return Addr{}, fmt.Errorf("an address names one peer, and this has both %s and %s", a.id, more.id)
		}
		a = AddrOf(more.id, append(a.addrs, more.addrs...)...)
	}
	if a.id == "" {
		return Addr{}, errors.New("the address is empty")
	}
	return a, nil
}

// splitAddr cuts s at commas, and at the line breaks that are not inside a ticket.
func splitAddr(s string) (parts []string) {
	for _, part := range ticket.Join(strings.FieldsFunc(s, func(r rune) bool { return r == ',' || r == '\n' })) {
		part = pasted.Trim(part)
		if part != "" {
			parts = append(parts, part)
		}
	}
	return parts
}

func parsePart(s string) (Addr, error) {
	if ticket.Is(s) {
		t, err := ticket.Parse(s)
		return AddrOf(t.Peer, t.Addrs...), err
	}
	parse := parseMultiaddr
	if !strings.HasPrefix(s, "/") && strings.Contains(s, "@") {
		parse = parseAt
	}
	a, err := parse(strings.TrimSuffix(s, "/"))
	if err != nil {
		return a, fmt.Errorf("address %.200q: %w", ticket.Redact(s), err)
	}
	return a, nil
}

// parseAt reads ID@host:port.
func parseAt(s string) (Addr, error) {
	who, where, _ := strings.Cut(s, "@")
	id, err := parseID(who)
	if err != nil {
		return Addr{}, fmt.Errorf("what is before the @ is not a peer id: %w", err)
	}
	host, port, err := net.SplitHostPort(where)
	if err != nil || host == "" || strings.Trim(port, "0") == "" || strings.ContainsAny(host, "/@ ") {
		return Addr{}, errors.New("after the @ come a host and a port, such as example.com:4001 or [2001:db8::1]:4001")
	}
	groups, err := parseListen(where)
	if err != nil {
		return Addr{}, err
	}
	return AddrOf(id, netaddr.Spell(groups[0][0]), groups[0][1]), nil
}

func parseMultiaddr(s string) (Addr, error) {
	const form = "an address is a ticket, PEER-ID@HOST:PORT, or like /ip4/192.0.2.1/udp/4001/noise/p2p/PEER-ID"
	// The id is cut off as text, because a path such as /unix/… would swallow it.
	at := max(strings.LastIndex(s, "/p2p/"), strings.LastIndex(s, "/ipfs/"))
	if at < 0 {
		id, err := parseID(s)
		if err != nil {
			return Addr{}, errors.New("it names no peer; " + form)
		}
		return AddrOf(id), nil
	}
	_, text, _ := strings.Cut(s[at+1:], "/")
	id, err := parseID(text)
	if err != nil {
		return Addr{}, fmt.Errorf("it does not end in a peer id: %w", err)
	}
	if at == 0 {
		return AddrOf(id), nil
	}
	addr, err := ma.NewMultiaddr(s[:at])
	if err != nil {
		return Addr{}, fmt.Errorf("%w; %s", err, form)
	}
	return AddrOf(id, addr), nil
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

// Ticket returns the address as one word of at most 160 letters and digits, to paste in a chat or a shell;
// or of 250, with the certificate hashes of WebTransport.
// It holds the first relay and as many of the best other addresses as fit; loopback ones only if there
// are no others. It fails for a relay whose name is too long: there is room for 58 characters.
func (a Addr) Ticket() (string, error) { return ticket.Ticket{Peer: a.id, Addrs: a.addrs}.Format() }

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
