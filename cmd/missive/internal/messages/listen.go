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
	var l listener
	cmd := &cobra.Command{
		Use:   "listen",
		Short: "Write the messages that arrive to standard output",
		Long: `Print this node's address on standard error, then write every payload that
arrives to standard output, with nothing between them, until Ctrl-C.

It listens on loopback, for UDP and TCP, unless --addr says otherwise. On a
terminal, control characters are shown escaped. If standard output fails, it
tells the senders and exits. If a sender leaves half way, it says so.`,
		Example: `  missive listen > received.tar
  missive listen --once | tar x
  missive listen --addr 0.0.0.0:4001 --key bob.key --allow 12D3KooW...`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return l.run(cmd) },
	}
	l.flags.AddListening(cmd)
	l.flags.AddRelays(cmd)
	addProtocolFlag(cmd, &l.protocol)
	cmd.Flags().BoolVar(&l.echo, "echo", false, "answer each request with its own payload")
	cmd.Flags().BoolVar(&l.once, "once", false, "take one sender's messages and exit: with 0 if they are whole, and 1 if not")
	return cmd
}

type listener struct {
	flags      cli.NodeFlags
	protocol   string
	echo, once bool

	out       *sink
	transfers *transfers
}

func (l *listener) run(cmd *cobra.Command) error {
	l.out = &sink{w: terminal.PayloadWriter(cmd.OutOrStdout()), failed: make(chan error, 1)}
	err := l.flags.WithNode(cmd, func(node *missive.Node) error {
		l.transfers = followTransfers(cmd, node, l.protocol == pipeProtocol, l.once)
		node.Handle(l.protocol, l.handle)
		if err := l.flags.Announce(cmd, node); err != nil {
			return err
		}
		select {
		case <-cmd.Context().Done():
			return nil
		case err := <-l.out.failed:
			return err
		case err := <-l.transfers.outcome:
			return err
		}
	})
	select {
	case late := <-l.out.failed: // while the node was closing
		return errors.Join(late, err)
	default:
	}
	if l.transfers == nil || err != nil && cmd.Context().Err() == nil {
		return err
	}
	return errors.Join(l.transfers.stop(), err)
}

func (l *listener) handle(_ context.Context, m *missive.Message) error {
	if !l.flags.Admits(m.Peer()) { // a relay, which this node dialled
		return missive.ErrNotAdmitted
	}
	if err := l.transfers.begin(m); err != nil {
		return err
	}
	if err := l.out.write(m.Data()); err != nil {
		return err
	}
	l.transfers.written(m)
	if l.echo && m.IsRequest() {
		return m.Reply(m.Data())
	}
	return nil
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
