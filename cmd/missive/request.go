package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
)

func newRequestCommand() *cobra.Command {
	var (
		flags    nodeFlags
		protocol string
		timeout  time.Duration
	)
	cmd := &cobra.Command{
		Use:   "request ADDR [FILE]",
		Short: "Send one request, and print the reply",
		Long: `Send FILE, or standard input, as one request of up to 16 MiB to the peer at ADDR,
and write its reply to standard output. If the peer's handler fails, so does
the command.`,
		Example: `  echo hello | missive request "$ADDR"    # to "missive listen --echo"
  missive request "$ADDR" query.json --protocol /search/1`,
		Args: cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if timeout <= 0 {
				return usagef("--timeout must be above zero")
			}
			to, err := parseAddr(args[0])
			if err != nil {
				return err
			}
			data, err := readInput(cmd, args[1:], missive.MaxMessageSize, "a request")
			if err != nil {
				return err
			}
			return flags.withNode(cmd, func(node *missive.Node) error {
				ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
				defer cancel()
				reply, err := node.Request(ctx, to, protocol, data)
				if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
					return fmt.Errorf("no reply within %v (see --timeout): %w", timeout, err)
				} else if err != nil {
					return err
				}
				_, err = payloadWriter(cmd.OutOrStdout()).Write(reply)
				return err
			})
		},
	}
	flags.addDialing(cmd)
	addProtocolFlag(cmd, &protocol)
	cmd.Flags().DurationVar(&timeout, "timeout", 30*time.Second, "give up if there is no reply by then")
	return cmd
}
