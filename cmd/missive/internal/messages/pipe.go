package messages

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/terminal"
	"github.com/missive/missive/internal/tunnel"
)

// stdioProtocol is a stream of bytes between two commands' standard streams.
const stdioProtocol = "/missive/stdio/1"

func newPipeCommand() *cobra.Command {
	var (
		flags  cli.NodeFlags
		listen bool
	)
	cmd := &cobra.Command{
		Use:   "pipe {ADDR | --listen}",
		Short: "Join standard input and output to a peer's",
		Long: `Copy standard input to the peer at ADDR, and what that sends to standard output.
The peer is a "missive pipe --listen", which prints its address on standard error
and takes one caller, or a "missive tunnel serve", which passes on any number.

It exits with 0 once both directions have ended and the peer has everything. If
standard input is a terminal, the peer's end is enough.`,
		Example: `  missive pipe --listen < /dev/null | tar x    # and: tar c . | missive pipe "$ADDR"

  missive tunnel serve 22 --allow 12D3KooW... --key server.key --relay "$RELAY"
  ssh -o ProxyCommand="missive pipe $ADDR --key laptop.key" server`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if listen == (len(args) == 1) {
				return cli.Usagef("give either the peer's ADDR or --listen")
			}
			if listen && cmd.Flags().Changed("via") {
				return cli.Usagef("--via has no effect with --listen: to be found at a relay, give --relay")
			}
			if listen {
				return flags.WithNode(cmd, func(node *missive.Node) error { return acceptPipe(cmd, &flags, node) })
			}
			if err := flags.OnlyDial(cmd, "--listen"); err != nil {
				return err
			}
			to, err := flags.Target(args[0])
			if err != nil {
				return err
			}
			return flags.WithNode(cmd, func(node *missive.Node) error { return dialPipe(cmd, node, to) })
		},
	}
	flags.AddListening(cmd)
	flags.AddRelays(cmd)
	flags.AddFinding(cmd)
	cmd.Flags().BoolVar(&listen, "listen", false, "wait for one caller")
	return cmd
}

func dialPipe(cmd *cobra.Command, node *missive.Node, to missive.Addr) error {
	offer := missive.Offer{Protocol: stdioProtocol, Alternatives: []missive.Offer{{Protocol: tunnel.StreamProtocol}}}
	streams, err := node.OpenStreams(cmd.Context(), to, []missive.Offer{offer})
	if err != nil {
		return err
	}
	if _, err := streams[0].Accepted(cmd.Context()); errors.Is(err, missive.ErrUnsupported) {
		return fmt.Errorf(`the peer is neither a "missive pipe --listen" nor a "missive tunnel serve" for TCP: %w`, err)
	} else if err != nil {
		return err
	}
	return join(cmd, node, streams[0])
}

func acceptPipe(cmd *cobra.Command, flags *cli.NodeFlags, node *missive.Node) error {
	var taken atomic.Bool
	caller, done := make(chan *missive.Stream, 1), make(chan struct{})
	defer close(done)
	node.HandleStream(stdioProtocol, func(_ context.Context, s *missive.Stream) error {
		if !flags.Admits(s.Peer()) { // a relay, which this node dialled
			return missive.ErrNotAdmitted
		}
		if taken.Swap(true) {
			return errors.New("the pipe takes one caller, and has had it")
		}
		caller <- s
		<-done
		return errors.New("the pipe has stopped") // no news to a caller whose stream is over
	})
	if err := flags.Announce(cmd, node); err != nil {
		return err
	}
	select {
	case s := <-caller:
		return join(cmd, node, s)
	case <-cmd.Context().Done():
		return errors.New("nobody called")
	}
}

// join copies both ways. After a failure it resets the stream, so that the peer fails too.
func join(cmd *cobra.Command, node *missive.Node, s *missive.Stream) error {
	err := cli.Interruptibly(cmd.Context(), func() error { return copyBothWays(s, cmd.InOrStdin(), cmd.OutOrStdout()) })
	if err != nil {
		_ = s.Reset() // err is the cause
		return err
	}
	if err := s.Close(); err != nil {
		return err
	}
	return node.Flush(cmd.Context(), s.Peer())
}

func copyBothWays(s *missive.Stream, in io.Reader, out io.Writer) error {
	sent, received := make(chan error, 1), make(chan error, 1)
	go func() { sent <- sendAll(s, in) }()
	go func() { received <- receiveAll(s, out) }()
	select {
	case err := <-sent:
		if _, isInput := errors.AsType[*os.PathError](err); isInput {
			return err
		}
		return errors.Join(<-received, err) // a peer that has stopped reading may still have said something
	case err := <-received:
		if file, ok := in.(*os.File); err != nil || ok && terminal.Is(file) {
			return err
		}
	}
	select {
	case err := <-sent:
		return err
	case <-s.Done():
	}
	select {
	case err := <-sent:
		return err
	case <-time.After(time.Second): // the input's end may have just left
		return errors.New("the peer has gone before the end of the input")
	}
}

func sendAll(s *missive.Stream, in io.Reader) error {
	if _, err := io.Copy(s, in); err != nil {
		return fmt.Errorf("not all the input was sent: %w", err)
	}
	return s.CloseWrite()
}

// receiveAll closes the output at the end, so that whoever reads it can finish before the input does.
func receiveAll(s *missive.Stream, out io.Writer) error {
	if _, err := io.Copy(terminal.PayloadWriter(out), s); err != nil {
		return fmt.Errorf("the output is cut short: %w", err)
	}
	if file, ok := out.(*os.File); ok && !terminal.Is(file) {
		endWrites(file)
		return file.Close()
	}
	return nil
}
