package interledger

import (
	"cmp"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
)

// quoteFlags describe a payment.
type quoteFlags struct {
	loginFlags
	request ilp.QuoteRequest
}

func (f *quoteFlags) add(cmd *cobra.Command) {
	f.loginFlags.add(cmd)
	q := &f.request
	textFlag(cmd, &q.DestinationAddress, "to", "", "the payee's `ADDRESS`, such as example.usd.bob")
	textFlag(cmd, &q.DestinationAmount, "amount", "", "the `AMOUNT` to arrive, in the payee's currency")
	textFlag(cmd, &q.SourceAmount, "source-amount", "", "or the `AMOUNT` to send, in yours")
	textFlag(cmd, &q.Slippage, "slippage", "0", "the `FRACTION` to allow for rates to move")
	expiry := cmd.Flags().Duration("expiry", 5*time.Second, "how long the payee has to accept")
	requireFlags(cmd, "to")
	cmd.MarkFlagsOneRequired("amount", "source-amount")
	cmd.MarkFlagsMutuallyExclusive("amount", "source-amount")
	cmd.PreRun = func(*cobra.Command, []string) {
		q.DestinationExpiryDuration = strconv.FormatFloat(expiry.Seconds(), 'f', 3, 64)
	}
}

func (f *quoteFlags) quote(cmd *cobra.Command, c *client.Client) (ilp.Quote, error) {
	if err := cmp.Or(checkLocalAmounts(cmd, c, "source-amount"), checkPayeeAmount(cmd, c, f.request)); err != nil {
		return ilp.Quote{}, err
	}
	return c.Quote(cmd.Context(), f.request)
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
			quote, err := f.quote(cmd, c)
			if err != nil {
				return err
			}
			return printLine(cmd, "%s %s to %s delivers %s to %s",
				quote.SourceAmount, c.Info().Currency, quote.Connector, quote.DestinationAmount, f.request.DestinationAddress)
		})
	}
	return cmd
}
