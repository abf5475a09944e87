package libp2phost_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"

	"github.com/missive/missive"
	"github.com/missive/missive/libp2phost"
	"github.com/missive/missive/missivetest"
)

func TestProtocolIsChosen(t *testing.T) {
	inEveryPairing(t, func(t *testing.T, ctx context.Context, a, b host.Host) {
		b.SetStreamHandler("/echo/1", echo)
		b.SetStreamHandlerMatch("/any", func(id protocol.ID) bool { return strings.HasPrefix(string(id), "/any/") }, echo)
		must(t, a.Connect(ctx, infoOf(b)))
		var unknown []protocol.ID
		for i := range 10 {
			unknown = append(unknown, protocol.ID(fmt.Sprint("/unknown/", i)))
		}
		for _, offered := range [][]protocol.ID{{"/echo/1"}, {"/echo/2", "/echo/1"}, {"/any/7"}, append(unknown, "/any/8")} {
			if chosen, err := converse(ctx, a, b.ID(), offered...); err != nil || chosen != offered[len(offered)-1] {
				t.Errorf("of %v, %q was chosen: %v", offered, chosen, err)
			}
		}
		b.RemoveStreamHandler("/any")
		if _, err := converse(ctx, a, b.ID(), "/any/9"); !errors.Is(err, multistream.ErrNotSupported[protocol.ID]{}) {
			t.Errorf("a protocol that was removed: %v", err)
		}
	})
}

func TestStreamOutlivesItsHandler(t *testing.T) {
	inEveryPairing(t, func(t *testing.T, ctx context.Context, a, b host.Host) {
		streams := make(chan network.Stream, 1)
		b.SetStreamHandler("/kept", func(s network.Stream) { streams <- s })
		must(t, a.Connect(ctx, infoOf(b)))
		out, err := a.NewStream(ctx, b.ID(), "/kept")
		must(t, err)
		out.Write([]byte{1})
		in := <-streams
		time.Sleep(10 * time.Millisecond)
		if c := in.Conn(); c.RemotePeer() != a.ID() || in.Protocol() != "/kept" || in.Stat().Direction != network.DirInbound ||
			c.Stat().Direction != network.DirInbound || !slices.ContainsFunc(c.GetStreams(), func(s network.Stream) bool { return s.ID() == in.ID() }) ||
			c.ConnState().Security == "" {
			t.Errorf("stream %+v on connection %+v, %+v", in.Stat(), c.Stat(), c.ConnState())
		}
		must(t, in.CloseRead())
		if _, err := in.Read(make([]byte, 1)); err == nil {
			t.Error("a read after CloseRead worked")
		}
		in.Write([]byte{2})
		_, err = io.ReadFull(out, make([]byte, 1))
		must(t, err)
		must(t, in.Reset())
		if _, err := out.Read(make([]byte, 1)); !errors.Is(err, network.ErrReset) {
			t.Errorf("after a reset: %v", err)
		}
	})
}

func TestPeerstoreAndEvents(t *testing.T) {
	inEveryPairing(t, func(t *testing.T, ctx context.Context, a, b host.Host) {
		var open atomic.Int64
		b.Network().Notify(&network.NotifyBundle{
			ConnectedF:    func(network.Network, network.Conn) { open.Add(1) },
			DisconnectedF: func(network.Network, network.Conn) { open.Add(-1) },
		})
		connectedness, identified := watch[event.EvtPeerConnectednessChanged](t, b), watch[event.EvtPeerIdentificationCompleted](t, b)
		updated, own := watch[event.EvtPeerProtocolsUpdated](t, b), watch[event.EvtLocalProtocolsUpdated](t, a)
		must(t, a.Connect(ctx, infoOf(b)))
		if e := connectedness(nil); e.Peer != a.ID() || e.Connectedness != network.Connected {
			t.Errorf("%+v", e)
		}
		e, store := identified(nil), b.Peerstore()
		if e.SignedPeerRecord == nil || e.Conn.RemotePeer() != a.ID() || store.PubKey(a.ID()) == nil ||
			!slices.ContainsFunc(store.Addrs(a.ID()), a.Addrs()[0].Equal) {
			t.Errorf("%+v, with addresses %v", e, store.Addrs(a.ID()))
		}

		eventually(t, "the notifiee", func() bool { return open.Load() == 1 }) // go-libp2p may tell it after identify

		a.SetStreamHandler("/late", echo)
		own(func(e event.EvtLocalProtocolsUpdated) bool { return slices.Contains(e.Added, "/late") })
		updated(func(e event.EvtPeerProtocolsUpdated) bool { return slices.Contains(e.Added, "/late") })
		if known, _ := store.FirstSupportedProtocol(a.ID(), "/late"); known == "" {
			t.Error("the event came before the peerstore knew")
		}
		a.RemoveStreamHandler("/late")
		updated(func(e event.EvtPeerProtocolsUpdated) bool { return slices.Contains(e.Removed, "/late") })

		must(t, a.Network().ClosePeer(b.ID()))
		if e := connectedness(nil); e.Connectedness != network.NotConnected || len(b.Network().Peers()) != 0 {
			t.Errorf("%+v, with peers %v", e, b.Network().Peers())
		}
		eventually(t, "the notifiee", func() bool { return open.Load() == 0 })
		if _, err := b.NewStream(network.WithNoDial(ctx, "test"), a.ID(), "/ipfs/ping/1.0.0"); err == nil {
			t.Error("it dialled, though told not to")
		}
		a.SetStreamHandler("/echo", echo)
		_, err := converse(ctx, b, a.ID(), "/echo") // at the addresses that identify gave
		must(t, err)
	})
}

// Without the event, the peerstore would keep the peer's key for ever.
func TestPeerThatLeavesAtOnceIsReportedGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim := missivetest.NewNetwork(missivetest.Link{Delay: time.Millisecond})
		h, node := onMissive(t, missive.Config{Network: sim.Host()}, libp2phost.Config{})
		h.Network().Notify(&network.NotifyBundle{ConnectedF: func(network.Network, network.Conn) { time.Sleep(time.Second) }})
		connectedness := watch[event.EvtPeerConnectednessChanged](t, h)
		visitor := sim.Host().Node(t, missive.Config{})
		must(t, visitor.Connect(t.Context(), node.Addr()))
		time.Sleep(100 * time.Millisecond)
		must(t, visitor.Close())
		if e := connectedness(nil); e.Peer != visitor.ID() || e.Connectedness != network.NotConnected {
			t.Errorf("%+v", e)
		}
		time.Sleep(3 * time.Minute)
		if known := h.Peerstore().PeersWithKeys(); slices.Contains(known, visitor.ID()) {
			t.Error("its key is still kept")
		}
	})
}

func TestLastWordsOutliveTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim := missivetest.NewNetwork(missivetest.Link{Delay: time.Millisecond})
		a, _ := onMissive(t, missive.Config{Network: sim.Host()}, libp2phost.Config{})
		b, _ := onMissive(t, missive.Config{Network: sim.Host()}, libp2phost.Config{})
		streams := make(chan network.Stream, 1)
		b.SetStreamHandler("/last", func(s network.Stream) { streams <- s })
		must(t, a.Connect(t.Context(), infoOf(b)))
		out, err := a.NewStream(t.Context(), b.ID(), "/last")
		must(t, err)
		out.Write([]byte("farewell"))
		must(t, errors.Join(out.Close(), a.Close()))
		time.Sleep(time.Second)
		if words, err := io.ReadAll(<-streams); string(words) != "farewell" || err != nil {
			t.Errorf("read %q: %v", words, err)
		}
	})
}

func TestReachability(t *testing.T) {
	for announce, want := range map[string]network.Reachability{
		"127.0.0.1:1":  network.ReachabilityUnknown,
		"10.0.0.1:1":   network.ReachabilityUnknown,
		"[2600::1]:1":  network.ReachabilityUnknown,
		"11.0.0.1:401": network.ReachabilityPublic,
		"/ip4/11.0.0.1/tcp/1/p2p/QmNnooDu7bfjPFoTZYxMNLWUQJyrVwtbZg5gBMjTezGAJN/p2p-circuit": network.ReachabilityPrivate,
	} {
		h, _ := onMissive(t, missive.Config{Network: missivetest.NewNetwork(missivetest.Link{}).Host(), Announce: []string{announce}}, libp2phost.Config{})
		if got := watch[event.EvtLocalReachabilityChanged](t, h)(nil).Reachability; got != want {
			t.Errorf("at %s: %v, want %v", announce, got, want)
		}
		if e := watch[event.EvtLocalAddressesUpdated](t, h)(nil); len(e.Current) != len(h.Addrs()) || e.SignedPeerRecord == nil {
			t.Errorf("at %s: %+v", announce, e)
		}
	}
}

// The bubble also shows that Close leaves no goroutine behind.
func TestHostSharesTheNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rtt = 40 * time.Millisecond
		sim := missivetest.NewNetwork(missivetest.Link{Delay: rtt / 2})
		b, bob := onMissive(t, missive.Config{Network: sim.Host()}, libp2phost.Config{})
		alice := sim.Host().Node(t, missive.Config{})
		must(t, alice.Connect(t.Context(), bob.Addr()))
		a, err := libp2phost.New(alice, libp2phost.Config{})
		must(t, err)
		if _, err := libp2phost.New(alice, libp2phost.Config{}); err == nil {
			t.Error("a node took a second host")
		}
		b.SetStreamHandler("/echo", echo)
		b.SetStreamHandler("/parked", func(network.Stream) {})
		b.SetStreamHandler("/panics", func(network.Stream) { panic("oops") })
		if _, err := converse(t.Context(), a, b.ID(), "/echo"); err != nil || len(a.Network().Conns()) != 1 {
			t.Errorf("on the connection from before the host: %v", err)
		}
		if _, err := converse(t.Context(), a, b.ID(), "/panics"); !errors.Is(err, network.ErrReset) {
			t.Errorf("a handler that panics: %v", err)
		}

		c, _ := onMissive(t, missive.Config{Network: sim.Host()}, libp2phost.Config{})
		start := time.Now()
		must(t, c.Connect(t.Context(), infoOf(b)))
		if _, err := converse(t.Context(), c, b.ID(), "/echo"); err != nil || time.Since(start) > 2*rtt+rtt/4 {
			t.Errorf("a first reply took %v: %v", time.Since(start), err)
		}

		_, err = a.NewStream(t.Context(), b.ID(), "/parked")
		must(t, err)
		time.Sleep(time.Second)
		start = time.Now()
		if err := errors.Join(b.Close(), a.Close()); err != nil || time.Since(start) > time.Second {
			t.Errorf("closing took %v: %v", time.Since(start), err)
		}
		if err := alice.Connect(t.Context(), bob.Addr()); !errors.Is(err, missive.ErrClosed) {
			t.Errorf("the node of a closed host: %v", err)
		}
	})
}
