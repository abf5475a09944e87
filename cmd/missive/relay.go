package main

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/spf13/cobra"

	"github.com/missive/missive"
)

func newRelayCommand() *cobra.Command {
	var (
		flags  nodeFlags
		limits missive.RelayLimits
	)
	cmd := &cobra.Command{
		Use:   "relay",
		Short: "Pass on connections to peers that cannot be dialled",
		Long: `Print this node's address on standard error, then relay for Missive and libp2p
peers until Ctrl-C. It can read nothing of what it carries.

Run it where everyone can reach it, and give its address to the --relay flag of
a command behind a NAT. On exit it says what it refused.`,
		Example: `  missive relay --addr 0.0.0.0:4001 --key relay.key
  missive relay --addr 0.0.0.0:4001 --duration 2m --bytes 131072`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			flags.serveRelay = &limits
			return flags.withNode(cmd, func(node *missive.Node) error {
				fmt.Fprintln(cmd.ErrOrStderr(), node.Addr())
				<-cmd.Context().Done()
				drops := node.Stats().Drops
				fmt.Fprintf(cmd.ErrOrStderr(), "Limits reached: %d. Other refusals: %d.\n", drops["relay_limit"], drops["relay_refused"])
				return nil
			})
		},
	}
	flags.addListening(cmd)
	cmd.Flags().IntVar(&limits.Reservations, "reservations", 0, "hold reservations for `N` peers (default 1024)")
	cmd.Flags().IntVar(&limits.ReservationsPerSource, "reservations-per-source", 0, "of those, `N` from one IP address (default 32)")
	cmd.Flags().IntVar(&limits.Circuits, "circuits", 0, "carry `N` connections at once (default 1024)")
	cmd.Flags().IntVar(&limits.CircuitsPerPeer, "circuits-per-peer", 0, "of those, `N` for one peer (default 64)")
	cmd.Flags().DurationVar(&limits.Duration, "duration", 0, "end each connection after `TIME` (default never)")
	cmd.Flags().Int64Var(&limits.Bytes, "bytes", 0, "end each connection after `N` bytes either way (default never)")
	return cmd
}

// relayFlags are the relays that a listening command is reached through.
type relayFlags struct{ relays []string }

func (f *relayFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.relays, "relay", nil, "be reachable through the relay at `ADDR` too; repeatable")
}

// announce makes the reservations, of which one must succeed, and prints the node's
// address. Until the command ends, it then reports those lost and regained.
func (f *relayFlags) announce(cmd *cobra.Command, node *missive.Node) error {
	var relays []missive.Addr
	for _, text := range f.relays {
		addr, err := parseAddr(text)
		if err != nil {
			return usagef("--relay: %w", err)
		}
		relays = append(relays, addr)
	}
	if len(relays) == 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), node.Addr())
		return nil
	}
	ctx, cancel := context.WithCancel(cmd.Context())
	events := node.Events(ctx)
	errs := make([]error, len(relays))
	var all sync.WaitGroup
	for i, relay := range relays {
		all.Go(func() { errs[i] = node.Reserve(ctx, relay) })
	}
	all.Wait()
	for _, err := range errs {
		if err == nil {
			fmt.Fprintln(cmd.ErrOrStderr(), node.Addr())
			go func() { // the events end with the node
				defer cancel()
				lost := map[peer.ID]bool{}
				for e := range events {
					if e.Kind == missive.Unreserved {
						lost[e.Peer] = true
						fmt.Fprintf(cmd.ErrOrStderr(), "No reservation, trying again: %s\n", printable(e.Err.Error()))
					} else if e.Kind == missive.Reserved && lost[e.Peer] {
						fmt.Fprintf(cmd.ErrOrStderr(), "Reserved at %s. The address is now %s\n", e.Peer, node.Addr())
					}
				}
			}()
			return nil
		}
	}
	cancel()
	return fmt.Errorf("no relay gave a reservation: %w", errors.Join(errs...))
}
