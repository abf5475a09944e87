// Command hello is the README's program in full: two peers talk on loopback.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/missive/missive"
)

func main() {
	if err := talk(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func talk(ctx context.Context) error {
	bob, err := missive.Listen("127.0.0.1:0") // UDP and TCP
	if err != nil {
		return err
	}
	defer bob.Close()
	bob.Handle("/greet/1", func(_ context.Context, m *missive.Message) error {
		return m.Reply(fmt.Appendf(nil, "hello, %s", m.Data())) // m.Peer() says who asked
	})
	bob.Handle("/position/1", func(context.Context, *missive.Message) error {
		return nil // a game would move the player here
	})

	alice, err := missive.New(missive.Config{}) // dials only, with a fresh key
	if err != nil {
		return err
	}
	defer alice.Close()
	reply, err := alice.Request(ctx, bob.Addr(), "/greet/1", []byte("Alice"))
	if err != nil {
		return err
	}
	fmt.Println(string(reply)) // hello, Alice

	xy := []byte{3, 4}
	err = alice.Send(ctx, bob.Addr(), "/position/1", xy, missive.Latest) // a newer one replaces it
	if err != nil {
		return err
	}
	return alice.Flush(ctx)
}
