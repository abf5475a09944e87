// Package cli holds what the commands share: their common flags and arguments,
// signals, and exit statuses.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/missive/missive/cmd/missive/internal/terminal"
	"github.com/missive/missive/internal/base/ticket"
)

// Exit statuses other than zero.
const (
	ExitFailure     = 1
	ExitUsage       = 2
	ExitInterrupted = 130
)

// Main runs the process's command line, and exits.
func Main(root *cobra.Command) {
	os.Exit(Run(signalContext(), root, os.Args[1:]))
}

// Run executes the command line, reports what went wrong, and returns the exit status.
func Run(ctx context.Context, root *cobra.Command, args []string) int {
	root.SetArgs(append([]string{}, ticket.Join(trimFlagNames(args))...)) // nil would mean the process's
	trimFlagValues(root)
	root.SilenceErrors = true
	root.SilenceUsage = true
	refuseUnknownShells(root)
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	text := Indented(err)
	switch {
	case ctx.Err() != nil:
		fmt.Fprintf(root.ErrOrStderr(), "missive: interrupted: %s\n", text)
		return ExitInterrupted
	case !started || errors.As(err, new(usageError)):
		fmt.Fprintf(root.ErrOrStderr(), "missive: %s\nSee '%s --help'.\n", text, cmd.CommandPath())
		return ExitUsage
	}
	fmt.Fprintf(root.ErrOrStderr(), "missive: %s\n", text)
	return ExitFailure
}

// Indented returns an error's text. So set off, the lines of a peer's error cannot pass for ours.
func Indented(err error) string {
	return strings.ReplaceAll(terminal.Printable(strings.TrimSpace(ticket.Redact(err.Error()))), "\n", "\n  ")
}

// refuseUnknownShells adds cobra's completion command, which left to itself gives
// an unknown shell its help for a script, and exit status 0.
func refuseUnknownShells(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
}

// A usageError is a mistake in the command line itself.
type usageError struct{ error }

// Usagef returns an error for a mistake in the command line, which exits with [ExitUsage].
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }
