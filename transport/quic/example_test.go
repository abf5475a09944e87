package quic_test

import (
	"context"
	"fmt"
	"log"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/missive/missive"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/quic"
)

// Every node has this transport. One of your own, with other limits, takes its place.
func Example() {
	key, _, err := crypto.GenerateEd25519Key(nil)
	if err != nil {
		log.Fatal(err)
	}
	bob, err := missive.New(missive.Config{
		Key:        key,
		Listen:     []string{"/ip4/127.0.0.1/udp/0/quic-v1"},
		Transports: []route.Transport{quic.New(quic.Config{Key: key, Streams: 64})},
	})
	if err != nil {
		log.Fatal(err)
	}
	alice, err := missive.New(missive.Config{})
	if err != nil {
		log.Fatal(err)
	}

	fmt.Println(alice.Route(context.Background(), bob.Addr()))
	fmt.Println(alice.Close(), bob.Close())
	// Output:
	// quic > multiselect > streams > frame > receipt > credit > pack <nil>
	// <nil> <nil>
}
