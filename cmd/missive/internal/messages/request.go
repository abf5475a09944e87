package messages

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/terminal"
)

func newRequestCommand() *cobra.Command {
	var (
		flags    cli.NodeFlags
		protocol string
		timeout  cli.Timeout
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
			to, err := flags.Target(args[0])
			if err != nil {
				return err
			}
			data, err := cli.ReadInput(cmd, args[1:], missive.MaxMessageSize, "a request")
			if err != nil {
				return err
			}
			return flags.WithNode(cmd, func(node *missive.Node) error {
				return timeout.Within(cmd, func(ctx context.Context) error {
					reply, err := node.Request(ctx, to, protocol, data)
					if err == nil {
						_, err = terminal.PayloadWriter(cmd.OutOrStdout()).Write(reply)
					}
					return err
				})
			})
		},
	}
	flags.AddDialing(cmd)
	addProtocolFlag(cmd, &protocol)
	timeout.Add(cmd, 30*time.Second)
	return cmd
}
