package client_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/missive/missive"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/internal/ilptest"
	"github.com/missive/missive/ilp/ledger"
)

func TestClientToLedger(t *testing.T) {
	t.Parallel()
	l, ctx := ilptest.Start(t, ledger.Config{Connectors: []string{"connie"}}), t.Context()
	a, b := l.Account("alice", "100"), l.Account("bob", "0")
	if connectors, err := a.Connectors(ctx); len(connectors) != 1 || connectors[0] != "example.red.connie" || a.Info().Scale != 2 {
		t.Fatal(connectors, a.Info(), err)
	}
	_, err := client.Dial(ctx, ilptest.Node(t), l.Addr, "alice", "guess")
	ilptest.Refused(t, err, ilp.ErrUnauthorized)
	_, err = b.Prepare(ctx, ilp.Transfer{From: alice, To: bob, Amount: "1"})
	ilptest.Refused(t, err, ilp.ErrForbidden)
	_, err = a.Prepare(ctx, ilp.Transfer{To: bob, Amount: "1", Memo: []byte(`{"a":"` + strings.Repeat("x", 1<<17) + `"}`)})
	ilptest.Refused(t, err, ilp.ErrTooLarge)

	secret, events := ilp.NewFulfillment(), ilptest.Watch(t, a)
	for range 2 {
		_, err = a.Prepare(ctx, ilp.Transfer{To: bob, Amount: "10", Condition: secret.Condition()})
		ilptest.Check(t, err)
	}
	ilptest.Funds(t, a, "80", "20")
	pending, err := b.Pending(ctx)
	if len(pending) != 2 {
		t.Fatal(pending, err)
	}
	_, err = b.Fulfill(ctx, pending[0].ID, secret, []byte("thanks"))
	ilptest.Check(t, err)
	_, err = b.Reject(ctx, pending[1].ID, ilp.Rejection{Message: "once is enough"})
	ilptest.Check(t, err)
	if got := ilptest.Await(t, events, ilp.Executed); *got.Fulfillment != secret || string(got.FulfillmentData) != "thanks" {
		t.Errorf("%+v", got)
	}
	if got := ilptest.Await(t, events, ilp.Rejected).Rejection; got.Code != "F99" || got.TriggeredBy != bob {
		t.Errorf("%+v", got)
	}
	ilptest.Funds(t, a, "90", "0")

	if id := a.DeriveID("x"); id != l.Dial("alice").DeriveID("x") || id == a.DeriveID("y") || id == b.DeriveID("x") {
		t.Error("a derived id must depend on the account and the purpose, and on nothing else")
	}

	// Setting the same password again revokes the token, as its expiry would.
	_, err = l.Admin.PutAccount(ctx, ilp.AccountChange{Name: "bob", Password: ilptest.Password})
	ilptest.Check(t, err)
	ilptest.Funds(t, b, "10", "0")

	_, err = l.Admin.PutAccount(ctx, ilp.AccountChange{Name: "alice", Disabled: new(true)})
	ilptest.Check(t, err)
	if event := ilptest.Next(t, events); event.Kind != client.Failed {
		t.Errorf("a disabled account got %+v", event)
	}
}

func TestAClientCatchesUpAfterAReconnect(t *testing.T) {
	t.Parallel()
	database := t.TempDir() + "/ledger.db"
	l := ilptest.StartAt(t, ilptest.LastingAddr(t), ledger.Config{Database: database})
	a, b := l.Account("alice", "100"), l.Account("bob", "0")
	stop, err := b.Carrier().Listen(t.Context(), client.Delivery{}, func(context.Context, envelope.Envelope) (json.RawMessage, error) { return nil, nil })
	ilptest.Check(t, err)
	defer stop()
	events := ilptest.Watch(t, b)
	want := func(events <-chan client.Event, kind client.EventKind, amount ilp.Amount) int64 {
		t.Helper()
		event := ilptest.Next(t, events)
		if event.Kind != kind || event.Transfer.Amount != amount {
			t.Fatalf("got %+v, want %s %s", event, kind, amount)
		}
		return event.Cursor
	}
	want(events, client.Connected, "")
	l.Stop()
	want(events, client.Disconnected, "")

	// Money arrives through a process that bob does not know.
	elsewhere := ilptest.Start(t, ledger.Config{Database: database}).Dial("alice")
	for _, amount := range []ilp.Amount{"1", "2"} {
		_, err := elsewhere.Prepare(t.Context(), ilp.Transfer{To: bob, Amount: amount})
		ilptest.Check(t, err)
	}
	l.Restart()
	want(events, client.Connected, "")
	cursor := want(events, client.Changed, "1")
	want(events, client.Changed, "2")

	resumed := ilptest.Channel(t, b.Resume(t.Context(), cursor))
	want(resumed, client.Connected, "")
	want(resumed, client.Changed, "2")

	ilptest.Eventually(t, func() error { return a.Carrier().Send(t.Context(), envelope.Envelope{To: bob, Type: "still.there"}) })
}

func TestRepeatingAPaymentPaysOnce(t *testing.T) {
	t.Parallel()
	l, ctx := ilptest.Start(t, ledger.Config{}), t.Context()
	a, b := l.Account("alice", "100"), l.Account("bob", "0")
	secret, events := ilp.NewFulfillment(), ilptest.Watch(t, b)
	quote, err := a.Quote(ctx, ilp.QuoteRequest{DestinationAddress: bob + ".tea", DestinationAmount: "3", DestinationExpiryDuration: "60"})
	ilptest.Check(t, err)
	results := make(chan error)
	go func() {
		payment := client.Payment{ID: uuid.NewString(), To: bob + ".tea", Quote: quote, Condition: secret.Condition()}
		for range 2 {
			_, err := a.Pay(ctx, payment)
			results <- err
		}
	}()
	_, err = b.Fulfill(ctx, ilptest.Await(t, events, ilp.Prepared).ID, secret, nil)
	ilptest.Check(t, err)
	ilptest.Check(t, ilptest.Next(t, results))
	ilptest.Check(t, ilptest.Next(t, results))
	ilptest.Funds(t, a, "97", "0")
}

// The first attempt may be under way, so "nothing changed" would invite a second payment.
func TestARepeatThatCannotSeeTheFirstAttemptIsInDoubt(t *testing.T) {
	t.Parallel()
	dying := ilptest.Node(t)
	for op, reply := range map[string]string{
		"login": `{}`, "cursor": `{}`,
		"prepare": `{"error":{"id":"InvalidModificationError"}}`, "transfer": `{"error":{"id":"UnavailableError"}}`,
	} {
		dying.Handle("/ilp/ledger/1/"+op, func(_ context.Context, m *missive.Message) error { return m.Reply([]byte(reply)) })
	}
	a, err := client.Dial(t.Context(), ilptest.Node(t), dying.Addr(), "alice", ilptest.Password)
	ilptest.Check(t, err)
	_, err = a.Pay(t.Context(), client.Payment{To: bob, Quote: ilp.Quote{SourceExpiryDuration: "5"}, Condition: ilp.Condition{1}})
	ilptest.Refused(t, err, ilp.ErrUnavailable)
}
