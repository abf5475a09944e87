package interledger

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
)

type payFlags struct {
	quoteFlags
	condition string
	limit     ilp.Amount
}

func newPayCommand() *cobra.Command {
	var f payFlags
	cmd := &cobra.Command{
		Use:   "pay --ledger URL --account NAME --to ADDRESS --amount AMOUNT --condition HASH",
		Short: "Pay an account on this ledger or another",
		Long: `Pay at the best quote, with the flags that the payee's "missive receive" printed.
Within one ledger the condition may be left out: the money then moves at once, for good.`,
		Args: cobra.NoArgs,
	}
	f.add(cmd)
	textFlag(cmd, &f.condition, "condition", "", "the `HASH` of the payee's secret")
	textFlag(cmd, &f.limit, "max", "", "pay nothing if it would cost more than `AMOUNT`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return f.withClient(cmd, func(c *client.Client) error { return f.pay(cmd, c) })
	}
	return cmd
}

func (f *payFlags) pay(cmd *cobra.Command, c *client.Client) (err error) {
	if err := checkLocalAmounts(cmd, c, "max"); err != nil {
		return err
	}
	payment := client.Payment{To: f.request.DestinationAddress}
	conditional := cmd.Flags().Changed("condition")
	if conditional {
		if err := payment.Condition.UnmarshalText([]byte(f.condition)); err != nil {
			return cli.Usagef("--condition: %w", err)
		}
		earlier, err := nextAttempt(cmd, c, payment.Condition)
		if err != nil {
			return err
		}
		payment.ID = earlier.ID
		if earlier.State == ilp.Executed {
			return printLine(cmd, "Already paid %s %s, at %s", earlier.Amount, c.Info().Currency, earlier.SettledAt.Format(time.RFC3339))
		}
	} else if _, local := c.Info().Account(payment.To); !local {
		return cli.Usagef(`a payment beyond %s needs the --condition that the payee's "missive receive" prints`, c.Info().Prefix)
	}
	payment.Quote, err = f.quote(cmd, c)
	if err != nil {
		return err
	}
	if cmd.Flags().Changed("max") {
		if order, err := payment.Quote.SourceAmount.Compare(f.limit); err != nil {
			return cli.Usagef("--max: %w", err)
		} else if order > 0 {
			return fmt.Errorf("it would cost %s %s, more than --max %s", payment.Quote.SourceAmount, c.Info().Currency, f.limit)
		}
	}
	var paid ilp.Transfer
	if conditional {
		paid, err = c.Pay(cmd.Context(), payment)
	} else {
		paid, err = c.Prepare(cmd.Context(), ilp.Transfer{To: payment.Quote.Connector, Amount: payment.Quote.SourceAmount})
	}
	if errors.Is(err, ilp.ErrUnavailable) && paid.ID != "" {
		return fmt.Errorf("the transfer %s may have been made, so check the balance before you pay again: %w", paid.ID, err)
	} else if err != nil {
		return err
	}
	return printLine(cmd, "Paid %s %s; %s received %s", paid.Amount, c.Info().Currency, payment.To, payment.Quote.DestinationAmount)
}

// nextAttempt returns the first attempt at a bill that has not failed, or just the id
// for a new one. So running pay again never pays a bill twice.
func nextAttempt(cmd *cobra.Command, c *client.Client, bill ilp.Condition) (ilp.Transfer, error) {
	for attempt := 1; ; attempt++ {
		id := c.DeriveID(fmt.Sprint("pay ", bill, " ", attempt))
		t, err := c.Transfer(cmd.Context(), id)
		if errors.Is(err, ilp.ErrNotFound) {
			return ilp.Transfer{ID: id}, nil
		}
		if t.State != ilp.Rejected && t.State != ilp.Expired {
			return t, err
		}
	}
}
