package main

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
)

const (
	tick  = time.Second / 60
	speed = 1.5 // a tick, on a field of 256 by 256
)

// tickets holds the name that each token gives. A lobby would hand them out.
type tickets map[string]string

// name returns what a visitor is called, or "" if its ticket is forged. One with none is a guest.
func (t tickets) name(v missive.Visitor) string {
	if v.Token != "" {
		return t[v.Token]
	}
	animals := []string{"Otter", "Lynx", "Heron", "Gecko", "Marten", "Puffin", "Ibex", "Wren"}
	end := v.Peer[len(v.Peer)-2:]
	return fmt.Sprint(animals[int(end[0])%len(animals)], " ", end[1]%100)
}

func (t tickets) check(v missive.Visitor) error {
	if t.name(v) == "" {
		return errors.New("no such ticket")
	}
	return nil
}

type point struct{ x, y float64 }

type player struct {
	number   uint16 // stands for it in a state
	name     string
	at, goal point
}

func (p *player) step() {
	dx, dy := p.goal.x-p.at.x, p.goal.y-p.at.y
	share := min(1, speed/math.Hypot(dx, dy))
	p.at = point{p.at.x + share*dx, p.at.y + share*dy}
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
	var joined atomic.Uint32
	players := missive.NewRoster(node,
		func(v missive.Visitor) player {
			start := point{64 + 128*rand.Float64(), 64 + 128*rand.Float64()}
			return player{number: uint16(joined.Add(1)), name: names.name(v), at: start, goal: start}
		},
		func(_ peer.ID, p player) { say(p.name + " has left") })
	node.Handle("/chat/1", func(_ context.Context, m *missive.Message) error {
		if p, ok := players.Get(m.Peer()); ok {
			say(fmt.Sprintf("%s: %.1000s", p.name, m.Data()))
		}
		return nil
	})
	node.Handle("/move/1", func(_ context.Context, m *missive.Message) error {
		if len(m.Data()) != 2 {
			return node.Kick(m.Peer(), "a move is two bytes")
		}
		players.Update(m.Peer(), func(p *player) { p.goal = point{float64(m.Data()[0]), float64(m.Data()[1])} })
		return nil
	})
	node.Handle("/names/1", func(_ context.Context, m *missive.Message) error {
		return replyWithNames(m, players)
	})
	return func(ctx context.Context) {
		for ticks := time.Tick(tick); ctx.Err() == nil; {
			// A state is the time, and then each player's number, x and y.
			state := binary.BigEndian.AppendUint64(nil, uint64((<-ticks).UnixNano()))
			for id, p := range players.All() {
				state = append(binary.BigEndian.AppendUint16(state, p.number), byte(p.at.x+0.5), byte(p.at.y+0.5))
				players.Update(id, (*player).step)
			}
			node.SendAll(node.Peers(), "/state/1", state, missive.Latest) // who misses one gets the next
		}
	}
}

// replyWithNames tells a player its own number, and the name that goes with each.
func replyWithNames(m *missive.Message, players *missive.Roster[player]) error {
	you, _ := players.Get(m.Peer())
	names := map[uint16]string{}
	for _, p := range players.All() {
		names[p.number] = p.name
	}
	reply, err := json.Marshal(struct {
		You   uint16            `json:"you"`
		Names map[uint16]string `json:"names"`
	}{you.number, names})
	if err != nil {
		return err
	}
	return m.Reply(reply)
}
