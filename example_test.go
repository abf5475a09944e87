package missive_test

import (
	"context"
	"fmt"
	"io"
	"log"

	"github.com/missive/missive"
)

func Example() {
	bob, err := missive.Listen("127.0.0.1:0") // UDP and TCP
	if err != nil {
		log.Fatal(err)
	}
	bob.Handle("/greet/1", func(_ context.Context, m *missive.Message) error {
		return m.Reply(fmt.Appendf(nil, "hello, %s", m.Data())) // m.Peer() says who asked
	})

	alice, err := missive.New(missive.Config{}) // dials only, with a fresh key
	if err != nil {
		log.Fatal(err)
	}
	reply, err := alice.Request(context.Background(), bob.Addr(), "/greet/1", []byte("Alice"))
	fmt.Println(string(reply), err)
	fmt.Println(alice.Close(), bob.Close())
	// Output:
	// hello, Alice <nil>
	// <nil> <nil>
}

func start(config missive.Config) *missive.Node {
	n, err := missive.New(config)
	if err != nil {
		log.Fatal(err)
	}
	return n
}

// answer serves a stream with one line.
func answer(text string) func(context.Context, *missive.Stream) error {
	return func(_ context.Context, s *missive.Stream) error {
		_, err := io.WriteString(s, text)
		return err
	}
}

// Three streams leave with the handshake. The listener picks mplex, and answers two.
func ExampleNode_OpenStreams() {
	alice := start(missive.Config{Muxers: []missive.Muxer{missive.Yamux, missive.Mplex}})
	bob := start(missive.Config{Listen: []string{"/ip4/127.0.0.1/tcp/0"}, Muxers: []missive.Muxer{missive.Mplex}})
	bob.HandleStream("/whoami/1", answer("bob"))
	bob.HandleStream("/dht/1", answer("closer peers"))
	pushed := make(chan []byte)
	bob.HandleStream("/push/1", func(_ context.Context, s *missive.Stream) error {
		news, err := io.ReadAll(s)
		pushed <- news
		return err
	})

	ctx := context.Background()
	streams, err := alice.OpenStreams(ctx, bob.Addr(), []missive.Offer{
		{Protocol: "/whoami/1"},
		{Protocol: "/dht/2", Payload: []byte("find"), Alternatives: []missive.Offer{{Protocol: "/dht/1", Payload: []byte("FIND")}}},
		{Protocol: "/push/1", Payload: []byte("alice has moved"), OneWay: true},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, s := range streams[:2] {
		data, err := io.ReadAll(s)
		fmt.Println(s.Protocol(), string(data), err)
	}
	fmt.Println(string(<-pushed))
	fmt.Println(alice.Route(ctx, bob.Addr()))
	fmt.Println(alice.Close(), bob.Close())
	// Output:
	// /whoami/1 bob <nil>
	// /dht/1 closer peers <nil>
	// alice has moved
	// tcp > multistream > noise > multiselect > mplex > frame > receipt > credit > pack <nil>
	// <nil> <nil>
}

// In and out: one request, on a connection with no muxer.
func ExampleNode_OpenSingleStream() {
	alice, bob := start(missive.Config{}), start(missive.Config{Listen: []string{"127.0.0.1:0"}})
	bob.HandleStream("/fetch/1", answer("the value"))

	s, err := alice.OpenSingleStream(context.Background(), bob.Addr(), missive.Offer{Protocol: "/fetch/1", Payload: []byte("a key")})
	if err != nil {
		log.Fatal(err)
	}
	data, err := io.ReadAll(s)
	fmt.Println(string(data), err)
	fmt.Println(s.Close(), alice.Close(), bob.Close())
	// Output:
	// the value <nil>
	// <nil> <nil> <nil>
}
