package cli

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/terminal"
)

// RelayFlags are the relays that a listening command is reached through.
type RelayFlags struct{ relays []string }

// Add declares --relay.
func (f *RelayFlags) Add(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.relays, "relay", nil, "be reachable through the relay at `ADDR` too; repeatable")
}

// Announce makes the reservations, of which one must succeed, and prints the node's
// address. Until the command ends, it then reports those lost and regained.
func (f *RelayFlags) Announce(cmd *cobra.Command, node *missive.Node) error {
	var relays []missive.Addr
	for _, text := range f.relays {
		addr, err := ParseAddr(text)
		if err != nil {
			return Usagef("--relay: %w", err)
		}
		relays = append(relays, addr)
	}
	if len(relays) == 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), node.Addr())
		return nil
	}
	events := node.Events(cmd.Context())
	errs := make([]error, len(relays))
	var all sync.WaitGroup
	for i, relay := range relays {
		all.Go(func() { errs[i] = node.Reserve(cmd.Context(), relay) })
	}
	all.Wait()
	if !slices.Contains(errs, nil) {
		return fmt.Errorf("no relay gave a reservation: %w", errors.Join(errs...))
	}
	fmt.Fprintln(cmd.ErrOrStderr(), node.Addr())
	go reportReservations(cmd.ErrOrStderr(), node, events) // the events end with the node
	return nil
}

func reportReservations(w io.Writer, node *missive.Node, events iter.Seq[missive.Event]) {
	lost := map[peer.ID]bool{}
	for e := range events {
		if e.Kind == missive.Unreserved {
			lost[e.Peer] = true
			fmt.Fprintf(w, "No reservation, trying again: %s\n", terminal.Printable(e.Err.Error()))
		} else if e.Kind == missive.Reserved && lost[e.Peer] {
			fmt.Fprintf(w, "Reserved at %s. The address is now %s\n", e.Peer, node.Addr())
		}
	}
}
