package typed_test

import (
	"context"
	"fmt"
	"log"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/typed"
)

type (
	Deposit struct {
		Account string
		Cents   int
	}
	Enquiry struct{ Account string }
	Balance struct{ Cents int }
)

// A bank is the protocol, as both ends know it.
type bank struct {
	deposit *typed.Message[Deposit]
	balance *typed.Request[Enquiry, Balance]
}

func newBank(node *missive.Node) bank {
	p, err := typed.New(node, "/bank/1", typed.Config{Codec: typed.Gob})
	if err != nil {
		log.Panic(err)
	}
	return bank{typed.Register[Deposit](p, "deposit"), typed.RegisterRequest[Enquiry, Balance](p, "balance")}
}

func Example() {
	ctx := context.Background()
	bob, err := missive.Listen("127.0.0.1:0")
	if err != nil {
		log.Panic(err)
	}
	defer bob.Close()
	server, accounts := newBank(bob), map[string]int{}
	server.deposit.Handle(func(_ context.Context, _ peer.ID, d *Deposit) error {
		accounts[d.Account] += d.Cents
		return nil
	})
	server.balance.Handle(func(_ context.Context, _ peer.ID, e *Enquiry) (*Balance, error) {
		return &Balance{accounts[e.Account]}, nil
	})

	alice, err := missive.New(missive.Config{})
	if err != nil {
		log.Panic(err)
	}
	defer alice.Close()
	client := newBank(alice)
	if err := client.deposit.Send(ctx, bob.Addr(), &Deposit{"alice", 250}); err != nil {
		log.Panic(err)
	}
	balance, err := client.balance.Request(ctx, bob.Addr(), &Enquiry{"alice"})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(balance.Cents)
	// Output: 250
}
