package missive_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
	"github.com/missive/missive/missivetest"
)

func TestReplaySafeMessagesKeepTheirOrder(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		s := &sink{t: p}
		p.bob.Handle(proto, func(ctx context.Context, m *missive.Message) error {
			time.Sleep(100 * time.Millisecond)
			return s.handle(ctx, m)
		}, missive.ReplaySafe)
		for n := range 50 {
			p.send(numbered(n, 0), missive.ReplaySafe)
			if n%10 == 9 {
				must(p, p.alice.Disconnect(p.bob.ID()))
			}
		}
		s.wantAll(50)
	})
}

func TestOptionsThatLookAlikeDoNotAbortEachOther(t *testing.T) {
	onBoth(t, func(p *pair) {
		s := collect(p, p.bob, proto)
		for n := range 200 {
			p.send(numbered(n, 0), []missive.Option{missive.Prefer(teleported), missive.Require(message.Acknowledged)}[n%2])
			time.Sleep(time.Millisecond)
		}
		p.flush()
		eventually(p, func() bool { return len(s.numbers()) == 200 })
	})
}

func TestSendReportsWhatARestartLost(t *testing.T) {
	var config missive.Config
	simulate(t, "udp", clean, func(p *pair) {
		collect(p, p.bob, proto)
		p.send(numbered(0, 0))
		p.flush()
		p.bobHost.Kill()
		p.send(numbered(1, 0))
		config.Network = p.net.Host() // elsewhere, so nothing resets the old connection
		reborn := newNode(p, config)
		collect(p, reborn, proto)
		must(p, reborn.Connect(p.ctx, over("udp", p.alice.Addr())))
		time.Sleep(rtt)
		wantIs(p, p.alice.Send(p.ctx, p.to, proto, numbered(2, 0)), missive.ErrPeerClosed) // it must not pass the hole
		p.send(numbered(2, 0))
	}, func(alice, bob *missive.Config) {
		alice.Listen = bob.Listen
		bob.Key, _, _ = crypto.GenerateEd25519Key(nil)
		config = *bob
	})
}

func TestConcurrentSendersWhileBothDial(t *testing.T) {
	for round := range 60 {
		link := clean
		link.Seed, link.Jitter, link.Loss = uint64(round), rtt, 0.1
		simulate(t, "udp", link, func(p *pair) {
			must(p, errors.Join(p.alice.Connect(p.ctx, p.to), p.alice.Disconnect(p.bob.ID()))) // for the static keys
			time.Sleep(time.Minute)
			var all sync.WaitGroup
			var sinks []*sink
			for from, to := range map[*missive.Node]*missive.Node{p.alice: p.bob, p.bob: p.alice} {
				sinks = append(sinks, collect(p, to, proto))
				for sender := range 2 {
					all.Go(func() {
						var err error
						for n := 0; n < 20 && err == nil; n++ {
							err = from.Send(p.ctx, over("udp", to.Addr()), proto, numbered(2*n+sender, 0), missive.ReplaySafe)
							time.Sleep(rtt / 4)
						}
						err = errors.Join(err, from.Flush(p.ctx))
						if err != nil {
							p.Errorf("round %d: %v", round, err)
						}
					})
				}
			}
			all.Wait()
			time.Sleep(time.Minute)
			for _, s := range sinks {
				if got := s.numbers(); !slices.Equal(slices.Sorted(slices.Values(got)), upTo(40)) {
					p.Errorf("round %d: got %v", round, got)
				}
			}
		}, func(alice, bob *missive.Config) { alice.Listen = bob.Listen })
	}
}

// One of the two connections gives way, perhaps before the peer has heard of its channel. They are
// WebSockets, because TCP would make one connection of the two.
func TestUnreliableMessagesKeepTheirOrderWhileBothDial(t *testing.T) {
	for round := range 60 {
		link := missivetest.Link{Delay: rtt / 2, Jitter: rtt / 2, Loss: 0.1, Seed: uint64(round)}
		simulate(t, "ws", link, func(p *pair) {
			var all sync.WaitGroup
			var sinks []*sink
			for _, ends := range [][2]*missive.Node{{p.alice, p.bob}, {p.bob, p.alice}} {
				from, to := ends[0], ends[1]
				sinks = append(sinks, collect(p, to, proto))
				all.Go(func() {
					keepsItOpen, err := from.OpenChannel(p.ctx, to.Addr(), proto)
					if err != nil {
						p.Errorf("round %d: %v", round, err)
						return
					}
					defer keepsItOpen.Close()
					for n := range 60 {
						if err := from.Send(p.ctx, to.Addr(), proto, numbered(n, 0), missive.Unreliable); err != nil {
							p.Errorf("round %d: %v", round, err)
						}
						time.Sleep(rtt / 4)
					}
				})
			}
			all.Wait()
			time.Sleep(time.Minute)
			for _, s := range sinks {
				if got := s.numbers(); len(got) == 0 || !slices.IsSorted(got) {
					p.Errorf("round %d: got %v", round, got)
				}
			}
		}, func(alice, bob *missive.Config) { alice.Listen = bob.Listen })
	}
}

func TestFlushDoesNotSucceedOnAnUnconfirmedHandshake(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		s := collect(p, p.bob, proto)
		must(p, errors.Join(p.alice.Connect(p.ctx, p.to), p.alice.Disconnect(p.bob.ID())))
		time.Sleep(time.Second)
		p.net.SetFilter(func(packet missivetest.Packet) bool { return packet.Data[0] == 2 || packet.To != p.bobSocket() }) // only the hello
		p.send(numbered(0, 0), missive.ReplaySafe)
		err := p.alice.Flush(p.ctx)
		time.Sleep(time.Minute)
		if err == nil && len(s.numbers()) == 0 {
			p.Error("lost in silence")
		}
	})
}
