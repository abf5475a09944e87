package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

const oneWay = 20 * time.Millisecond

// A bot keeps what it has seen since the last reset.
type bot struct {
	host    *missivetest.Host
	node    *missive.Node
	stopped chan error

	mu              sync.Mutex
	states, players int
	oldest          time.Duration // state
	lines           []string
	heardAt         []time.Time
}

func (b *bot) onState(state []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.states++
	b.players = (len(state) - 8) / 4
	b.oldest = max(b.oldest, time.Since(time.Unix(0, int64(binary.BigEndian.Uint64(state)))))
}

func (b *bot) onChat(line []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lines = append(b.lines, strings.TrimRight(string(line), "."))
	b.heardAt = append(b.heardAt, time.Now())
}

func (b *bot) reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.states, b.oldest, b.lines, b.heardAt = 0, 0, nil, nil
}

func TestAStoppedPlayerHoldsUpNobody(t *testing.T) {
	const clients, lines, pause = 200, 330, 8 * time.Millisecond // more than a player's queue holds
	log.SetOutput(io.Discard)
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		network, names := missivetest.NewNetwork(missivetest.Link{Delay: oneWay}), tickets{}
		for i := range clients {
			names[fmt.Sprint("t-", i)] = fmt.Sprint("bot", i)
		}
		serverHost := network.Host()
		server := serverHost.Node(t, missive.Config{Gate: names.check})
		go host(server, names)(ctx)
		join := func(token string) *bot {
			b := &bot{host: network.Host(), stopped: make(chan error, 1)}
			b.node = b.host.Node(t, missive.Config{Token: func(peer.ID) string { return token }})
			go func() { b.stopped <- play(ctx, b.node, server.Addr(), b.onState, b.onChat) }()
			return b
		}
		var bots []*bot
		for i := range clients {
			bots = append(bots, join(fmt.Sprint("t-", i)))
		}
		if err := <-join("forged").stopped; !errors.Is(err, missive.ErrNotAdmitted) {
			t.Errorf("a forged ticket: %v", err)
		}
		time.Sleep(time.Second / 2)

		stopped, talker, others := bots[0], bots[1], bots[1:]
		network.Partition(stopped.host, serverHost)
		for _, b := range others {
			b.reset()
		}
		start, saidAt := time.Now(), map[string]time.Time{}
		var said []string
		for n := range lines {
			said = append(said, fmt.Sprintf("bot1: %d", n))
			saidAt[said[n]] = time.Now()
			if err := talker.node.Send(ctx, server.Addr(), "/chat/1", fmt.Append(nil, n, strings.Repeat(".", 990))); err != nil {
				t.Fatal(err)
			}
			time.Sleep(pause)
		}
		time.Sleep(4 * oneWay)

		var oldest, slowest time.Duration
		check := func(i int, b *bot) {
			b.mu.Lock()
			defer b.mu.Unlock() // after a Fatal too, or the bot's handlers would keep the test from ending
			left := slices.Index(b.lines, "bot0 has left")
			if left < 0 || !slices.Equal(slices.Concat(b.lines[:left], b.lines[left+1:]), said) {
				t.Fatalf("bot %d heard %d lines, of %d and a departure", i+1, len(b.lines), lines)
			}
			for j, line := range b.lines {
				if j != left {
					slowest = max(slowest, b.heardAt[j].Sub(saidAt[line]))
				}
			}
			if ticks := int(time.Since(start) / tick); b.states < ticks-1 || b.players != clients-1 {
				t.Fatalf("bot %d got %d states in %d ticks, the last with %d players", i+1, b.states, ticks, b.players)
			}
			oldest = max(oldest, b.oldest)
		}
		for i, b := range others {
			check(i, b)
		}
		t.Logf("the oldest state was %v, and the slowest line took %v", oldest, slowest)
		if oldest > oneWay+tick || slowest > 2*oneWay+tick {
			t.Error("that is more than the link and a tick")
		}

		network.Heal(stopped.host, serverHost)
		if kick, ok := errors.AsType[*missive.KickError](<-stopped.stopped); !ok || kick.Reason != "too slow" {
			t.Errorf("the stopped player was told %v", kick)
		}
	})
}
