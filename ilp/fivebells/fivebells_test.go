package fivebells_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/fivebells"
	"github.com/missive/missive/ilp/internal/ilptest"
	"github.com/missive/missive/ilp/ledger"
)

// The secret is 32 zero bytes. In bodies and expectations, @ stands for the accounts' URL.
const (
	id          = "3a2a1d9e-8640-4d2d-b06c-84f2cd613204"
	path        = "/transfers/" + id
	condition   = "ni:///sha-256;Zmh6rfhivXdsj8GLjp-OIAiXFIVu4jOzkCpZHQ1fKSU?fpt=preimage-sha-256&cost=32"
	fulfillment = "oCKAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
	transfer    = `{"debits":[{"account":"@alice","amount":"10","authorized":true}],"credits":[{"account":"@bob","amount":"10"}],` +
		`"execution_condition":"` + condition + `","expires_at":"2999-01-02T03:04:05.678Z"}`
)

type api struct {
	t          *testing.T
	ledger     *ilptest.Ledger
	url        string
	alice, bob *client.Client
}

func serve(t *testing.T) api {
	t.Parallel()
	l := ilptest.Start(t, ledger.Config{})
	handler, err := fivebells.Handler(l.Ledger, fivebells.Config{})
	ilptest.Check(t, err)
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return api{t, l, server.URL, l.Account("alice", "100"), l.Account("bob", "0")}
}

func (a api) expand(text string) string { return strings.ReplaceAll(text, "@", a.url+"/accounts/") }

func (a api) contains(got string, parts ...string) {
	a.t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, a.expand(part)) {
			a.t.Errorf("no %s in %.700s", part, got)
		}
	}
}

// do makes a request such as "PUT /path" as "name" or "name:password", and returns "STATUS BODY".
func (a api) do(who, line, body string) string {
	a.t.Helper()
	method, target, _ := strings.Cut(line, " ")
	request, _ := http.NewRequestWithContext(a.t.Context(), method, a.url+target, io.MultiReader(strings.NewReader(a.expand(body))))
	if name, password, given := strings.Cut(who, ":"); given {
		request.SetBasicAuth(name, password)
	} else if who != "" {
		request.SetBasicAuth(who, ilptest.Password)
	}
	if strings.HasPrefix(body, "{") {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := http.DefaultClient.Do(request)
	ilptest.Check(a.t, err)
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(text))
}

type socket struct {
	api
	conn *websocket.Conn
}

func (a api) connect(who string) socket {
	a.t.Helper()
	var login struct{ Token string }
	json.Unmarshal([]byte(strings.TrimPrefix(a.do(who, "GET /auth_token", ""), "200 ")), &login)
	conn, _, err := websocket.Dial(a.t.Context(), a.url+"/websocket?token="+login.Token, nil) //nolint:bodyclose // Dial closes it
	ilptest.Check(a.t, err)
	a.t.Cleanup(func() { conn.CloseNow() })
	s := socket{a, conn}
	s.wantFrame(`{"jsonrpc":"2.0","id":null,"method":"connect"}`)
	return s
}

func (s socket) read() (string, error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), ilptest.Timeout)
	defer cancel()
	_, data, err := s.conn.Read(ctx)
	return string(data), err
}

func (s socket) wantFrame(parts ...string) {
	s.t.Helper()
	frame, err := s.read()
	ilptest.Check(s.t, err)
	s.contains(frame, parts...)
}

func (s socket) says(frame, answer string) socket {
	s.t.Helper()
	ilptest.Check(s.t, s.conn.Write(s.t.Context(), websocket.MessageText, []byte(s.expand(frame))))
	s.wantFrame(answer)
	return s
}

func subscribe(params string) string {
	return `{"jsonrpc":"2.0","id":1,"method":"subscribe_account","params":{` + params + `}}`
}

func TestBadInputGetsItsErrorAndMovesNothing(t *testing.T) {
	a := serve(t)
	for _, c := range [][3]string{
		{`"}`, `"`, `400 {"id":"InvalidBodyError"`},
		{`"10"`, `10`, `400 {"id":"InvalidBodyError"`},
		{`"10"`, `"-10"`, `422 {"id":"UnprocessableEntityError"`},
		{`"10"`, `"10.001"`, `422 {"id":"UnprocessableEntityError"`},
		{`"10"`, `"1e999999999"`, `422 {"id":"UnprocessableEntityError"`},
		{`"10"}`, `"11"}`, `422 {"id":"UnprocessableEntityError"`},
		{`"10"`, `"100.01"`, `422 {"id":"InsufficientFundsError"`},
		{`true`, `false`, `422 {"id":"UnprocessableEntityError"`},
		{`@bob`, `http://other.example/accounts/bob`, `400 {"id":"InvalidBodyError"`},
		{`@bob`, `@nobody`, "422 {\"id\":\"UnprocessableEntityError\",\"message\":\"Account `nobody` does not exist"},
		{`@alice`, `@bob`, `403 {"id":"ForbiddenError"`},
		{`execution_condition`, `executionCondition`, `400 {"id":"InvalidBodyError"`},
		{condition, ``, `400 {"id":"InvalidBodyError"`},
		{condition, "cc:0:3:" + strings.Repeat("A", 43) + ":32", `400 {"id":"InvalidBodyError"`},
		{`2999`, `1999`, `422 {"id":"ExpiredTransferError"`},
		{`2999-`, `soon`, `400 {"id":"InvalidBodyError"`},
		{`{"debits"`, `{` + strings.Repeat(" ", 64<<10) + `"debits"`, `413 {"id":"RequestTooLargeError"`},
	} {
		a.contains(a.do("alice", "PUT "+path, strings.ReplaceAll(transfer, c[0], c[1])), c[2])
	}
	for _, c := range [][4]string{
		{"", "PUT " + path, transfer, `401 {"id":"UnauthorizedError"`},
		{"alice", "PUT /transfers/1", transfer, `400 {"id":"InvalidUriParameterError"`},
		{"alice", "GET " + path, "", `404 {"id":"NotFoundError"`},
		{"alice", "DELETE " + path, "", `405 {"id":"MethodNotAllowedError"`},
		{"alice", "GET /nothing", "", `404 {"id":"NotFoundError"`},
		{"alice", "GET /accounts", "", `403 {"id":"ForbiddenError"`},
		{"alice", "PUT /accounts/alice", `{"balance":"1000"}`, `403 {"id":"ForbiddenError"`},
		{"admin", "PUT /accounts/a--b", `{}`, `400 {"id":"InvalidUriParameterError"`},
		{"alice", "POST /messages", `{"from":"@bob","to":"@alice","data":{}}`, `400 {"id":"InvalidBodyError"`},
		{"alice", "POST /messages", `{"from":"example.red.bob","to":"@alice","type":"x"}`, `400 {"id":"InvalidBodyError"`},
		{"alice", "POST /messages", `null`, `400 {"id":"InvalidBodyError"`},
		{"alice", "POST /messages", `{"to":"@bob","data":{}}`, `422 {"id":"NoSubscriptionsError"`},
		{"", "GET /health?token=alice.9999999999.x", "", `401 {"id":"UnauthorizedError"`},
	} {
		a.contains(a.do(c[0], c[1], c[2]), c[3])
	}
	ilptest.Funds(t, a.alice, "100", "0")
	if got := a.do("bob", "GET /accounts/alice", "") + a.do("", "GET /accounts/alice", ""); strings.Contains(got, "balance") {
		t.Errorf("others see %s", got)
	}
	for guesses := 0; !strings.HasPrefix(a.do("bob:guess", "GET /health", ""), "429"); guesses++ {
		if guesses > 50 {
			t.Fatal("guessing is not limited")
		}
	}
}

func TestBothAPIsShareTransfers(t *testing.T) {
	a := serve(t)
	a.ledger.Account("eve", "0")
	alice := a.connect("alice").says(subscribe(`"eventType":"transfer.*","accounts":["@alice"]`), `"result":1`)
	admin := a.connect("admin").says(subscribe(`"eventType":"transfer.update","accounts":["@alice","@bob"]`), `"result":2`)
	a.contains(a.do("alice", "PUT "+path, transfer), `201 `, `"state":"prepared"`, `"expires_at":"2999-01-02T03:04:05.678Z"`, condition)
	a.contains(a.do("alice", "PUT "+path, "\ufeff"+transfer+"\r\n"), `200 `)
	a.contains(a.do("eve", "GET "+path, ""), `403 `)
	alice.wantFrame(`{"jsonrpc":"2.0","id":null,"method":"notify","params":{"event":"transfer.create"`)

	_, err := a.bob.Fulfill(t.Context(), id, ilp.Fulfillment{}, []byte{1, 2, 3})
	ilptest.Check(t, err)
	for _, s := range []socket{alice, admin} {
		s.wantFrame(`"event":"transfer.update"`, `"executed_at"`, `{"execution_condition_fulfillment":"`+fulfillment+`","fulfillment_data":"AQID"}`)
	}
	a.contains(a.do("bob", "PUT "+path+"/fulfillment", fulfillment+"\n"), "200 "+fulfillment)
	a.contains(a.do("eve", "GET "+path+"/fulfillment", ""), `403 `)

	// The 2016 client's text reaches a later client as the object that it expects.
	second, err := a.alice.Prepare(t.Context(), ilp.Transfer{To: a.bob.Address(), Amount: "1", Condition: ilp.Condition{1}, Memo: []byte(`{"ilp":"AQ"}`)})
	ilptest.Check(t, err)
	a.contains(a.do("bob", "PUT /transfers/"+second.ID+"/rejection", "no"), "201 no")
	a.contains(a.do("bob", "GET /transfers/"+second.ID, ""), `"rejection_message":"bm8="`)
	a.contains(a.do("alice", "GET /transfers/"+second.ID, ""), `"rejection_message":{"code":"F99"`)
	admin.wantFrame(second.ID) // and not the first again, though it follows both parties
	ilptest.Funds(t, a.bob, "10", "0")
}

func TestAPayerOf2016IsNotifiedOfARejectionInText(t *testing.T) {
	a := serve(t)
	alice := a.connect("alice").says(subscribe(`"eventType":"transfer.update","accounts":["@alice"]`), `"result":1`)
	a.do("alice", "PUT "+path, strings.Replace(transfer, `"@bob"`, `"@bob","memo":{"ilp_header":{}}`, 1))
	_, err := a.bob.Reject(t.Context(), id, ilp.Rejection{Message: "no"})
	ilptest.Check(t, err)
	alice.wantFrame(`"rejection_message":"bm8="`)
	a.contains(a.do("alice", "GET "+path, ""), `"rejection_message":{"code":"F99"`)
}

func TestWebSocketErrors(t *testing.T) {
	a := serve(t)
	s := a.connect("alice")
	for frame, code := range map[string]string{
		`{`: "-32700", `[]`: "-32600", subscribe(``): "-32602",
		`{"jsonrpc":"2.0","id":1,"method":"dance"}`:                              "-32601",
		`{"jsonrpc":"2.0","id":null,"method":"subscribe_account"}`:               "40000",
		subscribe(`"accounts":["@a b"]`):                                         "40001",
		subscribe(`"accounts":["alice"]`):                                        "40002",
		subscribe(`"accounts":["@bob"]`):                                         "40300",
		`{"jsonrpc":"2.0","id":1,"method":"subscribe_all_accounts","params":{}}`: "40300",
	} {
		s.says(frame, `"code":`+code)
	}
	s.says(subscribe(`"accounts":["@alice"]`), `"result":1`).says(subscribe(`"accounts":[]`), `"result":0`)
	a.contains(a.do("bob", "POST /messages", `{"to":"@alice","data":{}}`), "422 ")

	s.says(subscribe(`"accounts":["@alice"]`), `"result":1`)
	a.contains(a.do("alice", "PUT /accounts/alice", `{"password":"new"}`), "200 ")
	a.do("bob", "POST /messages", `{"to":"@alice","data":{}}`)
	if frame, err := s.read(); websocket.CloseStatus(err) != websocket.StatusPolicyViolation {
		t.Errorf("under the old password: %s, %v", frame, err)
	}
}

func TestEachRecipientGetsItsOwnForm(t *testing.T) {
	a := serve(t)
	old := a.connect("alice").says(subscribe(`"accounts":["@alice"]`), `"result":1`)
	modern := a.connect("alice").says(subscribe(`"accounts":["@alice"],"messageFormat":"envelope"`), `"result":1`)
	const note = `{"id":"1","to":"example.red.alice","from":"example.red.bob","type":"note","data":[7],"ttl":3}`
	a.contains(a.do("bob", "POST /messages", note), `201 {"id":"1"}`)
	modern.wantFrame(`"resource":` + note)
	old.wantFrame(`"resource":{"account":"@bob","data":{"custom":{"data":[7],`, `"id":"1","method":"note"`, `"ttl":3,"type":"note"},"from":"@bob","ledger":"`+a.url+`","to":"@alice"}`)

	stop, err := a.bob.Carrier().Listen(t.Context(), client.Delivery{}, func(_ context.Context, e envelope.Envelope) (json.RawMessage, error) {
		return e.Data, nil
	})
	ilptest.Check(t, err)
	defer stop()
	// A request to a synchronous recipient is answered in the HTTP response too.
	a.contains(a.do("alice", "POST /messages", `{"id":"2","to":"@bob","type":"quote_request","data":{"n":2}}`),
		`201 {"id":"2","to":"example.red.alice","from":"example.red.bob","type":"quote_response","data":{"n":2}}`)
	old.wantFrame(`"id":"2","method":"quote_response"`)
	for _, data := range []string{`{"id":"3","method":"quote_request","data":{"n":3}}`, `{"id":"3","custom":{"method":"quote_request","data":{"n":3}}}`} {
		a.contains(a.do("alice", "POST /messages", `{"account":"@bob","data":`+data+`}`), `201 `)
		old.wantFrame(`"custom":{"data":{"n":3}`, `"id":"3","method":"quote_response"`)
	}

	replies := make(chan envelope.Envelope, 1)
	go func() {
		reply, _ := a.bob.Carrier().Request(t.Context(), envelope.Envelope{ID: "4", To: a.alice.Address(), Type: "quote_request", Data: []byte(`{}`)})
		replies <- reply
	}()
	old.wantFrame(`"id":"4","method":"quote_request"`)
	a.do("alice", "POST /messages", `{"to":"@bob","data":{"id":"4","method":"quote_response","data":{"n":4}}}`)
	if reply := ilptest.Next(t, replies); reply.Type != "quote_response" || string(reply.Data) != `{"n":4}` {
		t.Errorf("an old client's reply arrived as %+v", reply)
	}
}

func TestBadPublicURLs(t *testing.T) {
	for _, url := range []string{"red.example", "httpx://red.example", "https://red.example/?a=1", "https://red.example/#top", "https:///path"} {
		if _, err := fivebells.Handler(nil, fivebells.Config{URL: url}); err == nil {
			t.Errorf("%s is accepted", url)
		}
	}
}
