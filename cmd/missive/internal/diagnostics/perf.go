package diagnostics

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/internal/service/perf"
	"github.com/missive/missive/internal/wire"
)

// A PerfReport is what "perf --json" prints.
type PerfReport struct {
	heading
	Upload   transfer `json:"upload"`
	Download transfer `json:"download"`
}

type transfer struct {
	Bytes   int64   `json:"bytes"`
	Seconds float64 `json:"seconds"`
	Rate    float64 `json:"bits_per_second"`
}

func newPerfCommand() *cobra.Command {
	var (
		flags            cli.NodeFlags
		probe            probeFlags
		upload, download = cli.Size(64 << 20), cli.Size(64 << 20)
	)
	cmd := &cobra.Command{
		Use:   "perf {ADDR | --serve}",
		Short: "Measure throughput with libp2p's perf protocol",
		Long: `Upload to the peer at ADDR and then download from it, with /perf/1.0.0, and print
the rates. Peers serve that only if asked to: "missive perf --serve" prints its
address on standard error, and serves until Ctrl-C.`,
		Example: `  missive perf --serve --addr 0.0.0.0:4001
  missive perf "$ADDR" --upload 1GiB --download 0`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if flags.ServePerf == (len(args) == 1) {
				return cli.Usagef("give either the peer's ADDR or --serve")
			}
			for _, name := range []string{"upload", "download", "json", "timeout", "via"} {
				if flags.ServePerf && cmd.Flags().Changed(name) {
					return cli.Usagef("--%s has no effect with --serve", name)
				}
			}
			if flags.ServePerf {
				return flags.WithNode(cmd, func(node *missive.Node) error {
					if err := flags.Announce(cmd, node); err != nil {
						return err
					}
					<-cmd.Context().Done()
					return nil
				})
			}
			if err := flags.OnlyDial(cmd, "--serve"); err != nil {
				return err
			}
			return probe.run(cmd, &flags, args[0], func(node *missive.Node, to missive.Addr, route missive.Route) error {
				report := PerfReport{heading: probe.begin(cmd, to, route)}
				measure := func(name string, result *transfer, up, down int64) error {
					start := time.Now()
					if err := probe.timeout.Within(cmd, func(ctx context.Context) error { return exchangeZeros(ctx, node, to, up, down) }); err != nil {
						return fmt.Errorf("%s: %w", name, err)
					}
					result.Bytes = up + down
					result.Seconds = max(time.Since(start), time.Nanosecond).Seconds()
					result.Rate = 8 * float64(result.Bytes) / result.Seconds
					probe.printf(cmd, "%-9s %s in %.3f s: %.1f Mbit/s\n", name, cli.FormatSize(result.Bytes), result.Seconds, result.Rate/1e6)
					return nil
				}
				if err := measure("upload", &report.Upload, int64(upload), 0); err != nil {
					return err
				}
				if err := measure("download", &report.Download, 0, int64(download)); err != nil {
					return err
				}
				return printJSON(cmd, probe, report)
			})
		},
	}
	flags.AddListening(cmd)
	flags.AddFinding(cmd)
	probe.add(cmd, 10*time.Minute)
	cmd.Flags().BoolVar(&flags.ServePerf, "serve", false, "be the peer that others measure against")
	cmd.Flags().Var(&upload, "upload", "send this `SIZE`, such as 100MB or 1GiB")
	cmd.Flags().Var(&download, "download", "fetch this `SIZE`")
	return cmd
}

// exchangeZeros runs the perf protocol once.
func exchangeZeros(ctx context.Context, node *missive.Node, to missive.Addr, up, down int64) error {
	s, err := node.OpenStream(ctx, to, wire.Perf)
	if err != nil {
		return err
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { _ = s.Reset() })() // the transfer reports it
	var got int64
	err = binary.Write(s, binary.BigEndian, down)
	if err == nil {
		err = perf.Fill(s, up)
	}
	if err == nil {
		err = s.CloseWrite()
	}
	if err == nil {
		got, err = perf.Drain(s)
	}
	switch {
	case errors.Is(err, missive.ErrUnsupported):
		return fmt.Errorf("%w; run \"missive perf --serve\" there", err)
	case err == nil && got != down:
		return fmt.Errorf("asked for %d bytes, and the peer sent %d", down, got)
	}
	return err
}
