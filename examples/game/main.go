// Command game is an authoritative 60 Hz server, and a few bots that play on it for a second.
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
)

const tick = time.Second / 60

// tickets holds the name that each token gives. A lobby would hand them out.
type tickets map[string]string

func (t tickets) check(v missive.Visitor) error {
	if t[v.Token] == "" {
		return errors.New("no such ticket")
	}
	return nil
}

type player struct {
	name string
	x, y byte
}

// host sets up the game, and returns its loop, which runs until ctx ends.
func host(node *missive.Node, names tickets) (loop func(context.Context)) {
	say := func(line string) {
		for id, err := range node.SendAll(node.Peers(), "/chat/1", []byte(line)) {
			if errors.Is(err, missive.ErrWouldBlock) {
				err = errors.Join(err, node.Kick(id, "too slow"))
			}
			log.Printf("%s missed a line: %v", id, err)
		}
	}
	players := missive.NewRoster(node,
		func(v missive.Visitor) player { return player{name: names[v.Token]} },
		func(_ peer.ID, p player) { say(p.name + " has left") })
	node.Handle("/chat/1", func(_ context.Context, m *missive.Message) error {
		if p, ok := players.Get(m.Peer()); ok {
			say(fmt.Sprintf("%s: %.1000q", p.name, m.Data()))
		}
		return nil
	})
	node.Handle("/move/1", func(_ context.Context, m *missive.Message) error {
		if len(m.Data()) != 2 {
			return node.Kick(m.Peer(), "a move is two bytes")
		}
		players.Update(m.Peer(), func(p *player) { p.x, p.y = p.x+m.Data()[0]%2, p.y+m.Data()[1]%2 }) // a step at most
		return nil
	})
	return func(ctx context.Context) {
		for ticks := time.Tick(tick); ctx.Err() == nil; {
			state := binary.BigEndian.AppendUint64(nil, uint64((<-ticks).UnixNano()))
			for _, p := range players.All() {
				state = append(state, p.x, p.y)
			}
			node.SendAll(node.Peers(), "/state/1", state, missive.Latest) // who misses one gets the next
		}
	}
}

// play is a bot. It says hello, answers some states with a move, and returns why it had to stop.
func play(ctx context.Context, node *missive.Node, server missive.Addr, onState, onChat func([]byte)) error {
	node.Handle("/chat/1", func(_ context.Context, m *missive.Message) error {
		onChat(m.Data())
		return nil
	})
	node.Handle("/state/1", func(ctx context.Context, m *missive.Message) error {
		onState(m.Data())
		if rand.N(10) > 0 {
			return nil
		}
		return node.Send(ctx, server, "/move/1", []byte{rand.N[byte](2), rand.N[byte](2)}, missive.Latest, missive.NoWait)
	})
	if err := node.Send(ctx, server, "/chat/1", []byte("hello")); err != nil {
		return err
	}
	return node.StayConnected(ctx, server)
}

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	names := tickets{"t-1": "Ada", "t-2": "Bo", "t-3": "Cy"}
	server := start(missive.Config{Listen: []string{"127.0.0.1:0"}, Gate: names.check})
	defer server.Close()
	go host(server, names)(ctx)
	var all sync.WaitGroup
	for _, token := range []string{"t-1", "t-2", "t-3", "forged"} {
		bot := start(missive.Config{Token: func(peer.ID) string { return token }})
		defer bot.Close()
		hear := func(line []byte) { fmt.Printf("%s hears %s\n", names[token], line) }
		all.Go(func() { fmt.Println(token, "stops:", play(ctx, bot, server.Addr(), func([]byte) {}, hear)) })
	}
	all.Wait()
}

func start(config missive.Config) *missive.Node {
	node, err := missive.New(config)
	if err != nil {
		log.Fatal(err)
	}
	return node
}
