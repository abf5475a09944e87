package share_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/missive/missive"
	"github.com/missive/missive/share"
)

func Example() {
	ctx := context.Background()
	home, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(home)
	notes, inbox := filepath.Join(home, "notes.txt"), filepath.Join(home, "inbox")
	os.WriteFile(notes, []byte("hello, Alice"), 0o644)

	bob, err := missive.Listen("127.0.0.1:0")
	check(err)
	defer bob.Close()
	files, err := share.Open(ctx, []string{notes}, share.Options{})
	check(err)
	defer files.Close()
	ticket, err := files.Serve(bob, nil)
	check(err)

	alice, err := missive.New(missive.Config{})
	check(err)
	defer alice.Close()
	for range 2 {
		got, err := share.Get(ctx, alice, ticket, inbox, share.Options{})
		check(err)
		fmt.Printf("fetched %d of %d bytes\n", got.Fetched, got.Bytes)
	}
	// Output:
	// fetched 12 of 12 bytes
	// fetched 0 of 12 bytes
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
