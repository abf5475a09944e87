package main

import (
	"context"
	"math/rand/v2"

	"github.com/missive/missive"
)

// play is a bot. It says hello, answers some states with a move, and returns why it had to stop.
func play(ctx context.Context, node *missive.Node, server missive.Addr, onState, onChat func([]byte)) error {
	node.Handle("/chat/1", func(_ context.Context, m *missive.Message) error {
		onChat(m.Data())
		return nil
	})
	node.Handle("/state/1", func(ctx context.Context, m *missive.Message) error {
		onState(m.Data())
		if rand.N(80) > 0 {
			return nil
		}
		goal := []byte{16 + rand.N[byte](224), 16 + rand.N[byte](224)}
		return node.Send(ctx, server, "/move/1", goal, missive.Latest, missive.NoWait)
	})
	if err := node.Send(ctx, server, "/chat/1", []byte("hello")); err != nil {
		return err
	}
	return node.StayConnected(ctx, server)
}
