package main

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
)

// quoteFlags describe a payment.
type quoteFlags struct {
	loginFlags
	question ilp.QuoteRequest
}

func (f *quoteFlags) add(cmd *cobra.Command) {
	f.loginFlags.add(cmd)
	flags, q := cmd.Flags(), &f.question
	flags.StringVar((*string)(&q.DestinationAddress), "to", "", "the payee's `ADDRESS`, such as example.usd.bob")
	flags.StringVar((*string)(&q.DestinationAmount), "amount", "", "the `AMOUNT` to arrive, in the payee's currency")
	flags.StringVar((*string)(&q.SourceAmount), "source-amount", "", "or the `AMOUNT` to send, in yours")
	flags.StringVar(&q.Slippage, "slippage", "0", "the `FRACTION` to allow for rates to move")
	flags.StringVar(&q.DestinationExpiryDuration, "expiry", "5", "how many `SECONDS` the payee has to accept")
	requireFlags(cmd, "to")
	cmd.MarkFlagsOneRequired("amount", "source-amount")
	cmd.MarkFlagsMutuallyExclusive("amount", "source-amount")
	cmd.PreRun = func(*cobra.Command, []string) {
		q.DestinationAddress = ilp.Address(unwrap(string(q.DestinationAddress)))
	}
}

func newQuoteCommand() *cobra.Command {
	var f quoteFlags
	cmd := &cobra.Command{
		Use:   "quote --ledger URL --account NAME --to ADDRESS --amount AMOUNT",
		Short: "Ask what an Interledger payment would cost",
		Args:  cobra.NoArgs,
	}
	f.add(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return f.withClient(cmd, func(c *client.Client) error {
			quote, err := c.Quote(cmd.Context(), f.question)
			if err != nil {
				return err
			}
			return say(cmd, "%s %s to %s delivers %s to %s",
				quote.SourceAmount, c.Info().Currency, quote.Connector, quote.DestinationAmount, f.question.DestinationAddress)
		})
	}
	return cmd
}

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
	cmd.Flags().StringVar(&f.condition, "condition", "", "the `HASH` of the payee's secret")
	cmd.Flags().StringVar((*string)(&f.limit), "max", "", "pay nothing if it would cost more than `AMOUNT`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return f.withClient(cmd, func(c *client.Client) error { return f.pay(cmd, c) })
	}
	return cmd
}

func (f *payFlags) pay(cmd *cobra.Command, c *client.Client) (err error) {
	payment := client.Payment{To: f.question.DestinationAddress}
	conditional := cmd.Flags().Changed("condition")
	if conditional {
		if err := payment.Condition.UnmarshalText([]byte(unwrap(f.condition))); err != nil {
			return usagef("--condition: %w", err)
		}
		earlier, err := nextAttempt(cmd, c, payment.Condition)
		if err != nil {
			return err
		}
		if payment.ID = earlier.ID; earlier.State == ilp.Executed {
			return say(cmd, "Already paid %s %s, at %s", earlier.Amount, c.Info().Currency, earlier.SettledAt.Format(time.RFC3339))
		}
	} else if _, local := c.Info().Account(payment.To); !local {
		return usagef(`a payment beyond %s needs the --condition that the payee's "missive receive" prints`, c.Info().Prefix)
	}
	if payment.Quote, err = c.Quote(cmd.Context(), f.question); err != nil {
		return err
	}
	if cmd.Flags().Changed("max") {
		if order, err := payment.Quote.SourceAmount.Compare(f.limit); err != nil {
			return usagef("--max: %w", err)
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
	return say(cmd, "Paid %s %s; %s received %s", paid.Amount, c.Info().Currency, payment.To, payment.Quote.DestinationAmount)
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
	cmd.Flags().StringVar((*string)(&amount), "amount", "", "the least `AMOUNT` to accept")
	requireFlags(cmd, "amount")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if order, err := amount.Compare("0"); err != nil || order <= 0 {
			return usagef("--amount %q is not a positive number such as 10.50", amount)
		}
		return login.withClient(cmd, func(c *client.Client) error { return receivePayment(cmd, c, amount) })
	}
	return cmd
}

func receivePayment(cmd *cobra.Command, c *client.Client, amount ilp.Amount) error {
	ctx, secret := cmd.Context(), ilp.NewFulfillment()
	// A quote to oneself checks that the ledger can carry the amount.
	if _, err := c.Quote(ctx, ilp.QuoteRequest{DestinationAddress: c.Address(), DestinationAmount: amount}); err != nil {
		return err
	}
	events, err := c.Subscribe(ctx)
	if err != nil {
		return err
	}
	if err := say(cmd, "--to %s --amount %s --condition=%s", c.Address(), amount, secret.Condition()); err != nil {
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
			if t, err = acceptPayment(cmd, c, t, amount, secret); err != nil {
				fmt.Fprintln(cmd.ErrOrStderr(), printable(fmt.Sprintf("Still waiting: the transfer %s: %v", event.Transfer.ID, err)))
			}
		}
		if t.State == ilp.Executed {
			return say(cmd, "Received %s %s", t.Amount, c.Info().Currency)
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
