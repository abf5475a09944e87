// Command missive sends, receives and inspects messages between peers.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
)

func main() {
	os.Exit(run(signalContext(), newRootCommand()))
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "missive",
		Short: "Send, receive and inspect messages between peers",
		Long: `Missive is a peer-to-peer networking stack whose unit is the message.

Try "missive demo". Then run "missive listen" in one terminal, and give the
address that it prints to "missive send" in another.`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	// Left to itself cobra would add -v, which here means --verbose.
	root.Flags().Bool("version", false, "print this build's version")
	root.AddCommand(
		newAccountCommand(),
		newBalanceCommand(),
		newConnectorCommand(),
		newDemoCommand(),
		newIDCommand(),
		newIdentifyCommand(),
		newLedgerCommand(),
		newListenCommand(),
		newMeshCommand(),
		newPayCommand(),
		newPerfCommand(),
		newPingCommand(),
		newQuoteCommand(),
		newReceiveCommand(),
		newRelayCommand(),
		newRequestCommand(),
		newRouteCommand(),
		newSendCommand(),
		newTunnelCommand(),
		newVersionCommand(),
	)
	return root
}

// Exit statuses, beside zero.
const (
	exitFailure     = 1
	exitUsage       = 2
	exitInterrupted = 130
)

// run executes the command line, reports what went wrong, and returns the exit status.
func run(ctx context.Context, root *cobra.Command) int {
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
	// Indented, the lines of a peer's error cannot pass for ours.
	text := strings.ReplaceAll(printable(strings.TrimSpace(err.Error())), "\n", "\n  ")
	switch {
	case ctx.Err() != nil:
		fmt.Fprintf(root.ErrOrStderr(), "missive: interrupted: %s\n", text)
		return exitInterrupted
	case !started || errors.As(err, new(usageError)):
		fmt.Fprintf(root.ErrOrStderr(), "missive: %s\nSee '%s --help'.\n", text, cmd.CommandPath())
		return exitUsage
	}
	fmt.Fprintf(root.ErrOrStderr(), "missive: %s\n", text)
	return exitFailure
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

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }
