package ledger_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/missive/missive"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/ilp/ledger"
)

func Example() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "ledger"))
	defer os.RemoveAll(dir)
	l := must(ledger.Open(ctx, ledger.Config{
		Database: filepath.Join(dir, "red.db"), Prefix: "example.red.", Currency: "USD", Scale: 2, AdminPassword: "hunter2",
	}))
	server := must(missive.New(missive.Config{Listen: []string{"127.0.0.1:0"}, Key: l.Key()}))
	defer server.Close()
	defer l.Close()
	l.Serve(server)

	node := must(missive.New(missive.Config{}))
	defer node.Close()
	admin := must(client.Dial(ctx, node, server.Addr(), "admin", "hunter2"))
	account := must(admin.PutAccount(ctx, ilp.AccountChange{Name: "alice", Password: "tea for two", Balance: "99.50"}))
	fmt.Println(account.Name, account.Balance, admin.Info().Currency)
	// Output: alice 99.5 USD
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
