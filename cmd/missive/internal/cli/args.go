package cli

import (
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/pasted"
)

// ParseAddr reads an ADDR argument.
func ParseAddr(text string) (missive.Addr, error) {
	addr, err := missive.ParseAddr(strings.Join(pasted.List(text), ","))
	if err != nil {
		return addr, Usagef("%w", err)
	}
	if len(addr.Multiaddrs()) == 0 {
		return addr, Usagef("%v says who but not where: give the whole address that the listener printed", addr)
	}
	return addr, nil
}

// parsePeers reads the values of a flag that names peers, by id or by address.
// An empty value is an error, so that an unset shell variable lifts no restriction.
func parsePeers(flag string, values []string) ([]peer.ID, error) {
	var ids []peer.ID
	for _, value := range values {
		items := pasted.List(value)
		if len(items) == 0 {
			return nil, Usagef("--%s is empty: it needs a peer id", flag)
		}
		for _, item := range items {
			id, err := peer.Decode(item[strings.LastIndexByte(item, '/')+1:])
			if err != nil {
				return nil, Usagef("--%s %q is not a peer id: %w", flag, item, err)
			}
			ids = append(ids, id)
		}
	}
	return ids, nil
}
