package interledger

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/terminal"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
)

func newReceiveCommand() *cobra.Command {
	var (
		login  loginFlags
		amount ilp.Amount
	)
	cmd := &cobra.Command{
		Use:   "receive --ledger URL --account NAME --amount AMOUNT",
		Short: "Ask for one Interledger payment, and wait for it",
		Long:  `Print the flags to give to the payer's "missive pay", wait for that payment, and accept it.`,
		Args:  cobra.NoArgs,
	}
	login.add(cmd)
	login.wait.Add(cmd, "the ledger")
	textFlag(cmd, &amount, "amount", "", "the least `AMOUNT` to accept")
	requireFlags(cmd, "amount")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if order, err := amount.Compare("0"); err != nil || order <= 0 {
			return cli.Usagef("--amount %q is not a positive number such as 10.50", amount)
		}
		return login.withClient(cmd, func(c *client.Client) error { return receivePayment(cmd, c, amount) })
	}
	return cmd
}

func receivePayment(cmd *cobra.Command, c *client.Client, amount ilp.Amount) error {
	if err := checkLocalAmounts(cmd, c, "amount"); err != nil {
		return err
	}
	ctx, secret := cmd.Context(), ilp.NewFulfillment()
	// A quote to oneself checks that the ledger can carry the amount.
	if _, err := c.Quote(ctx, ilp.QuoteRequest{DestinationAddress: c.Address(), DestinationAmount: amount}); err != nil {
		return err
	}
	events, err := c.Subscribe(ctx)
	if err != nil {
		return err
	}
	if err := printLine(cmd, "--to %s --amount %s --condition=%s", c.Address(), amount, secret.Condition()); err != nil {
		return err
	}
	for event := range events {
		t := event.Transfer
		if event.Kind == client.Failed {
			return event.Err
		}
		if t.To != c.Address() || t.Condition != secret.Condition() {
			continue
		}
		if t.State == ilp.Prepared {
			t, err = acceptPayment(cmd, c, t, amount, secret)
			if err != nil {
				fmt.Fprintln(cmd.ErrOrStderr(), terminal.Printable(fmt.Sprintf("Still waiting: the transfer %s: %v", event.Transfer.ID, err)))
			}
		}
		if t.State == ilp.Executed {
			return printLine(cmd, "Received %s %s", t.Amount, c.Info().Currency)
		}
	}
	return fmt.Errorf("no payment was seen to arrive: %w", ctx.Err())
}

func acceptPayment(cmd *cobra.Command, c *client.Client, t ilp.Transfer, due ilp.Amount, secret ilp.Fulfillment) (ilp.Transfer, error) {
	if order, err := t.Amount.Compare(due); err != nil || order < 0 {
		short := fmt.Errorf("%s is less than the %s due", t.Amount, due)
		_, err := c.Reject(cmd.Context(), t.ID, ilp.Rejection{Code: "F04", Name: "Insufficient Destination Amount", Message: short.Error()})
		return t, cmp.Or(err, short)
	}
	return c.Fulfill(cmd.Context(), t.ID, secret, nil)
}
