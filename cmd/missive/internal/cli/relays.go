package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/terminal"
	"github.com/missive/missive/internal/service/relay"
)

// RelayFlags are the relays that a listening command is reached through.
type RelayFlags struct {
	relays []string
	wait   Wait
}

// Add declares --relay and --wait.
func (f *RelayFlags) Add(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.relays, "relay", nil, "be reachable through the relay at `ADDR` too; repeatable")
	f.wait.Add(cmd, "a relay")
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
	if err := f.wait.For(cmd, func() error { return reserve(cmd.Context(), node, relays) }); err != nil {
		return fmt.Errorf("no relay gave a reservation: %w", err)
	}
	fmt.Fprintln(cmd.ErrOrStderr(), node.Addr())
	go reportReservations(cmd.ErrOrStderr(), node, events) // the events end with the node
	return nil
}

// reserve asks all the relays, and fails if they all do.
func reserve(ctx context.Context, node *missive.Node, relays []missive.Addr) error {
	errs := make([]error, len(relays))
	var all sync.WaitGroup
	for i, at := range relays {
		all.Go(func() { errs[i] = node.Reserve(ctx, at) })
	}
	all.Wait()
	if slices.Contains(errs, nil) {
		return nil
	}
	return errors.Join(errs...)
}

func isReservedAt(node *missive.Node, id peer.ID) bool {
	return slices.ContainsFunc(node.Addr().Multiaddrs(), func(addr ma.Multiaddr) bool {
		through, _ := relay.Of(addr)
		return through == id
	})
}

func reportReservations(w io.Writer, node *missive.Node, events iter.Seq[missive.Event]) {
	lost := map[peer.ID]bool{}
	for e := range events {
		// A failure from before the address was printed may have been made good.
		if e.Kind == missive.Unreserved && !isReservedAt(node, e.Peer) {
			lost[e.Peer] = true
			fmt.Fprintf(w, "No reservation, trying again: %s\n", terminal.Printable(e.Err.Error()))
		} else if e.Kind == missive.Reserved && lost[e.Peer] {
			fmt.Fprintf(w, "Reserved at %s. The address is now %s\n", e.Peer, node.Addr())
		}
	}
}
