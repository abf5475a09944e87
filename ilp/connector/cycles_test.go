package connector

import (
	"log/slog"
	"regexp"
	"strings"
	"testing"

	"github.com/missive/missive/ilp"
)

func TestCyclesThatGainAreNamed(t *testing.T) {
	for _, c := range []struct{ rates, spread, want string }{
		{"EUR/USD=1.10 USD/EUR=1.10", "0.002", "EUR -> USD -> EUR 20.52%"},
		{"EUR/USD=1.10", "0", ""},
		{"EUR/USD=1.10 USD/EUR=0.91", "0.002", ""},
		{"EUR/USD=1.10 USD/EUR=0.91", "0", "EUR -> USD -> EUR 0.1%"},
		{"EUR/USD=1.1 USD/JPY=150 EUR/JPY=165", "0", ""},
		{"EUR/USD=1.1 USD/JPY=150 EUR/JPY=165.9", "0.002", ""},
		{"EUR/USD=1.1 USD/JPY=150 EUR/JPY=181.5", "0", "EUR -> JPY -> USD -> EUR 10%"},
		{"EUR/USD=2 USD/JPY=2 JPY/GBP=2 GBP/EUR=0.25", "0", "EUR -> USD -> JPY -> GBP -> EUR 100%"},
		{"EUR/USD=1 USD/USD=1.5", "0", "USD -> USD 50%"},
		{"EUR/USD=2 USD/EUR=1 GBP/JPY=3 JPY/GBP=1", "0", "GBP -> JPY -> GBP 200%, EUR -> USD -> EUR 100%"},
	} {
		config := Config{Rates: map[string]string{}, Spread: c.spread}
		for rate := range strings.FieldsSeq(c.rates) {
			config.Rates[rate[:7]] = rate[8:]
		}
		var ledgers []*ledger
		for _, currency := range []string{"EUR", "GBP", "JPY", "USD"} {
			if strings.Contains(c.rates, currency) {
				ledgers = append(ledgers, &ledger{info: ilp.Info{Currency: currency}})
			}
		}
		p, err := readPrices(config, ledgers)
		if err != nil {
			t.Fatal(err)
		}
		var log strings.Builder
		p.warnOfCycles(slog.New(slog.NewTextHandler(&log, nil)))
		var named []string
		for _, match := range regexp.MustCompile(`WARN .* cycle="(.*)" gain=(.*)`).FindAllStringSubmatch(log.String(), -1) {
			named = append(named, match[1]+" "+match[2])
		}
		if got := strings.Join(named, ", "); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
