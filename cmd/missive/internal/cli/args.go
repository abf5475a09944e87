package cli

import (
	"strings"
	"unicode"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/pasted"
	"github.com/missive/missive/internal/base/ticket"
)

// ParseAddr reads an address that must say where its peer is.
func ParseAddr(text string) (missive.Addr, error) {
	addr, err := parseAddr(text)
	if err == nil && len(addr.Multiaddrs()) == 0 {
		err = Usagef("%v says who but not where: give the whole address that the listener printed", addr)
	}
	return addr, err
}

func parseAddr(text string) (missive.Addr, error) {
	addr, err := missive.ParseAddr(strings.Join(items(text), ","))
	if err != nil {
		return addr, Usagef("%w", err)
	}
	return addr, nil
}

// items is [pasted.List], with each ticket in one piece.
func items(text string) []string {
	if ticket.Is(text) {
		text = strings.TrimLeftFunc(text, func(r rune) bool { return !unicode.IsLetter(r) }) // such as a mail's "> "
	}
	return ticket.Join(pasted.List(text))
}

// parseRelays reads the values of a flag that names relays.
func parseRelays(flag string, values []string) ([]missive.Addr, error) {
	var relays []missive.Addr
	for _, text := range values {
		addr, err := ParseAddr(text)
		if err != nil {
			return nil, Usagef("--%s: %w", flag, err)
		}
		relays = append(relays, addr)
	}
	return relays, nil
}

// parsePeers reads the values of a flag that names peers, by id or by address.
// An empty value is an error, so that an unset shell variable lifts no restriction.
func parsePeers(flag string, values []string) ([]peer.ID, error) {
	var ids []peer.ID
	for _, value := range values {
		items := items(value)
		if len(items) == 0 {
			return nil, Usagef("--%s is empty: it needs a peer id", flag)
		}
		for _, item := range items {
			id, err := peerOf(item)
			if err != nil {
				return nil, Usagef("--%s %q is not a peer id: %w", flag, item, err)
			}
			ids = append(ids, id)
		}
	}
	return ids, nil
}

func peerOf(item string) (peer.ID, error) {
	if ticket.Is(item) {
		t, err := ticket.Parse(item)
		return t.Peer, err
	}
	who, _, _ := strings.Cut(item[strings.LastIndexByte(item, '/')+1:], "@")
	return peer.Decode(who)
}
