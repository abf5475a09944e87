package connector_test

import (
	"testing"
	"time"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/ilp/connector"
	"github.com/missive/missive/ilp/internal/ilptest"
	"github.com/missive/missive/ilp/internal/ilqp"
	"github.com/missive/missive/ilp/ledger"
)

func TestWindowsOnAPathFitWhatEachAskerCanHold(t *testing.T) {
	w := newWorld(t)
	yen := ilptest.Start(t, ledger.Config{Prefix: "example.yen.", Currency: "JPY"})
	mark := []*client.Client{w.usd.Account("mark", "0"), yen.Account("mark", "0")}
	w.start(connector.Config{Ledgers: mark, Rates: map[string]string{"USD/JPY": "100"}})
	routes := map[string]ilp.Address{"example.yen.": mark[0].Address()}
	question := ilp.QuoteRequest{SourceAddress: w.bob.Address(), DestinationAddress: "example.yen.carol", SourceAmount: "1"}

	// A connector of the first release names no limit, and by default holds for ten seconds.
	if quote, err := ilqp.Ask(t.Context(), w.bob.Carrier().Request, mark[0].Address(), question, 1); quote.SourceExpiryDuration != "6" {
		t.Errorf("an old connector got %+v, %v", quote, err)
	}
	question.SourceAddress = ""
	for _, c := range []struct {
		config      connector.Config
		given, want string
	}{
		{connector.Config{}, "", "90"},
		{connector.Config{}, "7", "7"},
		{connector.Config{}, "30", "30"},
		{connector.Config{MaxHold: 10 * time.Second}, "", "50"},
		{connector.Config{MaxHold: 10 * time.Second, Window: time.Second}, "", "7"},
		{connector.Config{MaxHold: time.Minute}, "", "51"},
		{connector.Config{MaxHold: time.Minute, MinWindow: time.Second}, "", "90"},
	} {
		c.config.Routes = routes
		first := w.start(c.config)
		question.SourceExpiryDuration, question.DestinationExpiryDuration = c.given, "5"
		if quote, err := w.alice.Quote(t.Context(), question); quote.SourceExpiryDuration != c.want {
			t.Errorf("%+v quotes %+v, %v", c, quote, err)
		}
		ilptest.Check(t, first.Shutdown(t.Context()))
	}
}
