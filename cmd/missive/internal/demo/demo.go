// Package demo has the demo command, which sends a file in every delivery mode and checks
// the guarantees of each.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"

	ma "github.com/multiformats/go-multiaddr"
	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/demo/tally"
	"github.com/missive/missive/cmd/missive/internal/messages"
	"github.com/missive/missive/cmd/missive/internal/terminal"
	"github.com/missive/missive/route"
)

const (
	demoProtocol = "/missive/demo/1"
	sampleSize   = 8 << 20
	maxDemoFile  = 256 << 20 // it is held in memory, twice
)

// A demoLink is one way for the demo's nodes to talk.
type demoLink struct {
	name      string
	transport int // its multiaddr code
	loss      float64
}

var demoLinks = []demoLink{
	{"TCP", ma.P_TCP, 0},
	{"UDP", ma.P_UDP, 0},
	{"UDP, losing 5% of packets each way", ma.P_UDP, 0.05},
}

var demoModes = []cli.DeliveryFlags{{}, {Unordered: true}, {Unreliable: true}, {Unreliable: true, Unordered: true}}

// Commands returns the package's commands.
func Commands() []*cobra.Command {
	return []*cobra.Command{newDemoCommand()}
}

func newDemoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo [FILE]",
		Short: "Send a file between two nodes, in every delivery mode",
		Long: `Start two nodes on loopback and send FILE, or a built-in sample, between them:
over TCP, over UDP and over UDP that loses packets, in each delivery mode.

For each it prints the route, what arrived, the rate, and how the checksum
compares. It fails if any guarantee broke. FILE may be up to 256 MiB.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return demo(cmd.Context(), cmd.OutOrStdout(), "a built-in sample", sample())
			}
			file, err := cli.ReadInput(cmd, args, maxDemoFile, "the demo")
			if err != nil {
				return err
			}
			return demo(cmd.Context(), cmd.OutOrStdout(), terminal.Printable(args[0]), file)
		},
	}
}

func sample() []byte {
	data := make([]byte, sampleSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it never fails
	return data
}

func demo(ctx context.Context, w io.Writer, name string, file []byte) error {
	pieces := tally.Cut(file)
	fmt.Fprintf(w, "Sending %s (%s, SHA-256 %.8x) between two nodes on loopback,\nencrypted, in numbered messages of up to %d bytes.\n",
		name, cli.FormatSize(int64(len(file))), tally.Checksum(pieces), tally.PieceSize)
	var broken []error
	for _, link := range demoLinks {
		fmt.Fprintf(w, "\n%s\n", link.name)
		for _, mode := range demoModes {
			t, err := link.transfer(ctx, pieces, mode)
			if err != nil {
				return fmt.Errorf("%s, %s: %w", link.name, mode.String(), err)
			}
			fmt.Fprintf(w, "  %-23s %s\n  %23s route: %s\n", mode.String(), t.Summary(), "", t.Route)
			if err := t.Check(tally.Mode{Unreliable: mode.Unreliable, Unordered: mode.Unordered}); err != nil {
				broken = append(broken, fmt.Errorf("%s, %s: a guarantee broke: %w", link.name, mode.String(), err))
			}
		}
	}
	if len(broken) > 0 {
		return errors.Join(broken...)
	}
	_, err := fmt.Fprintln(w, "\nEvery guarantee held.")
	return err
}

// transfer sends the pieces between two fresh nodes, and returns what arrived.
func (l demoLink) transfer(ctx context.Context, pieces [][]byte, mode cli.DeliveryFlags) (t *tally.Tally, err error) {
	var network route.Network
	if l.loss > 0 {
		network = newLossyNetwork(l.loss)
	}
	bob, err := missive.New(missive.Config{Listen: []string{"127.0.0.1:0"}, Network: network})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, bob.Close()) }()
	alice, err := missive.New(missive.Config{Network: network})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, alice.Close()) }()

	t = tally.New(pieces)
	bob.Handle(demoProtocol, func(_ context.Context, m *missive.Message) error {
		t.Record(m.Data())
		return nil
	})
	s := messages.Sender{DeliveryFlags: mode, To: only(bob.Addr(), l.transport), Protocol: demoProtocol}
	if err := s.Open(ctx, alice); err != nil {
		return nil, err
	}
	chosen, err := alice.Route(ctx, s.To, mode.Options()...)
	if err != nil {
		return nil, err
	}
	t.Begin(chosen.String())
	var message []byte
	for i, piece := range pieces {
		message = tally.Number(message[:0], i, piece)
		if err := s.Send(ctx, message); err != nil {
			return nil, err
		}
	}
	if err := alice.Flush(ctx); err != nil {
		return nil, err
	}
	// Unreliable messages may still be on their way, but an answer comes after them.
	// Closing bob then lets the handler finish.
	return t, cli.AwaitAnswer(ctx, alice, s.To)
}

// only keeps those of a peer's addresses that use one transport.
func only(addr missive.Addr, transport int) missive.Addr {
	return missive.AddrOf(addr.ID(), slices.DeleteFunc(addr.Multiaddrs(), func(a ma.Multiaddr) bool {
		return !slices.ContainsFunc(a, func(c ma.Component) bool { return c.Code() == transport })
	})...)
}
