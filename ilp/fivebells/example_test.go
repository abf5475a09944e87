package fivebells_test

import (
	"context"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/missive/missive/ilp/fivebells"
	"github.com/missive/missive/ilp/ledger"
)

func ExampleHandler() {
	dir := must(os.MkdirTemp("", "ledger"))
	defer os.RemoveAll(dir)
	l := must(ledger.Open(context.Background(), ledger.Config{
		Database: filepath.Join(dir, "red.db"), Prefix: "example.red.", Currency: "USD", Scale: 2, AdminPassword: "hunter2",
	}))
	defer l.Close()
	server := httptest.NewTLSServer(must(fivebells.Handler(l, fivebells.Config{URL: "https://red.example"})))
	defer server.Close()

	response, err := server.Client().Get(server.URL + "/accounts/admin")
	if err != nil {
		panic(err)
	}
	defer response.Body.Close()
	fmt.Printf("%s\n", must(io.ReadAll(response.Body)))
	// Output: {"id":"https://red.example/accounts/admin","name":"admin","ledger":"https://red.example"}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
