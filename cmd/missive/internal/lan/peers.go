// Package lan holds the command that lists the peers on the local network.
package lan

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/terminal"
	"github.com/missive/missive/mdns"
)

// Commands returns peers.
func Commands() []*cobra.Command { return []*cobra.Command{newPeersCommand()} }

// A PeerReport is a line of "peers --json".
type PeerReport struct {
	Peer string `json:"peer"`
	Addr string `json:"addr"`
}

func newPeersCommand() *cobra.Command {
	var (
		asJSON  bool
		timeout cli.Timeout
	)
	cmd := &cobra.Command{
		Use:   "peers",
		Short: "List the Missive and libp2p peers on the LAN",
		Long: `Ask the local network, by mDNS, for the peers that announce themselves there,
as "missive listen --mdns" and go-libp2p do. Each line is one peer's address,
which any command takes.

Anybody on the LAN can answer in any name. Only dialling proves who is there.`,
		Example: `  missive peers
  missive peers --json --timeout 10s`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), time.Duration(timeout))
			defer cancel()
			listed := map[peer.ID]bool{}
			for addr, err := range mdns.Browse(ctx) {
				if err != nil {
					return err
				}
				if listed[addr.ID()] {
					continue
				}
				listed[addr.ID()] = true
				if err := printPeer(cmd, addr, asJSON); err != nil {
					return err
				}
			}
			if len(listed) == 0 && errors.Is(ctx.Err(), context.DeadlineExceeded) {
				fmt.Fprintf(cmd.ErrOrStderr(), "No peer answered in %v. A listener answers only with --mdns.\n", &timeout)
			}
			return cmd.Context().Err()
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object for each peer, one a line")
	timeout.Add(cmd, 3*time.Second)
	cmd.Flag("timeout").Usage = "wait this long for answers"
	return cmd
}

// printPeer need not escape an address, for package mdns lets through no address that holds free text.
func printPeer(cmd *cobra.Command, addr missive.Addr, asJSON bool) error {
	if asJSON {
		return terminal.WriteJSON(cmd.OutOrStdout(), PeerReport{addr.ID().String(), addr.String()})
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), addr)
	return err
}
