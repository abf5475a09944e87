package diagnostics

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
)

// A PingReport is what "ping --json" prints.
type PingReport struct {
	heading
	RTTs []float64 `json:"rtts_ms"`
	Min  float64   `json:"min_ms"`
	Mean float64   `json:"mean_ms"`
	Max  float64   `json:"max_ms"`
}

func newPingCommand() *cobra.Command {
	var (
		flags    cli.NodeFlags
		probe    probeFlags
		count    int
		interval time.Duration
	)
	cmd := &cobra.Command{
		Use:   "ping ADDR",
		Short: "Measure round trips to a Missive or libp2p peer",
		Long: `Send libp2p pings to the peer at ADDR, and print how long each took, not counting
the dial. It fails at the first that goes unanswered.`,
		Example: `  missive ping "$ADDR" --count 10 --json`,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if count < 1 || interval < 0 {
				return cli.Usagef("--count must be 1 or more, and --interval not negative")
			}
			return probe.run(cmd, &flags, args[0], func(node *missive.Node, to missive.Addr, route missive.Route) error {
				report := PingReport{heading: probe.begin(cmd, to, route)}
				for i := range count {
					if i > 0 && !sleep(cmd.Context(), interval) {
						return context.Cause(cmd.Context())
					}
					var rtt time.Duration
					if err := probe.timeout.Within(cmd, func(ctx context.Context) (err error) { rtt, err = node.Ping(ctx, to); return err }); err != nil {
						return err
					}
					ms := milliseconds(rtt)
					report.RTTs = append(report.RTTs, ms)
					report.Mean += ms / float64(count)
					probe.printf(cmd, "ping %d: %.3f ms\n", i+1, ms)
				}
				report.Min, report.Max = slices.Min(report.RTTs), slices.Max(report.RTTs)
				probe.printf(cmd, "%d answered: min %.3f, mean %.3f, max %.3f ms\n", count, report.Min, report.Mean, report.Max)
				return printJSON(cmd, probe, report)
			})
		},
	}
	flags.AddDialing(cmd)
	probe.add(cmd, 10*time.Second)
	cmd.Flags().IntVarP(&count, "count", "c", 4, "send `N` pings")
	cmd.Flags().DurationVar(&interval, "interval", 200*time.Millisecond, "wait this long between pings")
	return cmd
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
