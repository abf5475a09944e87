package cli

// How a listening command lets itself be found and reached.

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/autonat"
	"github.com/missive/missive/cmd/missive/internal/terminal"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/mdns"
	"github.com/missive/missive/portmap"
)

// askTime bounds the wait for a gateway, and that for a relay's word on which addresses are public.
const askTime = 15 * time.Second

// Announce is [NodeFlags.Expose], with the node's address or ticket as the first line of standard error.
func (f *NodeFlags) Announce(cmd *cobra.Command, node *missive.Node) error {
	return f.Expose(cmd, node, func() error {
		w, addr := cmd.ErrOrStderr(), node.Addr()
		ticket, err := addr.Ticket()
		switch {
		case f.ticket && err != nil:
			return err
		case f.ticket:
			fmt.Fprintln(w, ticket)
		case terminal.Is(w) && err == nil: // only to a person: a script may expect one line
			fmt.Fprintf(w, "%v\n\nOr, as a ticket:\n%s\n", addr, ticket)
		default:
			fmt.Fprintln(w, addr)
		}
		return nil
	})
}

// Expose makes the node reachable in the ways that the flags ask for, and calls ready to say where it is.
// Call it once the handlers are in place. What went wrong but does not stop the command is printed after that.
func (f *NodeFlags) Expose(cmd *cobra.Command, node *missive.Node, ready func() error) error {
	if f.mdns {
		stop, err := mdns.Announce(node)
		if err != nil {
			return fmt.Errorf("--mdns: %w", err)
		}
		f.stops = append(f.stops, stop)
	}
	var notes []string
	if f.mapPort {
		notes = append(notes, f.mapPorts(cmd.Context(), node)...)
	}
	report, err := f.relays.reserve(cmd, node)
	if err != nil {
		return err
	}
	if f.relays.autonat {
		notes = append(notes, f.checkPublic(cmd.Context(), node)...)
	}
	if err := ready(); err != nil {
		return err
	}
	for _, note := range notes {
		fmt.Fprintln(cmd.ErrOrStderr(), note)
	}
	go report()
	return nil
}

func (f *NodeFlags) mapPorts(ctx context.Context, node *missive.Node) (notes []string) {
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	stop, err := portmap.Map(ctx, node)
	if err != nil {
		return []string{"No port is mapped: " + Indented(err)}
	}
	f.stops = append(f.stops, stop)
	return nil
}

func (f *NodeFlags) checkPublic(ctx context.Context, node *missive.Node) (notes []string) {
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	results, stop, err := autonat.NewClient(node).Announce(ctx, reservedFirst(node, f.relays.addrs)...)
	f.stops = append(f.stops, stop)
	if err != nil {
		return []string{"Not known whether any address is public: " + Indented(err)}
	}
	for _, r := range results {
		verdict := "Public"
		if ip, _ := netaddr.IP(r.Addr); !r.Reachable {
			verdict = "Not public"
		} else if netaddr.ScopeOf(ip) != netaddr.Public {
			verdict = "Private, though the relay reaches it"
		}
		notes = append(notes, fmt.Sprintf("%s: %v", verdict, r.Addr))
	}
	return notes
}
