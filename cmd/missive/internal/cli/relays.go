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
	"github.com/missive/missive/internal/base/netaddr"
)

// relayFlags are the relays that a listening command is reached through.
type relayFlags struct {
	relays  []string
	nearest int
	autonat bool
	wait    Wait
	addrs   []missive.Addr // what parse made of relays
}

// AddRelays declares --relay and the flags that go with it.
func (f *NodeFlags) AddRelays(cmd *cobra.Command) { f.relays.add(cmd) }

func (f *relayFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.relays, "relay", nil, "be reachable through the relay at `ADDR` too; repeatable")
	cmd.Flags().IntVar(&f.nearest, "nearest", 0, "use only the `N` nearest of the relays that work (default all)")
	cmd.Flags().BoolVar(&f.autonat, "autonat", false, "ask a relay which addresses are public, and announce those")
	f.wait.Add(cmd, "a relay")
}

func (f *relayFlags) parse(cmd *cobra.Command) (err error) {
	if cmd.Flags().Changed("nearest") && f.nearest < 1 {
		return Usagef("--nearest must be 1 or more")
	}
	if len(f.relays) == 0 && (f.nearest > 0 || f.autonat) {
		return Usagef("--nearest and --autonat need --relay")
	}
	f.addrs, err = parseRelays("relay", f.relays)
	return err
}

// reserve makes the reservations, of which one must succeed. It returns what reports those lost
// and regained, until the command ends.
func (f *relayFlags) reserve(cmd *cobra.Command, node *missive.Node) (report func(), err error) {
	if len(f.addrs) == 0 {
		return func() {}, nil
	}
	ctx := cmd.Context()
	events := node.Events(ctx)
	err = f.wait.For(cmd, func() error {
		if f.nearest > 0 {
			return node.ReserveNearest(ctx, f.nearest, f.addrs...)
		}
		return reserveAll(ctx, node, f.addrs)
	})
	if err != nil {
		return nil, fmt.Errorf("no relay gave a reservation: %w", err)
	}
	return func() { f.report(cmd.ErrOrStderr(), node, events) }, nil
}

// reserveAll asks all the relays, and fails if they all do.
func reserveAll(ctx context.Context, node *missive.Node, relays []missive.Addr) error {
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

// reservedFirst puts the relays that are known to work before the others.
func reservedFirst(node *missive.Node, relays []missive.Addr) []missive.Addr {
	var held, others []missive.Addr
	for _, at := range relays {
		if isReservedAt(node, at.ID()) {
			held = append(held, at)
		} else {
			others = append(others, at)
		}
	}
	return append(held, others...)
}

func isReservedAt(node *missive.Node, id peer.ID) bool {
	return slices.ContainsFunc(node.Addr().Multiaddrs(), func(addr ma.Multiaddr) bool {
		through, _ := netaddr.RelayOf(addr)
		return through == id
	})
}

// report tells of reservations that are lost and regained, and with --nearest of those that replace them.
func (f *relayFlags) report(w io.Writer, node *missive.Node, events iter.Seq[missive.Event]) {
	lost := map[peer.ID]bool{}
	for e := range events {
		// A failure from before the address was printed may have been made good.
		if e.Kind == missive.Unreserved && !isReservedAt(node, e.Peer) {
			lost[e.Peer] = true
			fmt.Fprintf(w, "No reservation, trying again: %s\n", Indented(e.Err))
		} else if e.Kind == missive.Reserved && (lost[e.Peer] || f.nearest > 0 && len(lost) > 0) {
			fmt.Fprintf(w, "Reserved at %s. The address is now %s\n", e.Peer, node.Addr())
		}
	}
}
