package diagnostics

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/internal/wire/fault"
)

// An IdentifyReport is what "identify --json" prints.
type IdentifyReport struct {
	Peer         string   `json:"peer"`
	Agent        string   `json:"agent"`
	KeyType      string   `json:"key_type"`
	SignedRecord bool     `json:"signed_record"`
	ObservedAddr string   `json:"observed_addr"`
	ListenAddrs  []string `json:"listen_addrs"`
	Protocols    []string `json:"protocols"`
}

func newIdentifyCommand() *cobra.Command {
	var (
		flags cli.NodeFlags
		probe probeFlags
	)
	cmd := &cobra.Command{
		Use:   "identify ADDR",
		Short: "Ask a Missive or libp2p peer what it is",
		Long: `Ask the peer at ADDR for its software, its protocols, the addresses it listens
on, and the address that it sees us at.`,
		Example: `  missive identify "$ADDR" --json`,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return probe.run(cmd, &flags, args[0], func(node *missive.Node, to missive.Addr, _ missive.Route) error {
				var info missive.PeerInfo
				if err := probe.timeout.Within(cmd, func(ctx context.Context) (err error) { info, err = node.Identify(ctx, to); return err }); err != nil {
					return err
				}
				report := IdentifyReport{
					Peer: to.ID().String(), Agent: info.Agent, KeyType: info.PublicKey.Type().String(), SignedRecord: info.SignedRecord != nil,
					ObservedAddr: info.ObservedAddr.String(), ListenAddrs: []string{}, Protocols: append([]string{}, info.Protocols...),
				}
				for _, addr := range info.ListenAddrs {
					report.ListenAddrs = append(report.ListenAddrs, addr.String())
				}
				row := func(label string, values ...string) {
					for _, value := range values {
						probe.printf(cmd, "%-12s%s\n", label, fault.Printable(value))
						label = ""
					}
				}
				row("peer", report.Peer)
				row("agent", report.Agent)
				row("key", report.KeyType)
				row("sees us at", report.ObservedAddr)
				row("listens on", report.ListenAddrs...)
				row("serves", report.Protocols...)
				return printJSON(cmd, probe, report)
			})
		},
	}
	flags.AddDialing(cmd)
	probe.add(cmd, 10*time.Second)
	return cmd
}
