package missive_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/missive/missive"
)

// onLoopback returns a client, and a server that config describes.
func onLoopback(config missive.Config) (client, server *missive.Node, closeBoth func()) {
	config.Listen = []string{"127.0.0.1:0"}
	client, server = start(missive.Config{}), start(config)
	return client, server, func() {
		client.Close()
		server.Close()
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func printData(_ context.Context, m *missive.Message) error {
	fmt.Printf("%s\n", m.Data())
	return nil
}

func ExampleLoadOrCreateKey() {
	dir, err := os.MkdirTemp("", "")
	check(err)
	defer os.RemoveAll(dir)
	first, err := missive.LoadOrCreateKey(filepath.Join(dir, "server.key"))
	check(err)
	again, err := missive.LoadOrCreateKey(filepath.Join(dir, "server.key"))
	fmt.Println(again.Equals(first), err)
	// Output: true <nil>
}

func ExampleParseAddr() {
	addr, err := missive.ParseAddr("/ip4/192.0.2.1/udp/4001/noise/p2p/12D3KooWD3eckifWpRn9wQpMG9R9hX3sD158z7EqHWmweQAJU5SA")
	check(err)
	fmt.Println(addr.ID(), addr.Multiaddrs())
	// Output: 12D3KooWD3eckifWpRn9wQpMG9R9hX3sD158z7EqHWmweQAJU5SA [/ip4/192.0.2.1/udp/4001/noise]
}

func ExampleNode_Send() {
	client, server, closeBoth := onLoopback(missive.Config{})
	defer closeBoth()
	ctx := context.Background()

	server.Handle("/log/1", func(_ context.Context, m *missive.Message) error {
		fmt.Printf("%s\n", m.Data())
		return nil
	})
	for _, line := range []string{"first", "second"} {
		check(client.Send(ctx, server.Addr(), "/log/1", []byte(line)))
	}
	check(client.Flush(ctx))
	// Output:
	// first
	// second
}

// A server answers later, or unasked, over the connection that the client made.
func ExampleAddrOf() {
	client, server, closeBoth := onLoopback(missive.Config{})
	defer closeBoth()
	client.Handle("/news/1", printData)

	server.Handle("/subscribe/1", func(ctx context.Context, m *missive.Message) error {
		return server.Send(ctx, missive.AddrOf(m.Peer()), "/news/1", []byte("welcome"))
	})

	_, err := client.Request(context.Background(), server.Addr(), "/subscribe/1", nil)
	check(errors.Join(err, server.Flush(context.Background())))
	// Output: welcome
}

func ExampleNode_Request() {
	client, server, closeBoth := onLoopback(missive.Config{})
	defer closeBoth()

	const NotFound missive.Code = 404
	server.Handle("/room/1", func(ctx context.Context, m *missive.Message) error {
		_, limited := ctx.Deadline() // the caller's
		fmt.Println("limited:", limited)
		return fmt.Errorf("room %q: %w", m.Data(), NotFound)
	})

	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	_, err := client.Request(ctx, server.Addr(), "/room/1", []byte("attic"))
	switch {
	case errors.Is(err, NotFound):
		fmt.Println("no such room")
	case errors.Is(err, missive.ErrNotRun):
		fmt.Println("safe to repeat")
	}
	// Output:
	// limited: true
	// no such room
}

func ExampleNode_OpenChannel() {
	client, server, closeBoth := onLoopback(missive.Config{})
	defer closeBoth()
	ctx := context.Background()
	server.Handle("/rows/1", printData)

	rows, err := client.OpenChannel(ctx, server.Addr(), "/rows/1")
	check(err)
	defer rows.Close()
	for i := range 2 {
		check(rows.Send(ctx, fmt.Append(nil, "row ", i)))
	}
	check(rows.Flush(ctx))
	// Output:
	// row 0
	// row 1
}

func ExampleNode_OpenStream() {
	client, server, closeBoth := onLoopback(missive.Config{})
	defer closeBoth()
	ctx := context.Background()

	server.HandleStream("/echo/1", func(_ context.Context, s *missive.Stream) error {
		_, err := io.Copy(s, s)
		return err
	})
	s, err := client.OpenStream(ctx, server.Addr(), "/echo/1")
	check(err)
	defer s.Close()
	fmt.Fprint(s, "there and back")
	check(s.CloseWrite())
	_, err = io.Copy(os.Stdout, s)
	check(err)
	// Output: there and back
}

func ExampleNode_Flush() {
	client, server, closeBoth := onLoopback(missive.Config{})
	defer closeBoth()
	ctx := context.Background()

	check(client.Send(ctx, server.Addr(), "/nobody/1", []byte("anyone?")))
	err := client.Flush(ctx)
	if doubt, ok := errors.AsType[*missive.DeliveryError](err); ok {
		fmt.Println(doubt.Protocol, errors.Is(err, missive.ErrUnsupported))
	}
	// Output: /nobody/1 true
}

// Whatever the handler skips, it ends with the newest.
func Example_latest() {
	client, server, closeBoth := onLoopback(missive.Config{})
	defer closeBoth()
	ctx := context.Background()
	arrived := make(chan byte, 100)
	server.Handle("/position/1", func(_ context.Context, m *missive.Message) error {
		arrived <- m.Data()[0]
		return nil
	})

	for x := range byte(100) {
		check(client.Send(ctx, server.Addr(), "/position/1", []byte{x}, missive.Latest))
	}

	for x := range arrived {
		if x == 99 {
			fmt.Println(x)
			break
		}
	}
	// Output: 99
}

func Example_noWait() {
	client, server, closeBoth := onLoopback(missive.Config{})
	defer closeBoth()
	ctx := context.Background()

	err := client.Send(ctx, server.Addr(), "/metrics/1", []byte("load 0.3"), missive.NoWait)
	if errors.Is(err, missive.ErrWouldBlock) {
		fmt.Println("skipped; the dial goes on")
	}
	// Output: skipped; the dial goes on
}
