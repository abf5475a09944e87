package nat

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
)

func newRelayCommand() *cobra.Command {
	var (
		flags  cli.NodeFlags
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
  missive relay --addr 0.0.0.0:4001 --duration 2m --bytes 128KiB`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			flags.ServeRelay = &limits
			return flags.WithNode(cmd, func(node *missive.Node) error {
				fmt.Fprintln(cmd.ErrOrStderr(), node.Addr())
				<-cmd.Context().Done()
				drops := node.Stats().Drops
				fmt.Fprintf(cmd.ErrOrStderr(), "Limits reached: %d. Other refusals: %d.\n", drops["relay_limit"], drops["relay_refused"])
				return nil
			})
		},
	}
	flags.AddListening(cmd)
	cmd.Flags().IntVar(&limits.Reservations, "reservations", 0, "hold reservations for `N` peers (default 1024)")
	cmd.Flags().IntVar(&limits.ReservationsPerSource, "reservations-per-source", 0, "of those, `N` from one IP address (default 32)")
	cmd.Flags().IntVar(&limits.Circuits, "circuits", 0, "carry `N` connections at once (default 1024)")
	cmd.Flags().IntVar(&limits.CircuitsPerPeer, "circuits-per-peer", 0, "of those, `N` for one peer (default 64)")
	cmd.Flags().DurationVar(&limits.Duration, "duration", 0, "end each connection after this long (default never)")
	cmd.Flags().Var((*cli.Size)(&limits.Bytes), "bytes", "end each connection after this `SIZE` either way, such as 128KiB (default never)")
	return cmd
}
