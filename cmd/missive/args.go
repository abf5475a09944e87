package main

import (
	"net"
	"strconv"
	"strings"
	"unicode"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
)

// unwrap strips the space, quotes and invisible marks that come along when text is pasted.
func unwrap(text string) string {
	return strings.TrimFunc(text, func(r rune) bool {
		return r == '`' || unicode.In(r, unicode.White_Space, unicode.Quotation_Mark, unicode.Cf)
	})
}

// splitList returns the items of values, each of which may list several,
// separated by commas or white space.
func splitList(values ...string) []string {
	var items []string
	for _, value := range values {
		for item := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
			item = unwrap(item)
			if item != "" {
				items = append(items, item)
			}
		}
	}
	return items
}

// parseAddr reads an ADDR argument.
func parseAddr(text string) (missive.Addr, error) {
	addr, err := missive.ParseAddr(strings.Join(splitList(text), ","))
	if err != nil {
		return addr, usagef("%w", err)
	}
	if len(addr.Multiaddrs()) == 0 {
		return addr, usagef("%v says who but not where: give the whole address that the listener printed", addr)
	}
	return addr, nil
}

// parsePeers reads the values of a flag that names peers, by id or by address.
// An empty value is an error, so that an unset shell variable lifts no restriction.
func parsePeers(flag string, values []string) ([]peer.ID, error) {
	var ids []peer.ID
	for _, value := range values {
		items := splitList(value)
		if len(items) == 0 {
			return nil, usagef("--%s is empty: it needs a peer id", flag)
		}
		for _, item := range items {
			id, err := peer.Decode(item[strings.LastIndexByte(item, '/')+1:])
			if err != nil {
				return nil, usagef("--%s %q is not a peer id: %w", flag, item, err)
			}
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// parseHostPort reads host:port. A port alone is on loopback.
func parseHostPort(what, text string, lowest uint64) (string, error) {
	text = unwrap(text)
	if !strings.Contains(strings.TrimPrefix(text, ":"), ":") {
		text = "127.0.0.1:" + strings.TrimPrefix(text, ":")
	}
	host, port, err := net.SplitHostPort(text)
	if n, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || n < lowest || strings.Contains(host, "/") {
		return "", usagef("%s must be a port or host:port, such as 8080 or localhost:8080", what)
	}
	return text, nil
}
