package connector_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/missive/missive"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/ilp/connector"
	"github.com/missive/missive/ilp/ledger"
)

func Example() {
	dir := must(os.MkdirTemp("", "ledgers"))
	defer os.RemoveAll(dir)
	node := must(missive.New(missive.Config{}))
	defer node.Close()
	ctx := context.Background()

	var admins, connie []*client.Client
	for _, currency := range []string{"eur", "usd"} {
		server := must(missive.Listen("127.0.0.1:0"))
		defer server.Close()
		l := must(ledger.Open(ctx, ledger.Config{
			Database: filepath.Join(dir, currency), Prefix: "example." + currency + ".", Currency: currency, Scale: 2,
			Connectors: []string{"connie"}, AdminPassword: "root",
		}))
		defer l.Close()
		l.Serve(server)
		admin := must(client.Dial(ctx, node, server.Addr(), "admin", "root"))
		must(admin.PutAccount(ctx, ilp.AccountChange{Name: "connie", Password: "c", Balance: "1000"}))
		admins, connie = append(admins, admin), append(connie, must(client.Dial(ctx, node, server.Addr(), "connie", "c")))
	}

	c := must(connector.Start(ctx, connector.Config{Ledgers: connie, Rates: map[string]string{"EUR/USD": "1.10"}, Spread: "0.01"}))
	quote := must(admins[0].Quote(ctx, ilp.QuoteRequest{SourceAmount: "100", DestinationAddress: "example.usd.bob", Slippage: "0"}))
	fmt.Println(quote.SourceAmount, "EUR to", quote.Connector, "buy", quote.DestinationAmount, "USD")
	fmt.Println(c.Shutdown(ctx))
	// Output:
	// 100 EUR to example.eur.connie buy 108.9 USD
	// <nil>
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
