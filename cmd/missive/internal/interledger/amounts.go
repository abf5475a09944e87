package interledger

import (
	"errors"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
)

// grouped matches an amount whose dot may separate thousands, as in much of Europe. On a
// ledger with fewer than three decimal places, that is the likelier reason for three.
// Those that end in another digit are refused there anyway, as too fine.
var grouped = regexp.MustCompile(`^[-+]?[1-9][0-9]{0,2}\.[0-9]{2}0$`)

// checkLocalAmounts refuses an ambiguous value of the named flags, which are in the currency of c's ledger.
func checkLocalAmounts(cmd *cobra.Command, c *client.Client, flags ...string) error {
	for _, flag := range flags {
		if text := cmd.Flag(flag).Value.String(); c.Info().Scale < 3 && grouped.MatchString(text) {
			return errAmbiguous(flag, text)
		}
	}
	return nil
}

// checkPayeeAmount refuses an ambiguous --amount. Only a quote can tell whether the
// payee's ledger has a third decimal place.
func checkPayeeAmount(cmd *cobra.Command, c *client.Client, request ilp.QuoteRequest) error {
	text := string(request.DestinationAmount)
	if !grouped.MatchString(text) || strings.HasPrefix(text, "-") {
		return nil
	}
	request.DestinationAmount = ilp.Amount(strings.TrimSuffix(text, "0") + "1")
	_, err := c.Quote(cmd.Context(), request)
	if errors.Is(err, ilp.ErrInvalidAmount) {
		return errAmbiguous("amount", text)
	}
	return err
}

func errAmbiguous(flag, text string) error {
	fraction := strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	return cli.Usagef("--%s %s is ambiguous: write %s or %s", flag, text, fraction, strings.Replace(text, ".", "", 1))
}
