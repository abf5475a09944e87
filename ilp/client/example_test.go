package client_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/ledger"
)

// Alice holds money for Bob, who releases it with his secret.
func Example() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "ledger"))
	defer os.RemoveAll(dir)
	server, node := must(missive.Listen("127.0.0.1:0")), must(missive.New(missive.Config{}))
	defer server.Close()
	defer node.Close()
	l := must(ledger.Open(ctx, ledger.Config{Database: filepath.Join(dir, "db"), Prefix: "example.red.", Currency: "USD", Scale: 2, AdminPassword: "root"}))
	defer l.Close()
	l.Serve(server)
	admin := must(client.Dial(ctx, node, server.Addr(), "admin", "root"))
	must(admin.PutAccount(ctx, ilp.AccountChange{Name: "alice", Password: "a", Balance: "100"}))
	must(admin.PutAccount(ctx, ilp.AccountChange{Name: "bob", Password: "b"}))

	alice := must(client.Dial(ctx, node, server.Addr(), "alice", "a"))
	bob := must(client.Dial(ctx, node, server.Addr(), "bob", "b"))
	secret, events := ilp.NewFulfillment(), must(bob.Subscribe(ctx))
	must(alice.Prepare(ctx, ilp.Transfer{
		To: bob.Address(), Amount: "10.50", Condition: secret.Condition(), ExpiresAt: time.Now().Add(time.Minute),
	}))
	for event := range events {
		if t := event.Transfer; t.State == ilp.Prepared {
			fmt.Println(t.Amount, "from", t.From, "is", must(bob.Fulfill(ctx, t.ID, secret, nil)).State)
			break
		}
	}
	page := must(alice.Transfers(ctx, ilp.TransferQuery{State: ilp.Executed, Limit: 10}))
	fmt.Println("alice has paid", page.Transfers[0].To)
	// Output:
	// 10.5 from example.red.alice is executed
	// alice has paid example.red.bob
}

func ExampleDirect() {
	ctx := context.Background()
	a, b := must(missive.Listen("127.0.0.1:0")), must(missive.Listen("127.0.0.1:0"))
	defer a.Close()
	defer b.Close()
	peers := map[ilp.Address]missive.Addr{"example.alice": a.Addr(), "example.bob": b.Addr()}
	alice, bob := client.Direct(a, "example.alice", peers), client.Direct(b, "example.bob", peers)

	stop := must(bob.Listen(ctx, client.Delivery{}, func(_ context.Context, e envelope.Envelope) (json.RawMessage, error) {
		return json.Marshal("hello, " + e.From)
	}))
	defer stop()
	reply := must(alice.Request(ctx, envelope.Envelope{To: "example.bob", Type: "greeting_request"}))
	fmt.Println(reply.Type, string(reply.Data))
	// Output: greeting_response "hello, example.alice"
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
