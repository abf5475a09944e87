package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
)

// probeFlags are the flags of the commands that ask a peer something and report on it.
type probeFlags struct {
	json    bool
	timeout timeoutValue
}

func (f *probeFlags) add(cmd *cobra.Command, timeout time.Duration) {
	cmd.Flags().BoolVar(&f.json, "json", false, "print one JSON object in place of text")
	f.timeout.add(cmd, timeout)
}

// run connects to the peer at addr, and calls probe.
func (f *probeFlags) run(cmd *cobra.Command, flags *nodeFlags, addr string, probe func(*missive.Node, missive.Addr, missive.Route) error) error {
	to, err := parseAddr(addr)
	if err != nil {
		return err
	}
	return flags.withNode(cmd, func(node *missive.Node) error {
		var way missive.Route
		if err := f.timeout.within(cmd, func(ctx context.Context) (err error) { way, err = node.Route(ctx, to); return err }); err != nil {
			return err
		}
		return probe(node, to, way)
	})
}

// A heading begins the report of a measurement.
type heading struct {
	Peer  string `json:"peer"`
	Addr  string `json:"addr"`
	Route string `json:"route"`
}

// begin prints whom a measurement is of, and by which way.
func (f *probeFlags) begin(cmd *cobra.Command, to missive.Addr, way missive.Route) heading {
	h := heading{Peer: to.ID().String(), Addr: way.Remote.String(), Route: way.String()}
	f.printf(cmd, "%s at %s, over %s\n", h.Peer, printable(h.Addr), h.Route)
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
	var data strings.Builder
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false) // a route has ">" between its steps
	if err := encoder.Encode(report); err != nil {
		return err
	}
	// The encoder lets through some characters that a terminal obeys.
	var safe strings.Builder
	for _, r := range strings.TrimSpace(data.String()) {
		if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			fmt.Fprintf(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), safe.String())
	return err
}
