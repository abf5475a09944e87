package missive_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
	"github.com/missive/missive/missivetest"
)

func muxers(alices, bobs []missive.Muxer) func(alice, bob *missive.Config) {
	return func(alice, bob *missive.Config) { alice.Muxers, bob.Muxers = alices, bobs }
}

func TestTheResponderChoosesTheMuxer(t *testing.T) {
	type list = []missive.Muxer
	for want, adjust := range map[string]func(alice, bob *missive.Config){
		"multigram": muxers(list{missive.Yamux, missive.Multigram}, nil),
		"yamux":     muxers(nil, list{missive.Mplex, missive.Yamux, missive.Multigram}),
		"mplex":     muxers(list{missive.Yamux, missive.Mplex}, list{missive.Mplex, missive.Yamux}),
	} {
		simulate(t, "tcp", clean, func(p *pair) {
			p.bob.Handle("/echo", echo)
			if took := p.ask(); took != 3*rtt {
				p.Errorf("%s: the first reply took %v", want, took)
			}
			if r, err := p.alice.Route(p.ctx, p.to); err != nil || !strings.Contains(r.String(), "> "+want+" >") {
				p.Errorf("want %s, got %v, %v", want, r, err)
			}
		}, adjust)
	}
	simulate(t, "tcp", clean, func(p *pair) {
		_, err := p.alice.Request(p.ctx, p.to, proto, nil)
		wantIs(p, err, missive.ErrNoMuxer)
		wantText(p, err, "/mplex/6.7.0")
	}, muxers(nil, list{missive.Mplex}))
}

func TestOtherMuxersKeepEveryPromise(t *testing.T) {
	for name, muxer := range map[string]missive.Muxer{"yamux": missive.Yamux, "mplex": missive.Mplex} {
		only := muxers([]missive.Muxer{muxer}, []missive.Muxer{missive.Multigram, muxer})
		t.Run(name, func(t *testing.T) {
			for _, waived := range []message.Props{0, message.Reliable, message.Ordered | message.FlowControl} {
				checkClaims(newPair(t, "tcp", nil, only), 1, waived)
			}
			for name, scenario := range streamScenarios {
				t.Run(name, func(t *testing.T) { simulate(t, "tcp", clean, scenario, only) })
			}
			simulate(t, "tcp", clean, func(p *pair) {
				s := collect(p, p.bob, proto)
				p.send(numbered(0, 0))
				_, err := p.alice.Request(p.ctx, p.to, "/nobody", nil)
				wantIs(p, err, missive.ErrUnsupported)
				time.Sleep(time.Minute)
				p.send(numbered(1, 0))
				s.wantAll(2)
				must(p, errors.Join(p.bob.Close(), p.alice.Flush(p.ctx)))
			}, only)
		})
	}
}

func TestTables(t *testing.T) {
	// cost returns how long a call for an unserved protocol takes to fail.
	cost := func(p *pair) time.Duration {
		start := time.Now()
		_, err := p.alice.Request(p.ctx, p.to, proto, nil)
		wantIs(p, err, missive.ErrUnsupported)
		return time.Since(start)
	}
	for table, want := range map[missive.Table]time.Duration{missive.IncompleteTable: rtt, missive.PrivateTable: rtt, missive.CompleteTable: 0} {
		onBoth(t, func(p *pair) {
			p.bob.Handle("/echo", echo)
			p.ask()
			if took := cost(p); took != want {
				p.Errorf("table %d: failing took %v", table, took)
			}
			p.bob.Handle(proto, echo)
			time.Sleep(rtt)
			_, err := p.alice.Request(p.ctx, p.to, proto, nil)
			must(p, err)
		}, func(_, bob *missive.Config) { bob.Table = table })
	}
}

func TestAProtocolInUseCostsOneByteOfID(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		long := "/" + strings.Repeat("x", 200)
		collect(p, p.bob, long)
		send := func() {
			must(p, p.alice.Send(p.ctx, p.to, long, numbered(0, 100), missive.Unreliable, missive.Unordered, missive.Without(message.FlowControl)))
			time.Sleep(time.Second)
		}
		send()
		sizes := make(chan int, 100)
		p.net.SetFilter(func(packet missivetest.Packet) bool { sizes <- len(packet.Data); return true })
		send()
		p.net.SetFilter(nil)
		const noise, path, id, record = 33, 7, 1, 2
		if size := <-sizes; size != noise+path+id+record+100 {
			p.Errorf("a packet of %d bytes", size)
		}
	})
}

func TestOneWayOffers(t *testing.T) {
	onBoth(t, func(p *pair) {
		got := make(chan []byte, 2)
		p.bob.HandleStream(proto, func(_ context.Context, s *missive.Stream) error {
			data, err := io.ReadAll(s)
			got <- data
			return err
		})
		for range 2 { // with the handshake, and after it
			_, err := p.alice.OpenStreams(p.ctx, p.to, []missive.Offer{
				{Protocol: proto, Payload: []byte("news"), OneWay: true}, {Protocol: "/nobody", OneWay: true},
			})
			must(p, err)
			err = p.alice.Flush(p.ctx)
			wantIs(p, err, missive.ErrUnsupported)
			if strings.Contains(err.Error(), proto) || string(<-got) != "news" {
				p.Errorf("got %v", err)
			}
		}
	}, func(_, bob *missive.Config) { bob.Table = missive.PrivateTable })
}

func TestSingleStream(t *testing.T) {
	simulate(t, "tcp", clean, func(p *pair) {
		p.bob.HandleStream(proto, echoStream)
		p.bob.HandleStream("/fail", func(context.Context, *missive.Stream) error { return errors.New("no") })
		offer := missive.Offer{Protocol: "/newer", Alternatives: []missive.Offer{{Protocol: proto, Payload: []byte("first")}}}
		start := time.Now()
		s, err := p.alice.OpenSingleStream(p.ctx, p.bob.Addr(), offer)
		must(p, err)
		got := make([]byte, 5)
		if _, err := io.ReadFull(s, got); err != nil || string(got) != "first" || s.Protocol() != proto || s.Peer() != p.bob.ID() || time.Since(start) != 3*rtt {
			p.Fatalf("%q on %s after %v: %v", got, s.Protocol(), time.Since(start), err)
		}
		data := numbered(0, 1<<20)
		go func() { _, _ = s.Write(data); _ = s.CloseWrite() }()
		got, err = io.ReadAll(s)
		if err != nil || !bytes.Equal(got, data) {
			p.Fatalf("%d bytes, %v", len(got), err)
		}
		must(p, s.Close())
		for protocol, want := range map[string]error{"/nobody": missive.ErrUnsupported, "/fail": missive.ErrReset} {
			s, err := p.alice.OpenSingleStream(p.ctx, p.to, missive.Offer{Protocol: protocol})
			must(p, err)
			_, err = io.ReadAll(s)
			wantIs(p, err, want)
			must(p, s.Close())
		}
		_, err = p.alice.OpenSingleStream(p.ctx, over("udp", p.bob.Addr()), offer)
		wantText(p, err, "no route over udp")
	})
}

// splice joins the first two connections to it. To each, that is a simultaneous
// open: it has dialled, and so has the other end.
func splice(t *testing.T) ma.Multiaddr {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		a, err1 := l.Accept()
		b, err2 := l.Accept()
		if errors.Join(err1, err2) != nil {
			return
		}
		go func() { _, _ = io.Copy(a, b); _ = a.Close() }()
		_, _ = io.Copy(b, a)
		_ = b.Close()
	}()
	addr, err := manet.FromNetAddr(l.Addr())
	must(t, err)
	return addr
}

func TestSimultaneousOpen(t *testing.T) {
	for round := range 20 { // the tie-breaks go each way
		config := missive.Config{Muxers: [][]missive.Muxer{nil, {missive.Yamux}}[round%2]}
		alice, bob, middle := newNode(t, config), newNode(t, config), splice(t)
		sinks := map[*missive.Node]*sink{alice: collect(t, alice, proto), bob: collect(t, bob, proto)}
		var all sync.WaitGroup
		for from, to := range map[*missive.Node]*missive.Node{alice: bob, bob: alice} {
			all.Go(func() {
				if err := errors.Join(from.Send(t.Context(), missive.AddrOf(to.ID(), middle), proto, numbered(0, 0)), from.Flush(t.Context())); err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
		for _, s := range sinks {
			s.wantAll(1)
		}
	}
}

func TestUnreliableMessagesUseQUICDatagrams(t *testing.T) {
	simulate(t, "quic-v1", clean, func(p *pair) {
		s := collect(p, p.bob, proto)
		p.send(numbered(0, 0), missive.Unreliable)
		time.Sleep(2 * time.Second)
		p.loseNext(500)
		p.send(numbered(99, 500), missive.Unreliable) // on a stream it would be resent
		time.Sleep(time.Second)
		p.send(numbered(1, 20000), missive.Unreliable)
		s.wantAll(2)
	})
}
