package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/spf13/cobra"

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
			if item = unwrap(item); item != "" {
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

// openInput opens an optional FILE argument; none, or "-", is standard input.
// The size is -1 if it is not known.
func openInput(cmd *cobra.Command, args []string) (in io.ReadCloser, size int64, err error) {
	if len(args) == 0 || args[0] == "-" {
		return io.NopCloser(cmd.InOrStdin()), -1, nil
	}
	info, err := os.Stat(args[0])
	if err != nil {
		return nil, 0, err
	}
	if info.IsDir() {
		return nil, 0, fmt.Errorf("%s is a directory, not a file", args[0])
	}
	if size = info.Size(); size == 0 {
		size = -1 // as pipes and devices say
	}
	in, err = os.Open(args[0])
	return in, size, err
}

// readInput reads the whole of an optional FILE argument, up to a limit that what names.
func readInput(cmd *cobra.Command, args []string, limit int64, what string) ([]byte, error) {
	in, size, err := openInput(cmd, args)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	tooLarge := fmt.Errorf("the input is over the %s that %s takes; \"missive send\" takes any size", formatSize(limit), what)
	if size > limit {
		return nil, tooLarge
	}
	var data []byte
	err = interruptibly(cmd.Context(), func() (err error) {
		if data, err = io.ReadAll(io.LimitReader(in, limit+1)); int64(len(data)) > limit {
			return tooLarge
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return data, nil
}

func formatSize(size int64) string {
	if size < 1<<20 {
		return fmt.Sprintf("%d bytes", size)
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", float64(size)/(1<<20)), ".0") + " MiB"
}
