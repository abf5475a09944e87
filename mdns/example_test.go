package mdns_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/mdns"
)

func Example() {
	bob, err := missive.Listen(":0")
	if err != nil {
		log.Fatal(err)
	}
	defer bob.Close()
	stop, err := mdns.Announce(bob)
	if err != nil {
		log.Print(err)
		return
	}
	defer stop()

	alice, err := missive.New(missive.Config{FindPeer: mdns.Find})
	if err != nil {
		log.Print(err)
		return
	}
	defer alice.Close()
	fmt.Println(alice.Ping(context.Background(), missive.AddrOf(bob.ID())))
}

func ExampleBrowse() {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	for addr, err := range mdns.Browse(ctx) {
		fmt.Println(addr, err)
	}
}
