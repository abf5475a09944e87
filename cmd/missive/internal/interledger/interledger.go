// Package interledger has the commands that run ledgers and connectors, and pay through them.
package interledger

import "github.com/spf13/cobra"

// Commands returns the package's commands.
func Commands() []*cobra.Command {
	return []*cobra.Command{
		newLedgerCommand(),
		newConnectorCommand(),
		newAccountCommand(),
		newBalanceCommand(),
		newTransfersCommand(),
		newQuoteCommand(),
		newReceiveCommand(),
		newPayCommand(),
	}
}
