package connector_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/ilp/connector"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/internal/ilptest"
	"github.com/missive/missive/ilp/internal/wire"
	"github.com/missive/missive/ilp/ledger"
)

// A world is two ledgers, as in the ILP messaging proposal's example, on which connie has accounts.
type world struct {
	t                  *testing.T
	eur, usd           *ilptest.Ledger
	alice, bob         *client.Client
	connie             []*client.Client
	aliceSees, bobSees <-chan client.Event
	secret             ilp.Fulfillment
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{t: t, secret: ilp.NewFulfillment()}
	w.eur = ilptest.Start(t, ledger.Config{Prefix: "example.eur-ledger.", Currency: "EUR", Connectors: []string{"connie", "absent"}})
	w.usd = ilptest.Start(t, ledger.Config{Prefix: "example.usd-ledger.", Currency: "USD"})
	w.alice, w.bob = w.eur.Account("alice", "1000"), w.usd.Account("bob", "0")
	w.connie = []*client.Client{w.eur.Account("connie", "0"), w.usd.Account("connie", "500")}
	w.aliceSees, w.bobSees = ilptest.Watch(t, w.alice), ilptest.Watch(t, w.bob)
	return w
}

func (w *world) start(config connector.Config) *connector.Connector {
	w.t.Helper()
	if config.Ledgers == nil {
		config.Ledgers = w.connie
	}
	if config.Rates == nil {
		config.Rates = map[string]string{"EUR/USD": "1"}
	}
	c, err := connector.Start(w.t.Context(), config)
	ilptest.Check(w.t, err)
	w.t.Cleanup(func() { abandon(c) })
	return c
}

// abandon stops c at once, as a crash would.
func abandon(c *connector.Connector) error {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return c.Shutdown(ctx)
}

// send prepares a transfer from alice to connie.
func (w *world) send(amount ilp.Amount, memo string, lifetime time.Duration) ilp.Transfer {
	w.t.Helper()
	transfer := ilp.Transfer{To: w.connie[0].Address(), Amount: amount, Condition: w.secret.Condition(), Memo: []byte(memo)}
	if lifetime > 0 {
		transfer.ExpiresAt = time.Now().Add(lifetime)
	}
	transfer, err := w.alice.Prepare(w.t.Context(), transfer)
	ilptest.Check(w.t, err)
	return transfer
}

func header(account ilp.Address, amount ilp.Amount) string {
	return `{"ilp_header":{"account":"` + string(account) + `","amount":"` + string(amount) + `"}}`
}

func (w *world) accept(payee *client.Client, transfer ilp.Transfer) {
	w.t.Helper()
	_, err := payee.Fulfill(w.t.Context(), transfer.ID, w.secret, []byte("receipt"))
	ilptest.Check(w.t, err)
}

// pay pays at the quoted amount, and returns what the payee got.
func (w *world) pay(payee *client.Client, sees <-chan client.Event, question ilp.QuoteRequest) (ilp.Quote, ilp.Amount) {
	w.t.Helper()
	question.DestinationAddress, question.DestinationExpiryDuration = payee.Address()+".invoice", "60"
	quote, err := w.alice.Quote(w.t.Context(), question)
	ilptest.Check(w.t, err)
	paid := make(chan error, 1)
	go func() {
		got, err := w.alice.Pay(w.t.Context(), client.Payment{To: question.DestinationAddress, Quote: quote, Condition: w.secret.Condition()})
		if err == nil && (*got.Fulfillment != w.secret || string(got.FulfillmentData) != "receipt") {
			err = errors.New("the receipt did not come back")
		}
		paid <- err
	}()
	arrived := ilptest.Await(w.t, sees, ilp.Prepared)
	w.accept(payee, arrived)
	ilptest.Check(w.t, ilptest.Next(w.t, paid))
	return quote, arrived.Amount
}

func TestQuotes(t *testing.T) {
	w := newWorld(t)
	w.start(connector.Config{Spread: "0.002"})
	ask := func(typ, data string) (string, error) {
		reply, err := w.alice.Carrier().Request(t.Context(), envelope.Envelope{To: w.connie[0].Address(), Type: typ, Data: []byte(data)})
		return string(reply.Data), err
	}
	const parties = `"source_address":"example.eur-ledger.alice","destination_address":"example.usd-ledger.bob"`

	got, err := ask("quote_request", `{"id":"721e4126-98a1-4974-b35a-8a8f4655f934","source_amount":"100.25",`+parties+`,"source_expiry_duration":"6000","destination_expiry_duration":"5"}`)
	if want := `{"id":"721e4126-98a1-4974-b35a-8a8f4655f934","source_connector_account":"example.eur-ledger.connie",` +
		`"source_ledger":"example.eur-ledger.","source_amount":"100.25","source_expiry_duration":"6000",` +
		`"destination_ledger":"example.usd-ledger.","destination_amount":"99.94","destination_expiry_duration":"5"}`; got != want {
		t.Errorf("the proposal's example got %s, %v", got, err)
	}
	for fields, want := range map[string]string{
		`"destination_amount":"10"`:                               "10.04 50 10 5",
		`"destination_amount":"9.98","slippage":"0"`:              "10 50 9.98 5",
		`"source_amount":"10","source_expiry_duration":"3.5"`:     "10 3.5 9.97 2.5",
		`"source_amount":"10","destination_expiry_duration":"10"`: "10 50 9.97 10",
		`"slippage":"0"`: string(ilp.ErrNoAmount),
		`"source_amount":"1","destination_amount":"1"`:                                         string(ilp.ErrInvalidBody),
		`"source_amount":true`:                                                                 string(ilp.ErrInvalidBody),
		`"source_amount":"1","slippage":"1"`:                                                   string(ilp.ErrInvalidBody),
		`"source_amount":"1","destination_address":"bob"`:                                      string(ilp.ErrInvalidBody),
		`"source_amount":"-1"`:                                                                 string(ilp.ErrInvalidAmount),
		`"source_amount":"1e999999999"`:                                                        string(ilp.ErrInvalidAmount),
		`"destination_amount":"0.001"`:                                                         string(ilp.ErrInvalidAmount),
		`"source_amount":"0.01"`:                                                               string(ilp.ErrUnacceptableAmount),
		`"source_amount":"1","destination_address":"g.moon.bob"`:                               string(ilp.ErrNoRoute),
		`"source_amount":"1","destination_expiry_duration":"5000"`:                             string(ilp.ErrUnacceptableExpiry),
		`"source_amount":"1","source_expiry_duration":"1"`:                                     string(ilp.ErrUnacceptableExpiry),
		`"source_amount":"1","source_expiry_duration":"5.5","destination_expiry_duration":"5"`: string(ilp.ErrUnacceptableExpiry),
	} {
		data, err := ask("quote_request", "{"+parties+","+fields+"}")
		var q ilp.Quote
		json.Unmarshal([]byte(data), &q)
		got := strings.Join([]string{string(q.SourceAmount), q.SourceExpiryDuration, string(q.DestinationAmount), q.DestinationExpiryDuration}, " ")
		if got != want && !errors.Is(err, ilp.Code(want)) {
			t.Errorf("%s: got %s, %v; want %s", fields, got, err, want)
		}
	}
	_, err = ask("weather_request", "{}")
	ilptest.Refused(t, err, ilp.ErrInvalidBody)

	w.usd.Stop()
	ilptest.Eventually(t, func() error {
		if _, err := ask("quote_request", "{"+parties+`,"source_amount":"1"}`); !errors.Is(err, ilp.ErrLedgerNotConnected) {
			return errors.Join(errors.New("it still quotes for a ledger that is gone"), err)
		}
		return nil
	})
}

func TestPaymentsAndRejections(t *testing.T) {
	w := newWorld(t)
	w.start(connector.Config{MaxHold: time.Hour})
	if quote, arrived := w.pay(w.bob, w.bobSees, ilp.QuoteRequest{SourceAmount: "10.00", Slippage: "0"}); arrived != "10" {
		t.Errorf("10.00 at rate 1 with no spread became %s: %+v", arrived, quote)
	}
	w.send("10", `{"ilp":"ASEAAAAAAAAD6BZleGFtcGxlLnVzZC1sZWRnZXIuYm9iAAA"}`, time.Minute) // 1000 cents to bob
	w.accept(w.bob, ilptest.Await(t, w.bobSees, ilp.Prepared))
	for range 2 {
		ilptest.Await(t, w.aliceSees, ilp.Executed)
	}

	// Transfers to the connector itself are kept, not routed.
	own := []ilp.Transfer{w.send("1", "", time.Minute), w.send("1", header(w.connie[0].Address()+".tips", "1"), time.Minute)}

	bob := w.bob.Address()
	for _, c := range []struct {
		code     string
		amount   ilp.Amount
		memo     string
		lifetime time.Duration
	}{
		{"R01", "9.99", header(bob, "10"), time.Minute},
		{"F00", "10", header(bob, "-10"), time.Minute},
		{"F00", "10", header(bob, "10"), 0},
		{"F00", "10", `{"ilp":"junk"}`, time.Minute},
		{"F02", "10", header("g.moon.bob", "10"), time.Minute},
		{"F02", "10", header("example.usd-ledger.nobody", "10"), time.Minute},
		{"T04", "600", header(bob, "600"), time.Minute},
	} {
		w.send(c.amount, c.memo, c.lifetime)
		if got := ilptest.Await(t, w.aliceSees, ilp.Rejected).Rejection; got.Code != c.code || got.TriggeredBy != w.connie[0].Address() {
			t.Errorf("%+v was rejected with %+v", c, got)
		}
	}

	w.send("10", header(bob, "10"), time.Minute)
	_, err := w.bob.Reject(t.Context(), ilptest.Await(t, w.bobSees, ilp.Prepared).ID, ilp.Rejection{Message: "no thanks"})
	ilptest.Check(t, err)
	if got := ilptest.Await(t, w.aliceSees, ilp.Rejected).Rejection; got.Message != "no thanks" || got.TriggeredBy != bob || got.ForwardedBy != w.connie[0].Address() {
		t.Errorf("bob's rejection came back as %+v", got)
	}

	for _, transfer := range own {
		w.accept(w.connie[0], transfer)
	}
	ilptest.Funds(t, w.alice, "978", "0")
	ilptest.Funds(t, w.connie[0], "22", "0")
	ilptest.Funds(t, w.connie[1], "480", "0")
	ilptest.Funds(t, w.bob, "20", "0")
}

func TestExpiries(t *testing.T) {
	w := newWorld(t)
	rejection := func(hold, lifetime time.Duration) string {
		defer abandon(w.start(connector.Config{Window: time.Minute, MaxHold: hold}))
		w.send("1", header(w.bob.Address(), "1"), lifetime)
		return ilptest.Await(t, w.aliceSees, ilp.Rejected).Rejection.Code
	}
	if got := rejection(time.Hour, time.Minute); got != "R02" {
		t.Errorf("with no more than the window to live: %s", got)
	}
	got := "R02" // as long as the hold is over before this machine has prepared it
	for hold := 200 * time.Millisecond; got == "R02" && hold < ilptest.Timeout; hold *= 2 {
		got = rejection(hold, time.Hour)
	}
	if got != "R00" {
		t.Errorf("after the next transfer expired: %s", got)
	}
	ilptest.Await(t, w.bobSees, ilp.Expired)
	ilptest.Funds(t, w.connie[1], "500", "0")
}

func TestQuotesOverOtherCarriers(t *testing.T) {
	w := newWorld(t)
	hub, a, c := ilptest.Node(t), ilptest.Node(t), ilptest.Node(t)
	alice, connie := w.alice.Address(), w.connie[0].Address()
	defer client.ServeHub(hub, map[ilp.Address]peer.ID{alice: a.ID(), connie: c.ID()})()
	peers := map[ilp.Address]missive.Addr{alice: a.Addr(), connie: c.Addr(), "g.stranger": c.Addr()}
	w.start(connector.Config{Carriers: []client.Carrier{
		client.Direct(c, connie, peers), client.Via(c, hub.Addr(), connie), client.Direct(c, "g.stranger", peers),
	}})
	question := ilp.QuoteRequest{SourceAddress: alice, DestinationAddress: w.bob.Address(), SourceAmount: "100"}
	direct := client.Direct(a, alice, peers)
	for _, carrier := range []client.Carrier{direct, client.Via(a, hub.Addr(), alice), w.alice.Carrier()} {
		if quote, err := client.RequestQuote(t.Context(), carrier, connie, question); err != nil || quote.DestinationAmount != "99.9" {
			t.Errorf("%T: %+v, %v", carrier, quote, err)
		}
	}
	_, err := client.RequestQuote(t.Context(), direct, "g.stranger", question)
	ilptest.Refused(t, err, ilp.ErrNoRoute)
}

func TestSeveralHops(t *testing.T) {
	w := newWorld(t)
	yen := ilptest.Start(t, ledger.Config{Prefix: "example.yen.", Currency: "JPY", Scale: 1})
	carol, mark := yen.Account("carol", "0"), []*client.Client{w.usd.Account("mark", "0"), yen.Account("mark", "100000")}
	w.start(connector.Config{
		Rates: map[string]string{"eur/usd": "1.1"}, Spread: "0.01", MaxHold: time.Hour,
		Routes: map[string]ilp.Address{"example.": mark[0].Address()},
	})
	w.start(connector.Config{
		Ledgers: mark, Rates: map[string]string{"JPY/USD": "0.007"}, Spread: "0.02", Window: 2 * time.Second, MaxHold: time.Hour,
		Routes: map[string]ilp.Address{"example.": w.connie[1].Address()},
	})
	sees := ilptest.Watch(t, carol)
	// 10 x 1.1 x 0.99 x 0.999 is 10.87 dollars, and those / 0.007 x 0.98 are 1521.8 yen.
	if quote, arrived := w.pay(carol, sees, ilp.QuoteRequest{SourceAmount: "10"}); arrived != "1521.8" || quote.SourceExpiryDuration != "63" || quote.DestinationLedger != "example.yen." {
		t.Errorf("%s arrived: %+v", arrived, quote)
	}
	// 1000 x 0.007 / 0.98 is 7.15 dollars, and those / 1.1 / 0.99 are 6.57 euros.
	if quote, arrived := w.pay(carol, sees, ilp.QuoteRequest{DestinationAmount: "1000", Slippage: "0"}); arrived != "1000" || quote.SourceAmount != "6.57" {
		t.Errorf("%s arrived: %+v", arrived, quote)
	}
	_, err := w.alice.Quote(t.Context(), ilp.QuoteRequest{DestinationAddress: "example.circle.x", DestinationAmount: "1"})
	ilptest.Refused(t, err, ilp.ErrNoRoute)
}

func TestARestartSettlesWhatWasOpen(t *testing.T) {
	w := newWorld(t)
	first := w.start(connector.Config{MaxHold: time.Hour})
	var outgoing []ilp.Transfer
	for range 3 {
		w.send("10", header(w.bob.Address(), "10"), time.Hour)
		outgoing = append(outgoing, ilptest.Await(t, w.bobSees, ilp.Prepared))
	}
	if err := abandon(first); err == nil || !strings.Contains(err.Error(), "left open: 3") {
		t.Errorf("three payments were left open with %v", err)
	}
	w.accept(w.bob, outgoing[0])
	_, err := w.bob.Reject(t.Context(), outgoing[1].ID, ilp.Rejection{})
	ilptest.Check(t, err)
	w.send("10", header(w.bob.Address(), "5"), time.Hour)

	// At the new rate the first three would be refused; but they have been forwarded.
	w.start(connector.Config{Rates: map[string]string{"EUR/USD": "0.5"}, MaxHold: time.Hour})
	w.accept(w.bob, ilptest.Await(t, w.bobSees, ilp.Prepared))
	w.accept(w.bob, outgoing[2])
	for final := 0; final < 4; {
		if state := ilptest.Next(t, w.aliceSees).Transfer.State; state != "" && state != ilp.Prepared {
			final++
		}
	}
	ilptest.Funds(t, w.alice, "970", "0")
	ilptest.Funds(t, w.bob, "25", "0")
	ilptest.Funds(t, w.connie[1], "475", "0")
}

func TestAPaymentThatEndsDuringTheStartIsSettled(t *testing.T) {
	w := newWorld(t)
	first := w.start(connector.Config{MaxHold: time.Hour})
	w.send("10", header(w.bob.Address(), "10"), time.Hour)
	outgoing := ilptest.Await(t, w.bobSees, ilp.Prepared)
	_ = abandon(first) // it leaves that open

	// Bob accepts just before the connector subscribes to his ledger.
	slow, err := missive.New(missive.Config{Listen: []string{"127.0.0.1:0"}, WrapHandler: func(next missive.Handler) missive.Handler {
		return func(ctx context.Context, m *missive.Message) error {
			if m.Protocol() == string(wire.Cursor) {
				time.Sleep(200 * time.Millisecond)
				if _, err := w.bob.Fulfill(ctx, outgoing.ID, w.secret, nil); err != nil {
					t.Error(err)
				}
			}
			return next(ctx, m)
		}
	}})
	ilptest.Check(t, err)
	t.Cleanup(func() { slow.Close() })
	w.usd.Serve(slow)
	w.connie[1], err = client.Dial(t.Context(), ilptest.Node(t), slow.Addr(), "connie", ilptest.Password)
	ilptest.Check(t, err)
	w.start(connector.Config{MaxHold: time.Hour})
	ilptest.Await(t, w.aliceSees, ilp.Executed)
}

func TestShutdownSeesPaymentsThrough(t *testing.T) {
	w := newWorld(t)
	c := w.start(connector.Config{MaxHold: time.Hour})
	w.send("10", header(w.bob.Address(), "10"), time.Hour)
	outgoing := ilptest.Await(t, w.bobSees, ilp.Prepared)
	stopped := make(chan error, 1)
	go func() { stopped <- c.Shutdown(t.Context()) }()
	w.awaitDraining(c)
	w.send("7", header(w.bob.Address(), "7"), time.Hour) // for the next run
	w.accept(w.bob, outgoing)
	ilptest.Check(t, errors.Join(ilptest.Next(t, stopped), c.Wait()))
	ilptest.Funds(t, w.alice, "983", "7")
	ilptest.Funds(t, w.connie[0], "10", "0")
	ilptest.Funds(t, w.connie[1], "490", "0")
}

func TestOneLedgersRefusalCostsNoPaymentBetweenOthers(t *testing.T) {
	w := newWorld(t)
	third := ilptest.Start(t, ledger.Config{})
	c := w.start(connector.Config{Ledgers: append(w.connie, third.Account("connie", "0")), MaxHold: time.Hour})
	w.send("10", header(w.bob.Address(), "10"), time.Hour)
	outgoing := ilptest.Await(t, w.bobSees, ilp.Prepared)
	_, err := third.Admin.PutAccount(t.Context(), ilp.AccountChange{Name: "connie", Disabled: new(true)})
	ilptest.Check(t, err)
	w.awaitDraining(c)
	w.accept(w.bob, outgoing)
	ilptest.Refused(t, c.Wait(), ilp.ErrForbidden)
	ilptest.Funds(t, w.connie[0], "10", "0")
}

func TestOthersWrongPasswordsCostNoPayment(t *testing.T) {
	w := newWorld(t)
	w.start(connector.Config{MaxHold: time.Hour})
	w.send("10", header(w.bob.Address(), "10"), time.Hour)
	outgoing, stranger := ilptest.Await(t, w.bobSees, ilp.Prepared), ilptest.Node(t)
	// Setting the same password again revokes the token, as its expiry would.
	_, err := w.eur.Admin.PutAccount(t.Context(), ilp.AccountChange{Name: "connie", Password: ilptest.Password})
	ilptest.Check(t, err)
	for !errors.Is(err, ilp.ErrTooManyRequests) {
		_, err = client.Dial(t.Context(), stranger, w.eur.Addr, "connie", "guess")
		if !errors.Is(err, ilp.ErrTooManyRequests) {
			ilptest.Refused(t, err, ilp.ErrUnauthorized)
		}
	}
	w.accept(w.bob, outgoing)
	ilptest.Await(t, w.aliceSees, ilp.Executed)
}

func (w *world) awaitDraining(c *connector.Connector) {
	ilptest.Eventually(w.t, func() error {
		if !c.Draining() {
			return errors.New("the connector still takes payments")
		}
		return nil
	})
}

func TestBadConfigurations(t *testing.T) {
	w := newWorld(t)
	rates := map[string]string{"EUR/USD": "1"}
	for cause, config := range map[string]connector.Config{
		"two ledgers":            {Ledgers: w.connie[:1]},
		"twice":                  {Ledgers: []*client.Client{w.alice, w.connie[0]}},
		"no rate":                {Ledgers: w.connie},
		"two currencies":         {Ledgers: w.connie, Rates: map[string]string{"EUR/UDS": "1"}},
		"positive":               {Ledgers: w.connie, Rates: map[string]string{"EUR/USD": "1,10"}},
		"USD is given twice":     {Ledgers: w.connie, Rates: map[string]string{"EUR/USD": "1", "eur/usd": "2"}},
		"g. is given twice":      {Ledgers: w.connie, Rates: rates, Routes: map[string]ilp.Address{"g.": w.bob.Address(), "g": w.alice.Address()}},
		"longer than its window": {Ledgers: w.connie, Rates: rates, Window: time.Second, MinWindow: time.Minute},
		"spread":                 {Ledgers: w.connie, Rates: rates, Spread: "2%"},
		"not another account":    {Ledgers: w.connie, Rates: rates, Routes: map[string]ilp.Address{"g.": "g.moon.mark"}},
	} {
		if _, err := connector.Start(t.Context(), config); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}
