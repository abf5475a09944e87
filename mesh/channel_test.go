package mesh_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/mesh"
	"github.com/missive/missive/missivetest"
)

func TestPeersRelayChannelsThatTheyDoNotKnow(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		peers := c.chain(5)
		c.join(peers[3], peers[1]) // a loop, among peers that cannot tell what is new
		for _, p := range peers[1:4] {
			c.must(p.channel.Close())
		}
		c.agree(peers...)
		a, b := peers[0], peers[4]
		c.must(errors.Join(a.channel.Gossip([]byte("g")), a.channel.Broadcast(c.Context(), []byte("b")), a.channel.Unicast(c.Context(), b.id, []byte("u"))))
		time.Sleep(time.Second)
		if !b.state.has("g") || b.count(a.id, "b") != 1 || b.count(a.id, "u") != 1 || peers[2].Stats().Drops["hop_limit"] > 0 {
			c.Fatal(b.letters(), peers[2].Stats())
		}
		c.join(c.restart(4), peers[3])
		c.converged(time.Minute, a, c.peers[4])

		_, err := peers[2].Open("test", mesh.ChannelConfig{State: peers[2].state})
		c.must(err)
		c.converged(time.Minute, a, peers[2])
	})
}

func TestRepairFindsWhatWasNeverGossiped(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		peers := c.chain(4)
		c.works(peers...)
		peers[3].state.Merge([]byte("unsaid"))
		c.converged(31*time.Second, peers...)
		time.Sleep(time.Second)
		before := peers[1].state.merges.Load()
		time.Sleep(2 * time.Minute)
		if peers[1].state.merges.Load() != before {
			c.Fatal("equal states were sent")
		}
	})
}

func TestGossipMergesWhileItWaits(t *testing.T) {
	simulate(t, missivetest.Link{Delay: time.Millisecond, BitsPerSecond: 1e6}, func(c *cluster) {
		peers := c.chain(2)
		const updates = 1000 // 10 MB, or 80 s of the link
		padding := strings.Repeat("x", 10000)
		for i := range updates {
			c.must(peers[0].channel.Gossip(fmt.Append(nil, padding, " ", i)))
			time.Sleep(100 * time.Microsecond)
		}
		c.converged(20*time.Second, peers...)
		if merges := peers[1].state.merges.Load(); merges > updates/4 || len(peers[0].Stats().Drops) > 0 {
			c.Fatalf("%d updates came as %d; %v", updates, merges, peers[0].Stats())
		}
	})
}

func TestBurstIsPacedAndKeepsItsOrder(t *testing.T) {
	simulate(t, missivetest.Link{Delay: time.Millisecond, BitsPerSecond: 1e9}, func(c *cluster) {
		peers := c.chain(2)
		var got []byte
		_, err := peers[1].Open("slow", mesh.ChannelConfig{OnBroadcast: func(_ context.Context, _ peer.ID, data []byte) error {
			time.Sleep(100 * time.Millisecond)
			peers[1].mu.Lock()
			defer peers[1].mu.Unlock()
			got = append(got, data[0])
			return nil
		}})
		c.must(err)
		slow, err := peers[0].Open("slow", mesh.ChannelConfig{})
		c.must(err)
		data, want := make([]byte, 100<<10), []byte(nil)
		for i := range 250 { // three times what a queue holds
			data[0], want = byte(i), append(want, byte(i))
			c.must(slow.Broadcast(c.Context(), data))
		}
		c.within(time.Minute, "the burst", peers[1:], func(p *member) bool {
			p.mu.Lock()
			defer p.mu.Unlock()
			return string(got) == string(want)
		})
	})
}

func TestFailingCallbacksCostNothingElse(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		peers := c.chain(3)
		c.agree(peers...)
		disconnects := peers[1].node.Events(c.Context())
		peers[0].watch(c.Context())
		fail := func(ctx context.Context, _ peer.ID, data []byte) error {
			if string(data) == "hang" {
				<-ctx.Done()
			} else if string(data) == "panic" {
				panic("in a handler")
			}
			return errors.New("failed")
		}
		_, err := peers[1].Open("bad", mesh.ChannelConfig{OnUnicast: fail, OnBroadcast: fail})
		c.must(err)
		bad, err := peers[0].Open("bad", mesh.ChannelConfig{})
		c.must(err)
		for _, text := range []string{"error", "panic", "hang"} {
			c.must(errors.Join(bad.Broadcast(c.Context(), []byte(text)), bad.Unicast(c.Context(), peers[1].id, []byte(text))))
		}
		for range 9 {
			c.must(bad.Unicast(c.Context(), peers[1].id, make([]byte, mesh.MaxMessageSize)))
		}
		c.works(peers...)
		if drops := peers[1].Stats().Drops; drops["handler_failed"] != 4 || drops["queue_full"] != 2 || len(peers[0].eventsOf(peers[1].id)) != 1 {
			c.Fatal(drops)
		}
		time.AfterFunc(time.Second, func() { peers[1].node.Close() })
		start := time.Now()
		for e := range disconnects {
			if time.Since(start) < time.Second {
				c.Fatal(e)
			}
		}
	})
}

func TestMistakesAreErrors(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		p, stranger, ctx := c.add(fixed), c.add(fixed), c.Context()
		c.wantError(p.channel.Unicast(ctx, stranger.id, nil), mesh.ErrNoRoute, stranger.id.String())
		c.wantError(p.channel.Unicast(ctx, p.id, nil), mesh.ErrNoRoute, "")
		large := make([]byte, mesh.MaxMessageSize+1)
		for _, err := range []error{p.channel.Gossip(large), p.channel.Broadcast(ctx, large), p.channel.Unicast(ctx, stranger.id, large)} {
			if _, ok := errors.AsType[*missive.TooLargeError](err); !ok {
				c.Fatal(err)
			}
		}
		c.wantError(p.channel.Gossip([]byte("refuse")), nil, "refused")
		c.wantError(p.Join(ctx), nil, "address of a member")
		c.wantError(p.Join(ctx, missive.AddrOf(stranger.id)), missive.ErrNoAddress, "")
		for name, text := range map[string]string{"test": "open already", "": "1 to 128", "a\n": "control", "\xff": "text"} {
			_, err := p.Open(name, mesh.ChannelConfig{})
			c.wantError(err, nil, text)
		}
		stateless, err := p.Open("stateless", mesh.ChannelConfig{})
		c.must(err)
		c.wantError(stateless.Gossip(nil), nil, "no State")
		c.must(stateless.Close())
		c.wantError(stateless.Broadcast(ctx, nil), missive.ErrClosed, "stateless")
		for _, config := range []mesh.Config{{MinNeighbours: -1}, {MinNeighbours: 5, MaxNeighbours: 4}, {MaxNeighbours: 257}, {RepairInterval: -1}, {Name: "\x00"}} {
			config.Name += "other"
			_, err := mesh.New(p.node, config)
			c.wantError(err, nil, "")
		}
		_, err = mesh.New(p.node, fixed)
		c.wantError(err, nil, `in a mesh named "default" already`)
	})
}

func TestEveryKindOfKey(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		for _, kind := range crypto.KeyTypes {
			key, _, err := crypto.GenerateKeyPair(kind, 2048)
			c.must(err)
			c.peers = append(c.peers, c.start(c.net.Host(), key, mesh.Config{}))
		}
		c.allJoin()
		c.works(c.peers...)
	})
}

func TestFloodedBroadcastsKeepTheirOrder(t *testing.T) {
	simulate(t, rough, func(c *cluster) {
		peers := c.crowd(6, mesh.Config{})
		c.agree(peers...)
		var want []letter
		for i := range 50 {
			want = append(want, letter{peers[0].id, fmt.Sprint(i)})
			c.must(peers[0].channel.Broadcast(c.Context(), []byte(want[i].text)))
			time.Sleep(time.Millisecond)
		}
		time.Sleep(10 * time.Second)
		c.within(0, "each once, in order", peers[1:], func(p *member) bool { return slices.Equal(p.letters(), want) })
	})
}

func TestHandlersMayCallTheMesh(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		peers := c.chain(2)
		near, far := peers[0], peers[1]
		far.Events(c.Context()) // never read
		done := make(chan error, 2)
		_, err := far.Open("calls", mesh.ChannelConfig{OnBroadcast: func(ctx context.Context, origin peer.ID, _ []byte) error {
			_, err := far.Open("another", mesh.ChannelConfig{})
			done <- errors.Join(err, far.Join(ctx, near.node.Addr()), far.channel.Gossip([]byte("g")),
				far.channel.Unicast(ctx, origin, []byte("u")), far.channel.Broadcast(ctx, []byte("b")))
			done <- far.Close()
			return nil
		}})
		c.must(err)
		calls, err := near.Open("calls", mesh.ChannelConfig{})
		c.must(err)
		start := time.Now()
		c.must(calls.Broadcast(c.Context(), nil))
		c.must(<-done)
		c.wantError(<-done, context.DeadlineExceeded, "still running")
		if time.Since(start) > 3*time.Second {
			c.Fatalf("closing took %v", time.Since(start))
		}
		if !near.state.has("g") || len(near.letters()) != 2 || near.Stats().Members != 1 {
			c.Fatal(near.letters(), near.Stats())
		}
	})
}
