package main

import (
	"context"
	"encoding/json"
	"errors"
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
	timeout time.Duration
}

func (f *probeFlags) add(cmd *cobra.Command, timeout time.Duration) {
	cmd.Flags().BoolVar(&f.json, "json", false, "print one JSON object in place of text")
	cmd.Flags().DurationVar(&f.timeout, "timeout", timeout, "give up on a step that takes longer")
}

// run connects to the peer at addr, and calls probe.
func (f *probeFlags) run(cmd *cobra.Command, flags *nodeFlags, addr string, probe func(*missive.Node, missive.Addr, missive.Route) error) error {
	if f.timeout <= 0 {
		return usagef("--timeout must be above zero")
	}
	to, err := parseAddr(addr)
	if err != nil {
		return err
	}
	return flags.withNode(cmd, func(node *missive.Node) error {
		var way missive.Route
		if err := f.within(cmd, func(ctx context.Context) (err error) { way, err = node.Route(ctx, to); return err }); err != nil {
			return err
		}
		return probe(node, to, way)
	})
}

// within gives a step the time that --timeout allows.
func (f *probeFlags) within(cmd *cobra.Command, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(cmd.Context(), f.timeout)
	defer cancel()
	err := step(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("no answer within %v (see --timeout): %w", f.timeout, err)
	}
	return err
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
	data, err := json.Marshal(report)
	if err != nil {
		return err
	}
	// The encoder lets through some characters that a terminal obeys.
	var safe strings.Builder
	for _, r := range string(data) {
		if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			fmt.Fprintf(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), safe.String())
	return err
}
