package diagnostics

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/terminal"
)

// probeFlags are the flags of the commands that ask a peer something and report on it.
type probeFlags struct {
	json    bool
	timeout cli.Timeout
}

func (f *probeFlags) add(cmd *cobra.Command, timeout time.Duration) {
	f.addJSON(cmd)
	f.timeout.Add(cmd, timeout)
}

func (f *probeFlags) addJSON(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.json, "json", false, "print one JSON object in place of text")
}

// run connects to the peer at addr, and calls probe.
func (f *probeFlags) run(cmd *cobra.Command, flags *cli.NodeFlags, addr string, probe func(*missive.Node, missive.Addr, missive.Route) error) error {
	to, err := flags.Target(addr)
	if err != nil {
		return err
	}
	return flags.WithNode(cmd, func(node *missive.Node) error {
		var route missive.Route
		if err := f.timeout.Within(cmd, func(ctx context.Context) (err error) { route, err = node.Route(ctx, to); return err }); err != nil {
			return err
		}
		return probe(node, to, route)
	})
}

// A heading begins the report of a measurement.
type heading struct {
	Peer  string `json:"peer"`
	Addr  string `json:"addr"`
	Route string `json:"route"`
}

func headingOf(to missive.Addr, route missive.Route) heading {
	return heading{Peer: to.ID().String(), Addr: route.Remote.String(), Route: route.String()}
}

// begin prints the peer that is measured, and the route to it.
func (f *probeFlags) begin(cmd *cobra.Command, to missive.Addr, route missive.Route) heading {
	h := headingOf(to, route)
	f.printf(cmd, "%s at %s, over %s\n", h.Peer, terminal.Printable(h.Addr), h.Route)
	return h
}

// printf prints, unless JSON was asked for.
func (f *probeFlags) printf(cmd *cobra.Command, format string, args ...any) {
	if !f.json {
		fmt.Fprintf(cmd.OutOrStdout(), format, args...)
	}
}

// printJSON prints a report, if JSON was asked for.
func printJSON[R any](cmd *cobra.Command, f probeFlags, report R) error {
	if !f.json {
		return nil
	}
	return terminal.WriteJSON(cmd.OutOrStdout(), report)
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
