package messages

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/terminal"
)

// pieceSize is the most that a message holds of a file that is not sent by lines.
const pieceSize = 64 << 10

func newSendCommand() *cobra.Command {
	var (
		flags cli.NodeFlags
		s     Sender
		lines bool
	)
	cmd := &cobra.Command{
		Use:   "send ADDR [FILE]",
		Short: "Send a file, or standard input, to a peer",
		Long: `Send FILE, or standard input, of any size, to the peer at ADDR.

It exits with 0 only once everything has been acknowledged or, with --unreliable,
once everything has been sent. With --lines each line is one message, its newline
included. --unreliable and --unordered need --lines, since they would garble
anything else.

Through a relay, an input of over 64 KiB waits up to 3 s for a direct path.`,
		Example: `  missive send /ip4/127.0.0.1/udp/4001/noise/p2p/12D3KooW... backup.tar
  tail -f metrics.log | missive send "$ADDR" --lines --unreliable`,
		Args: cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if !lines && (s.Unreliable || s.Unordered) {
				return cli.Usagef("--unreliable and --unordered need --lines: a file would arrive garbled")
			}
			s.To, err = flags.Target(args[0])
			if err != nil {
				return err
			}
			in, size, err := cli.OpenInput(cmd, args[1:])
			if err != nil {
				return err
			}
			defer in.Close()
			return flags.WithNode(cmd, func(node *missive.Node) error {
				ctx := cmd.Context()
				if err := s.expect(ctx, node, size); err != nil {
					return err
				}
				if err := s.Open(ctx, node); err != nil {
					return err
				}
				r, endBar := io.Reader(in), func(error) {}
				if !lines || size > 0 { // a bar would get in the way of lines being typed
					r, endBar = terminal.WithProgress(in, size, cmd.ErrOrStderr())
				}
				err := cli.Interruptibly(ctx, func() error { return s.stream(ctx, r, lines) })
				endBar(err)
				return err
			})
		},
	}
	flags.AddDialing(cmd)
	s.Add(cmd)
	addProtocolFlag(cmd, &s.Protocol)
	cmd.Flags().BoolVar(&lines, "lines", false, "send each line as one message")
	return cmd
}

// stream sends all of r, and waits until the listener confirms it.
func (s *Sender) stream(ctx context.Context, r io.Reader, lines bool) error {
	pieces := bufio.NewScanner(r)
	pieces.Buffer(make([]byte, pieceSize), missive.MaxMessageSize+1)
	pieces.Split(scanAvailable)
	if lines {
		pieces.Split(scanWholeLines)
	}
	n := 1
	for ; pieces.Scan(); n++ {
		piece := pieces.Bytes()
		if s.Unordered && !bytes.HasSuffix(piece, []byte("\n")) {
			piece = append(piece, '\n') // the last line may not arrive last
		}
		if err := s.Send(ctx, piece); err != nil {
			if lines && errors.As(err, new(*missive.TooLargeError)) {
				return fmt.Errorf("line %d: %w", n, err)
			}
			return err
		}
	}
	if err := pieces.Err(); errors.Is(err, bufio.ErrTooLong) {
		return fmt.Errorf("line %d is over the %s that a message holds", n, cli.FormatSize(missive.MaxMessageSize))
	} else if err != nil {
		return err
	}
	if err := s.channel.Flush(ctx); err != nil || s.Unreliable || s.Protocol != pipeProtocol {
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
