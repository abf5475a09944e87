//go:build unix

package unixgram_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/missive/missive"
	"github.com/missive/missive/examples/unixgram"
	"github.com/missive/missive/route"
)

func Example() {
	dir, err := os.MkdirTemp("", "missive")
	if err != nil {
		log.Fatal(err)
	}
	start := func(name string) *missive.Node {
		n, err := missive.New(missive.Config{
			Listen:     []string{"/unix" + dir + "/" + name},
			Transports: []route.Transport{new(unixgram.Transport)},
		})
		if err != nil {
			log.Fatal(err)
		}
		return n
	}
	alice, bob := start("alice"), start("bob")
	bob.Handle("/echo/1", func(_ context.Context, m *missive.Message) error { return m.Reply(m.Data()) })

	ctx := context.Background()
	reply, err := alice.Request(ctx, bob.Addr(), "/echo/1", make([]byte, 1<<20))
	fmt.Println(len(reply), err)
	r, err := alice.Route(ctx, bob.Addr())
	fmt.Println(r, err)
	fmt.Println(r.Provides)
	fmt.Println(alice.Close(), bob.Close(), os.Remove(dir))
	// Output:
	// 1048576 <nil>
	// unixgram > noise > path > multiselect > multigram > retransmit > order > credit > pack <nil>
	// reliable, ordered, flow control, congestion control, encrypted
	// <nil> <nil> <nil>
}
