package connector_test

// These tests say to the connector what the JavaScript clients say, as interop/fivebells shows.

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/big"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/ilp/connector"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/fivebells"
	"github.com/missive/missive/ilp/internal/ilptest"
	"github.com/missive/missive/ilp/internal/ilqp"
	"github.com/missive/missive/ilp/ledger"
)

// overHTTP makes a request such as "PUT /path" of l's Five Bells API, which must succeed.
func (w *world) overHTTP(l *ilptest.Ledger, name, line, body string) string {
	w.t.Helper()
	handler, err := fivebells.Handler(l.Ledger, fivebells.Config{})
	ilptest.Check(w.t, err)
	method, target, _ := strings.Cut(line, " ")
	request, response := httptest.NewRequestWithContext(w.t.Context(), method, target, strings.NewReader(body)), httptest.NewRecorder()
	request.SetBasicAuth(name, ilptest.Password)
	handler.ServeHTTP(response, request)
	if response.Code >= 300 {
		w.t.Fatalf("%s: %d %s", line, response.Code, response.Body)
	}
	return response.Body.String()
}

// tell posts an old message from alice to connie.
func (w *world) tell(data string) {
	w.t.Helper()
	w.overHTTP(w.eur, "alice", "POST /messages", `{"to":"example.eur-ledger.connie","data":`+data+`}`)
}

// listen passes c's messages to handler until the test ends.
func (w *world) listen(c *client.Client, handler client.Handler) {
	stop, err := c.Carrier().Listen(w.t.Context(), client.Delivery{}, handler)
	ilptest.Check(w.t, err)
	w.t.Cleanup(stop)
}

func (w *world) alicesMessages() <-chan envelope.Envelope {
	messages := make(chan envelope.Envelope, 100)
	w.listen(w.alice, func(_ context.Context, e envelope.Envelope) (json.RawMessage, error) {
		messages <- e
		return nil, nil
	})
	return messages
}

// packetIn returns the packet that a client of 2017 is shown.
func packetIn(e envelope.Envelope) string {
	var carried ilqp.Carried
	json.Unmarshal(e.Data, &carried)
	json.Unmarshal(e.Extra["ilp"], &carried.Packet)
	return carried.Packet
}

func (w *world) askInBinary(replies <-chan envelope.Envelope, question ilqp.Question) (ilqp.Answer, error) {
	w.t.Helper()
	id := uuid.NewString()
	w.tell(`{"id":"` + id + `","ilp":"` + question.Packet() + `"}`)
	reply := ilptest.Next(w.t, replies)
	if reply.ID != id || reply.Err() == nil && !strings.Contains(string(reply.Data), id) {
		w.t.Errorf("the reply to %s is %+v", id, reply)
	}
	return question.ReadAnswer(packetIn(reply))
}

func TestWhatAClientWroteIsPassedOn(t *testing.T) {
	w := newWorld(t)
	old, later := "cc:0:3:"+w.secret.Condition().String()+":32", "ni:///sha-256;"+w.secret.Condition().String()+"?fpt=preimage-sha-256&cost=32"
	const memo2016 = `{"z":1.10,"ilp_header":{"data":{"n":12345678901234567890,"a":"<é\u00e9&>"},"amount":1.00e1,"account":"example.usd-ledger.Bob.x"}}`
	for i, c := range []struct{ condition, memo, fulfillment string }{
		{old, memo2016, "cf:0:"}, // which the connector finds on its start
		{old, memo2016, "cf:0:"},
		{later, memo2016, "oCKA"},
		{later, `{"ilp":"ASEAAAAAAAAD6BZleGFtcGxlLnVzZC1sZWRnZXIuYm9iAAA="}`, "oCKA"},
	} {
		path := "/transfers/" + uuid.NewString()
		w.overHTTP(w.eur, "alice", "PUT "+path, fmt.Sprintf(`{"debits":[{"account":"example.eur-ledger.alice","amount":"10","authorized":true}],
			"credits":[{"account":"example.eur-ledger.connie","amount":"10","memo":%s}],"execution_condition":%q,"expires_at":"2999-01-01T00:00:00Z"}`, c.memo, c.condition))
		if i == 0 {
			w.start(connector.Config{MaxHold: time.Hour})
		}
		arrived := ilptest.Await(t, w.bobSees, ilp.Prepared)
		if shown := w.overHTTP(w.usd, "bob", "GET /transfers/"+arrived.ID, ""); arrived.Amount != "10" || !strings.Contains(shown, c.condition) || !strings.Contains(shown, c.memo) {
			t.Errorf("%+v arrived as %s", c, shown)
		}
		w.accept(w.bob, arrived)
		ilptest.Await(t, w.aliceSees, ilp.Executed)
		if got := w.overHTTP(w.eur, "alice", "GET "+path+"/fulfillment", ""); !strings.HasPrefix(got, c.fulfillment) {
			t.Errorf("%s was fulfilled with %s", c.condition, got)
		}
	}
	page, err := w.bob.Transfers(t.Context(), ilp.TransferQuery{})
	if listed, _ := json.Marshal(page); strings.Count(string(listed), `"condition_scheme":"cc"`) != 2 {
		t.Errorf("bob's transfers are listed as %s, %v", listed, err)
	}
	_, err = w.alice.Prepare(t.Context(), ilp.Transfer{To: w.connie[0].Address(), Amount: "1", Condition: w.secret.Condition(), ConditionScheme: "dd"})
	ilptest.Refused(t, err, ilp.ErrInvalidBody)
}

func TestNumbersInQuotesAreExact(t *testing.T) {
	w := newWorld(t)
	mark := w.usd.Account("mark", "0")
	w.listen(mark, func(context.Context, envelope.Envelope) (json.RawMessage, error) {
		return []byte(`{"source_connector_account":"example.usd-ledger.mark","source_amount":9007199254740993.01,"destination_amount":7,
			"source_expiry_duration":6,"destination_expiry_duration":5}`), nil
	})
	w.start(connector.Config{Window: time.Second, Routes: map[string]ilp.Address{"g.": mark.Address()}})
	for fields, want := range map[string]string{
		`"source_amount":9007199254740993.01`:                               "9007199254740993.01 6 9007199254740993.01 5",
		`"destination_amount":2.9e-1,"source_amount":null`:                  "0.29 6 2.9e-1 5",
		`"source_amount":1,"destination_expiry_duration":2.5`:               "1 3.5 1 2.5",
		`"source_amount":1,"source_expiry_duration":1.2999999999999998`:     "1 1.3 1 0.3",
		`"destination_amount":7,"destination_address":"g.moon.bob"`:         "9007199254740993.01 7 7 5",
		`"source_amount":0.30000000000000004`:                               string(ilp.ErrInvalidAmount),
		`"source_amount":1e999999999`:                                       string(ilp.ErrInvalidAmount),
		`"source_amount":1,"destination_expiry_duration":-5`:                string(ilp.ErrUnacceptableExpiry),
		`"source_amount":1,"destination_expiry_duration":1e-4`:              string(ilp.ErrUnacceptableExpiry),
		`"source_amount":1,"destination_expiry_duration":18446744073709552`: string(ilp.ErrUnacceptableExpiry),
		`"source_amount":[1]`:                                               "source_amount cannot be a JSON array",
	} {
		reply, err := w.alice.Carrier().Request(t.Context(), envelope.Envelope{To: w.connie[0].Address(), Type: ilp.TypeQuoteRequest, Data: []byte(
			`{"source_address":"example.eur-ledger.alice","destination_address":"example.usd-ledger.bob","slippage":0,` + fields + `}`)})
		var q ilp.Quote
		json.Unmarshal(reply.Data, &q)
		got := fmt.Sprintln(q.SourceAmount, q.SourceExpiryDuration, q.DestinationAmount, q.DestinationExpiryDuration)
		if got != want+"\n" && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %s, %v; want %s", fields, got, err, want)
		}
	}
}

func TestBinaryQuotes(t *testing.T) {
	w := newWorld(t)
	yen := ilptest.Start(t, ledger.Config{Prefix: "example.yen.", Currency: "JPY", Scale: 1})
	carol, mark := yen.Account("carol", "0"), []*client.Client{w.usd.Account("mark", "0"), yen.Account("mark", "100000")}
	w.start(connector.Config{
		Rates: map[string]string{"EUR/USD": "1.1"}, Spread: "0.01", Window: time.Second, MaxHold: 2 * time.Hour,
		Routes: map[string]ilp.Address{"example.": mark[0].Address(), "example.yen.far.": w.bob.Address()},
	})
	w.start(connector.Config{Ledgers: mark, Rates: map[string]string{"JPY/USD": "0.007"}, Spread: "0.02", Window: 2 * time.Second, MaxHold: time.Hour})
	replies, bob := w.alicesMessages(), w.bob.Address()
	for _, c := range []struct {
		kind   ilqp.Kind
		to     ilp.Address
		amount uint64
		hold   time.Duration
		want   string
	}{
		{ilqp.BySource, bob, 1000, 10 * time.Second, "1087 11s"}, // x 1.1 x 0.99 x 0.999
		{ilqp.ByDestination, bob, 1089, time.Second, "1001 2s"},
		{ilqp.BySource, carol.Address(), 1000, 10 * time.Second, "15218 13s"}, // slippage is allowed for once
		{ilqp.ByDestination, carol.Address(), 10000, time.Second, "658 4s"},
		{ilqp.BySource, bob, 0, time.Second, "F03"},
		{ilqp.BySource, bob, math.MaxUint64, time.Second, "F03"},
		{ilqp.ByDestination, carol.Address(), math.MaxUint64, time.Second, "F03"},
		{ilqp.BySource, bob, 1000, 0, "R02"},
		{ilqp.Liquidity, carol.Address(), 0, 90 * time.Minute, "R02"},
		{ilqp.BySource, "g.moon.bob", 1000, time.Second, "F02"},
		{ilqp.BySource, "example.moon.bob", 1000, time.Second, "F02"},
		{ilqp.BySource, "bob", 1000, time.Second, "F00"},
	} {
		got, err := w.askInBinary(replies, ilqp.Question{Kind: c.kind, Destination: c.to, Amount: c.amount, Hold: c.hold})
		if fmt.Sprint(got.Amount, got.Hold) != c.want && (err == nil || !strings.Contains(err.Error(), `"`+c.want+`"`)) {
			t.Errorf("%+v: got %+v, %v", c, got, err)
		}
	}

	for to, want := range map[ilp.Address]string{bob: "example.usd-ledger.", carol.Address() + ".x": "example.yen.carol."} {
		got, err := w.askInBinary(replies, ilqp.Question{Kind: ilqp.Liquidity, Destination: to, Hold: time.Second})
		if err != nil || got.Prefix != want || len(got.Curve) != 2 || time.Until(got.ExpiresAt).Abs() > time.Minute {
			t.Fatalf("the liquidity to %s is %+v, %v", to, got, err)
		}
	}
	// A payment at the curve's price arrives.
	got, err := w.askInBinary(replies, ilqp.Question{Kind: ilqp.Liquidity, Destination: carol.Address(), Hold: time.Second})
	ilptest.Check(t, err)
	first, last := got.Curve[0], got.Curve[1]
	slope := new(big.Rat).SetFrac64(int64(last.Out-first.Out), int64(last.In-first.In))
	units, _ := slope.Mul(slope, big.NewRat(1000-int64(first.In), 1)).Float64()
	if units < 15200 {
		t.Errorf("the curve gives %v for 1000", units)
	}
	sees := ilptest.Watch(t, carol)
	w.send("10", header(carol.Address(), ilp.Amount(fmt.Sprintf("%de-1", int(units)))), time.Minute)
	ilptest.Await(t, sees, ilp.Prepared)
}

func TestABinaryQuoteIsAskedOnwardAsIn2017(t *testing.T) {
	w := newWorld(t)
	mark, asked := w.usd.Account("mark", "0"), make(chan envelope.Envelope, 1)
	w.listen(mark, func(ctx context.Context, e envelope.Envelope) (json.RawMessage, error) {
		asked <- e
		<-t.Context().Done() // it replies by a message
		return nil, ctx.Err()
	})
	w.start(connector.Config{Window: time.Second, Routes: map[string]ilp.Address{"g.": mark.Address()}})
	replies := w.alicesMessages()
	slow := ilqp.Question{Kind: ilqp.BySource, Destination: "g.moon.bob", Amount: 1000, Hold: time.Second}
	w.tell(`{"id":"slow","ilp":"` + slow.Packet() + `"}`)
	request := ilptest.Next(t, asked)
	onward, err := ilqp.ReadQuestion(packetIn(envelope.Envelope{Extra: request.Extra}))
	if err != nil || onward.Amount != 999 {
		t.Fatalf("mark was asked %+v, %v", onward, err)
	}
	// Others need not wait for it.
	_, err = w.askInBinary(replies, ilqp.Question{Kind: ilqp.BySource, Destination: w.bob.Address(), Amount: 1000, Hold: time.Second})
	ilptest.Check(t, err)
	w.overHTTP(w.usd, "mark", "POST /messages", `{"to":"example.usd-ledger.connie","data":{"id":"`+request.ID+`","ilp":"`+
		onward.AnswerPacket(ilqp.Answer{Amount: 77, Hold: 2 * time.Second})+`"}}`)
	if got, err := slow.ReadAnswer(packetIn(ilptest.Next(t, replies))); got.Amount != 77 || got.Hold != 3*time.Second {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestEveryRequestIsAnsweredAndNoReplyIs(t *testing.T) {
	w := newWorld(t)
	w.start(connector.Config{})
	replies := w.alicesMessages()
	packet := func(raw string) string { return `"ilp":"` + base64.StdEncoding.EncodeToString([]byte(raw)) + `"` }
	silent := []string{
		`"method":"error","data":{}`, `"method":"error"`, `"method":"quote_response","data":{}`, `"custom":{"method":"error","data":{}}`,
		packet("\x08junk"), packet("\x05\x00"), packet("\x0e\x00"),
	}
	for i, fields := range []string{
		`"method":"weather","data":{}`, `"method":"quote_request"`, `"custom":{"method":"broadcast_routes","data":{}}`, `"custom":{}`,
		`"ilp":7`, `"ilp":"!"`, packet("\x04\x05short"), packet("\x63\x01\x00"), packet("\x01\x00"),
	} {
		if i < len(silent) {
			w.tell(`{"id":"` + uuid.NewString() + `",` + silent[i] + `}`)
		}
		w.tell(`{"method":"weather","data":{}}`) // without an id, it is a notification
		ilptest.Check(t, w.alice.Carrier().Send(t.Context(), envelope.Envelope{To: w.connie[0].Address(), Type: "note"}))
		id := uuid.NewString()
		w.tell(`{"id":"` + id + `",` + fields + `}`)
		reply := ilptest.Next(t, replies)
		_, inBinary := ilqp.Question{}.ReadAnswer(packetIn(reply))
		if reply.ID != id || !errors.Is(reply.Err(), ilp.ErrInvalidBody) || !strings.Contains(fmt.Sprint(inBinary), `"F00"`) {
			t.Fatalf("%s got %s %s, and in binary %v", fields, reply.Type, reply.Data, inBinary)
		}
		w.tell(`{"id":"` + id + `",` + fields + `}`) // as a peer would that answers whatever it gets
	}
}

func TestAQuoteDoesNotGoRoundForEver(t *testing.T) {
	w := newWorld(t)
	mark := w.usd.Account("mark", "0")
	w.start(connector.Config{Routes: map[string]ilp.Address{"g.": mark.Address()}})
	_, err := client.RequestQuote(t.Context(), mark.Carrier(), w.connie[1].Address(), ilp.QuoteRequest{SourceAddress: mark.Address(), DestinationAddress: "g.moon.bob", SourceAmount: "1"})
	ilptest.Refused(t, err, ilp.ErrNoRoute)
	question := ilqp.Question{Kind: ilqp.BySource, Destination: w.bob.Address(), Amount: 1, Hold: time.Second}
	_, err = question.Ask(t.Context(), w.alice.Carrier().Request, w.connie[0].Address(), 8)
	ilptest.Refused(t, err, ilp.ErrNoRoute)
}

func TestOtherConnectorsAreToldWhatTheyCanKeepTo(t *testing.T) {
	w := newWorld(t)
	w.start(connector.Config{Rates: map[string]string{"EUR/USD": "0.5"}})
	messages := w.alicesMessages()
	w.tell(`{"method":"broadcast_routes","data":[]}`)
	const want = `[{"source_ledger":"example.eur-ledger.","destination_ledger":"example.usd-ledger.","source_account":"example.eur-ledger.connie",` +
		`"min_message_window":1,"points":[[0.01,0],[9999999999999999.99,4999999999999999.99]]}]`
	if got := ilptest.Next(t, messages); got.Type != "broadcast_routes" || string(got.Data) != want {
		t.Errorf("got %s %s", got.Type, got.Data)
	}
	connie := w.connie[0].Address()
	quote, err := client.RequestQuote(t.Context(), w.alice.Carrier(), connie, ilp.QuoteRequest{SourceAddress: connie, DestinationAddress: w.bob.Address(), SourceAmount: "1"})
	if quote.SourceExpiryDuration != "6" {
		t.Errorf("got %+v, %v", quote, err)
	}
	if got, err := w.askInBinary(messages, ilqp.Question{Kind: ilqp.Liquidity, Destination: w.bob.Address(), Hold: 5 * time.Second}); got.Hold != 6*time.Second {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAStartWarnsOfACycle(t *testing.T) {
	w := newWorld(t)
	var log strings.Builder
	abandon(w.start(connector.Config{Rates: map[string]string{"EUR/USD": "1.10", "USD/EUR": "1.10"}, Logger: slog.New(slog.NewTextHandler(&log, nil))}))
	if !strings.Contains(log.String(), "EUR -> USD -> EUR") {
		t.Errorf("it logged %q", &log)
	}
}
