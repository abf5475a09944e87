package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/internal/dbtest"
	"github.com/missive/missive/ilp/internal/ilptest"
	"github.com/missive/missive/ilp/ledger"
)

const alice, bob, carol ilp.Address = "example.red.alice", "example.red.bob", "example.red.carol"

func TestDirectCarrier(t *testing.T) {
	t.Parallel()
	a, b, c := ilptest.Node(t), ilptest.Node(t), ilptest.Node(t)
	peers := map[ilp.Address]missive.Addr{alice: a.Addr(), bob: b.Addr(), carol: c.Addr()}
	carrierSuite(t, client.Direct(a, alice, peers), client.Direct(b, bob, peers))
}

func TestHubCarrier(t *testing.T) {
	t.Parallel()
	hub, a, b := ilptest.Node(t), ilptest.Node(t), ilptest.Node(t)
	defer client.ServeHub(hub, map[ilp.Address]peer.ID{alice: a.ID(), bob: b.ID(), carol: hub.ID()})()
	carrierSuite(t, client.Via(a, hub.Addr(), alice), client.Via(b, hub.Addr(), bob))

	_, err := client.Via(a, hub.Addr(), bob).Listen(t.Context(), client.Delivery{}, nil)
	ilptest.Refused(t, err, ilp.ErrInvalidBody)
}

func TestLedgerCarrier(t *testing.T) {
	t.Parallel()
	l := ilptest.Start(t, ledger.Config{})
	carrierSuite(t, l.Account("alice", "0").Carrier(), l.Account("bob", "0").Carrier())
}

func TestMessagesAndEventsCrossProcesses(t *testing.T) {
	dbtest.Postgres(t, func(t *testing.T, database string) {
		a := ilptest.Start(t, ledger.Config{Database: database}).Account("alice", "1")
		b := ilptest.Start(t, ledger.Config{Database: database}).Account("bob", "0")
		carrierSuite(t, a.Carrier(), b.Carrier())

		events := ilptest.Watch(t, b)
		_, err := a.Prepare(t.Context(), ilp.Transfer{To: bob, Amount: "1"})
		ilptest.Check(t, err)
		ilptest.Await(t, events, ilp.Executed)
	})
}

// carrierSuite is what every carrier promises, however the recipient takes delivery.
func carrierSuite(t *testing.T, fromAlice, atBob client.Carrier) {
	for _, delivery := range []client.Delivery{{}, {JSON: true}, {Events: true}, {JSON: true, Events: true}} {
		t.Run(fmt.Sprintf("%+v", delivery), func(t *testing.T) {
			ctx, notified := t.Context(), make(chan envelope.Envelope, 100)
			ilptest.Refused(t, fromAlice.Send(ctx, envelope.Envelope{To: bob, Type: "note"}), ilp.ErrNoListener)
			const atOnce = 10
			var meeting sync.WaitGroup
			meeting.Add(atOnce) // before Listen, for the race detector sees no order in datagrams
			stop, err := atBob.Listen(ctx, delivery, func(_ context.Context, e envelope.Envelope) (json.RawMessage, error) {
				switch e.Type {
				case "echo_request":
				case "meet_request":
					meeting.Done()
					meeting.Wait()
				case "refused_request":
					return nil, ilp.ErrNoRoute.Errorf("not traded")
				case "broken_request":
					return nil, errors.New("a private detail")
				default:
					notified <- e
				}
				return e.Data, nil
			})
			ilptest.Check(t, err)
			defer stop()

			strange := envelope.Envelope{
				ID: "1", To: bob, From: alice, Type: "from.the/future", Data: []byte(`["<é>",1e400,"` + strings.Repeat("x", 60_000) + `"]`),
				Extra: map[string]json.RawMessage{"ttl": []byte(`{"s":5}`)},
			}
			ilptest.Check(t, fromAlice.Send(ctx, strange))
			if got := ilptest.Next(t, notified); !reflect.DeepEqual(got, strange) {
				t.Errorf("it arrived as %.200v", got)
			}

			for i := range 30 {
				ilptest.Check(t, fromAlice.Send(ctx, envelope.Envelope{ID: fmt.Sprint(i), To: bob, Type: "note"}))
			}
			for i := range 30 {
				if got := ilptest.Next(t, notified); got.ID != fmt.Sprint(i) || got.From != alice {
					t.Fatalf("notification %d is %+v", i, got)
				}
			}

			typ := "echo_request"
			if !delivery.Events { // calls run concurrently, so they can wait for each other
				typ = "meet_request"
			}
			var asking sync.WaitGroup
			for i := range atOnce {
				asking.Go(func() {
					request, _ := envelope.New(bob, typ, i)
					reply, err := fromAlice.Request(ctx, request)
					if err != nil || reply.ID != request.ID || reply.From != bob || !strings.HasSuffix(reply.Type, "_response") || string(reply.Data) != fmt.Sprint(i) {
						t.Errorf("request %d got %+v, %v", i, reply, err)
					}
				})
			}
			asking.Wait()

			for want, request := range map[ilp.Code]envelope.Envelope{
				ilp.ErrNoRoute:     {To: bob, Type: "refused_request"},
				ilp.ErrUnavailable: {To: bob, Type: "broken_request"},
				ilp.ErrInvalidBody: {To: bob, From: carol, Type: "echo_request"},
				ilp.ErrNoListener:  {To: carol, Type: "echo_request"},
				ilp.ErrTooLarge:    {To: bob, Type: "echo_request", Data: []byte(`"` + strings.Repeat("x", envelope.MaxSize) + `"`)},
			} {
				_, err := fromAlice.Request(ctx, request)
				ilptest.Refused(t, err, want)
				if strings.Contains(err.Error(), "private") {
					t.Error(err)
				}
			}
			for _, bad := range []envelope.Envelope{
				{To: bob, From: carol, Type: "note"}, {To: "bob", Type: "note"}, {To: bob, Type: "note", Data: []byte("{")}, {To: bob, Type: "echo_request"},
			} {
				ilptest.Refused(t, fromAlice.Send(ctx, bad), ilp.ErrInvalidBody)
			}
			if len(notified) > 0 {
				t.Errorf("a refused envelope arrived: %+v", <-notified)
			}
		})
	}
}
