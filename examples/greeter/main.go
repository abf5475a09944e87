// Command greeter is the guide's first program. With no argument it serves, and prints its
// address. With that address it calls.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/missive/missive"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	var err error
	if len(os.Args) > 1 {
		err = call(ctx, os.Args[1], os.Stdout)
	} else {
		err = serve(ctx, os.Stdout)
	}
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context, out io.Writer) error {
	key, err := missive.LoadOrCreateKey("greeter.key")
	if err != nil {
		return err
	}
	node, err := missive.New(missive.Config{Key: key, Listen: []string{"127.0.0.1:0"}})
	if err != nil {
		return err
	}
	node.Handle("/greet/1", func(_ context.Context, m *missive.Message) error {
		return m.Reply(fmt.Appendf(nil, "hello, %s", m.Data()))
	})
	fmt.Fprintln(out, node.Addr())
	<-ctx.Done()
	return node.Close()
}

func call(ctx context.Context, address string, out io.Writer) error {
	server, err := missive.ParseAddr(address)
	if err != nil {
		return err
	}
	node, err := missive.New(missive.Config{})
	if err != nil {
		return err
	}
	defer node.Close()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	reply, err := node.Request(ctx, server, "/greet/1", []byte("Alice"))
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%q\n", reply)
	return nil
}
