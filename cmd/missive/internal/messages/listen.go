package messages

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/terminal"
)

func newListenCommand() *cobra.Command {
	var (
		flags    cli.NodeFlags
		relays   cli.RelayFlags
		protocol string
		echo     bool
	)
	cmd := &cobra.Command{
		Use:   "listen",
		Short: "Write the messages that arrive to standard output",
		Long: `Print this node's address on standard error, then write every payload that
arrives to standard output, with nothing between them, until Ctrl-C.

It listens on loopback, for UDP and TCP, unless --addr says otherwise. On a
terminal, control characters are shown escaped. If standard output fails, it
tells the senders and exits.`,
		Example: `  missive listen > received.tar
  missive listen --addr 0.0.0.0:4001 --key bob.key --allow 12D3KooW...`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			out := &sink{w: terminal.PayloadWriter(cmd.OutOrStdout()), failed: make(chan error, 1)}
			err := flags.WithNode(cmd, func(node *missive.Node) error {
				node.Handle(protocol, func(_ context.Context, m *missive.Message) error {
					if !flags.Admits(m.Peer()) { // a relay, which this node dialled
						return missive.ErrNotAdmitted
					}
					if err := out.write(m.Data()); err != nil || !echo {
						return err
					}
					if err := m.Reply(m.Data()); !errors.Is(err, missive.ErrNoReply) {
						return err
					}
					return nil
				})
				if err := relays.Announce(cmd, node); err != nil {
					return err
				}
				select {
				case <-cmd.Context().Done():
					return nil
				case err := <-out.failed:
					return err
				}
			})
			select {
			case late := <-out.failed: // while the node was closing
				return errors.Join(late, err)
			default:
				return err
			}
		},
	}
	flags.AddListening(cmd)
	relays.Add(cmd)
	addProtocolFlag(cmd, &protocol)
	cmd.Flags().BoolVar(&echo, "echo", false, "answer each request with its own payload")
	return cmd
}

// A sink writes one payload at a time. After a failure it refuses them all, so
// that the output has no hole.
type sink struct {
	w      io.Writer
	failed chan error // gets the failure, once

	mu     sync.Mutex
	broken bool
}

// errOutput is what a peer is told; the cause may name a local file.
var errOutput = errors.New("the listener cannot write its output")

func (s *sink) write(data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.broken && len(data) > 0 {
		if _, err := s.w.Write(data); err != nil {
			s.broken = true
			s.failed <- fmt.Errorf("messages were received but not written: %w", err)
		}
	}
	if s.broken {
		return errOutput
	}
	return nil
}
