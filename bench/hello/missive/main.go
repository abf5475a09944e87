// Missive greets itself through Missive's defaults. Its size is measured.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/missive/missive"
)

func main() {
	if err := greet(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func greet(ctx context.Context) error {
	bob, err := missive.Listen("127.0.0.1:0")
	if err != nil {
		return err
	}
	bob.Handle("/greet/1", func(_ context.Context, m *missive.Message) error {
		return m.Reply(fmt.Appendf(nil, "hello, %s", m.Data()))
	})
	alice, err := missive.New(missive.Config{})
	if err != nil {
		return err
	}
	reply, err := alice.Request(ctx, bob.Addr(), "/greet/1", []byte("Alice"))
	if err != nil {
		return err
	}
	fmt.Printf("%s\n", reply)
	return errors.Join(alice.Close(), bob.Close())
}
