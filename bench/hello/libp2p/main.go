// Libp2p greets itself through go-libp2p's defaults. Its size is measured.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
)

func main() {
	if err := greet(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func greet(ctx context.Context) error {
	bob, err := libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"))
	if err != nil {
		return err
	}
	bob.SetStreamHandler("/greet/1", func(s network.Stream) {
		name, readErr := io.ReadAll(s)
		_, writeErr := fmt.Fprintf(s, "hello, %s", name)
		if err := errors.Join(readErr, writeErr, s.Close()); err != nil {
			log.Print(err)
		}
	})
	alice, err := libp2p.New(libp2p.NoListenAddrs)
	if err != nil {
		return err
	}
	if err := alice.Connect(ctx, *host.InfoFromHost(bob)); err != nil {
		return err
	}
	s, err := alice.NewStream(ctx, bob.ID(), "/greet/1")
	if err != nil {
		return err
	}
	if _, err := io.WriteString(s, "Alice"); err != nil {
		return err
	}
	if err := s.CloseWrite(); err != nil {
		return err
	}
	reply, err := io.ReadAll(s)
	if err != nil {
		return err
	}
	fmt.Printf("%s\n", reply)
	return errors.Join(alice.Close(), bob.Close())
}
