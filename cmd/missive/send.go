package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
)

// pieceSize is the most that a message holds of a file that is not sent by lines.
const pieceSize = 64 << 10

func newSendCommand() *cobra.Command {
	var (
		flags nodeFlags
		s     sender
		lines bool
	)
	cmd := &cobra.Command{
		Use:   "send ADDR [FILE]",
		Short: "Send a file, or standard input, to a peer",
		Long: `Send FILE, or standard input, of any size, to the peer at ADDR.

It exits with 0 only once everything has been acknowledged or, with --unreliable,
once everything has been sent. With --lines each line is one message, its newline
included. --unreliable and --unordered need --lines, since they would garble
anything else.`,
		Example: `  missive send /ip4/127.0.0.1/udp/4001/noise/p2p/12D3KooW... backup.tar
  tail -f metrics.log | missive send "$ADDR" --lines --unreliable`,
		Args: cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if !lines && (s.unreliable || s.unordered) {
				return usagef("--unreliable and --unordered need --lines: a file would arrive garbled")
			}
			s.to, err = parseAddr(args[0])
			if err != nil {
				return err
			}
			in, size, err := openInput(cmd, args[1:])
			if err != nil {
				return err
			}
			defer in.Close()
			return flags.withNode(cmd, func(node *missive.Node) error {
				ctx := cmd.Context()
				if err := s.open(ctx, node); err != nil {
					return err
				}
				r, endBar := io.Reader(in), func(error) {}
				if !lines || size > 0 { // a bar would get in the way of lines being typed
					r, endBar = withProgress(in, size, cmd.ErrOrStderr())
				}
				err := interruptibly(ctx, func() error { return s.stream(ctx, r, lines) })
				endBar(err)
				return err
			})
		},
	}
	flags.addDialing(cmd)
	s.add(cmd)
	addProtocolFlag(cmd, &s.protocol)
	cmd.Flags().BoolVar(&lines, "lines", false, "send each line as one message")
	return cmd
}

// A sender sends one run of messages to a peer. It uses a channel, which is never
// redialled, so a listener that restarts cannot get half a file and confirm it.
type sender struct {
	deliveryFlags
	to       missive.Addr
	protocol string

	channel   *missive.Channel
	unflushed int
}

func (s *sender) open(ctx context.Context, node *missive.Node) (err error) {
	s.channel, err = node.OpenChannel(ctx, s.to, s.protocol, s.options()...)
	if err != nil {
		return err
	}
	// Unreliable messages bring no answer, so a refusal would go unseen.
	if s.unreliable {
		return awaitAnswer(ctx, node, s.to)
	}
	return nil
}

// An unreliable Send never waits: a full queue drops its oldest. So a sender
// flushes well before that, counting what a message costs beside its bytes.
const (
	flushEvery  = 256 << 10
	messageCost = 128
)

func (s *sender) send(ctx context.Context, data []byte) error {
	if err := s.channel.Send(ctx, data); err != nil || !s.unreliable {
		return err
	}
	s.unflushed += len(data) + messageCost
	if s.unflushed < flushEvery {
		return nil
	}
	s.unflushed = 0
	return s.channel.Flush(ctx)
}

// stream sends all of r, and waits for the proof.
func (s *sender) stream(ctx context.Context, r io.Reader, lines bool) error {
	pieces := bufio.NewScanner(r)
	pieces.Buffer(make([]byte, pieceSize), missive.MaxMessageSize+1)
	pieces.Split(scanAvailable)
	if lines {
		pieces.Split(scanWholeLines)
	}
	n := 1
	for ; pieces.Scan(); n++ {
		piece := pieces.Bytes()
		if s.unordered && !bytes.HasSuffix(piece, []byte("\n")) {
			piece = append(piece, '\n') // the last line may not arrive last
		}
		if err := s.send(ctx, piece); err != nil {
			if lines && errors.As(err, new(*missive.TooLargeError)) {
				return fmt.Errorf("line %d: %w", n, err)
			}
			return err
		}
	}
	if err := pieces.Err(); errors.Is(err, bufio.ErrTooLong) {
		return fmt.Errorf("line %d is over the %s that a message holds", n, formatSize(missive.MaxMessageSize))
	} else if err != nil {
		return err
	}
	if err := s.channel.Flush(ctx); err != nil || s.unreliable || s.protocol != pipeProtocol {
		return err
	}
	if _, err := s.channel.Request(ctx, nil); err != nil {
		return fmt.Errorf("the listener did not confirm that it wrote the data: %w", err)
	}
	return nil
}

// scanAvailable makes a token of whatever has been read.
func scanAvailable(data []byte, _ bool) (advance int, token []byte, err error) {
	if len(data) == 0 {
		return 0, nil, nil
	}
	return len(data), data, nil
}

// scanWholeLines is [bufio.ScanLines], keeping each line's end.
func scanWholeLines(data []byte, atEOF bool) (advance int, token []byte, err error) {
	advance, token, err = bufio.ScanLines(data, atEOF)
	if advance > 0 {
		token = data[:advance]
	}
	return advance, token, err
}
