package missivetest_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

// Two nodes talk across a bad link. In a test, [missivetest.Pair] sets this up
// in one call, and [testing/synctest] makes the waiting free.
func Example() {
	network := missivetest.NewNetwork(missivetest.Link{Delay: 5 * time.Millisecond, Loss: 0.1, Seed: 7})

	bob, err := missive.New(missive.Config{Listen: []string{":4001"}, Network: network.Host()})
	if err != nil {
		log.Panic(err)
	}
	defer bob.Close()
	bob.Handle("/greet/1", func(_ context.Context, m *missive.Message) error {
		return m.Reply(fmt.Appendf(nil, "hello, %s", m.Data()))
	})

	alice, err := missive.New(missive.Config{Network: network.Host()})
	if err != nil {
		log.Panic(err)
	}
	defer alice.Close()
	reply, err := alice.Request(context.Background(), bob.Addr(), "/greet/1", []byte("Alice"))
	fmt.Println(string(reply), err)
	// Output: hello, Alice <nil>
}
