package interop_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

// A meddler sits between two nodes' TCP connections.
type meddler struct {
	// refuseNoise answers a proposal of Noise as a listener that lacks it would.
	refuseNoise bool
	// edit may change what passes, in either direction; at counts that direction's bytes.
	edit func(data []byte, fromDialer bool, at int)
}

func (m meddler) relay(dialer net.Conn, connect func() net.Conn) {
	defer dialer.Close()
	first := make([]byte, 20+8)
	if _, err := io.ReadFull(dialer, first); err != nil {
		return
	}
	if m.refuseNoise && bytes.Contains(first, []byte("/noise")) {
		dialer.Write(append(first[:20], "\x03na\n"...))
		return
	}
	listener := connect()
	pass := func(to net.Conn, from io.Reader, fromDialer bool) {
		defer to.Close()
		for buf, at := make([]byte, 64<<10), 0; ; {
			n, err := from.Read(buf)
			if m.edit != nil {
				m.edit(buf[:n], fromDialer, at)
			}
			to.Write(buf[:n])
			if err != nil {
				return
			}
			at += n
		}
	}
	go pass(dialer, listener, false)
	pass(listener, io.MultiReader(bytes.NewReader(first), dialer), true)
}

// through returns the route of a request that passes m, or "" if it fails.
func (m meddler) through(t *testing.T) (way string) {
	synctest.Test(t, func(t *testing.T) {
		network := missivetest.NewNetwork(missivetest.Link{Delay: time.Millisecond})
		middle := network.Host()
		bob := newNode(t, missive.Config{Network: network.Host(), Listen: []string{onTCP, "/ip4/127.0.0.1/udp/0/noise"}})
		alice := newNode(t, missive.Config{Network: network.Host()})
		bob.Handle("/echo", echo)
		l, target := must(middle.Listen(t.Context(), "tcp", "127.0.0.1:0")), must(manet.ToNetAddr(bob.Addr().Multiaddrs()[0]))
		defer l.Close()
		go func() {
			for c, err := l.Accept(); err == nil; c, err = l.Accept() {
				go m.relay(c, func() net.Conn { return must(middle.DialContext(context.Background(), "tcp", target.String())) })
			}
		}()
		ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
		defer cancel()
		if _, err := alice.Request(ctx, missive.AddrOf(bob.ID(), must(manet.FromNetAddr(l.Addr()))), "/echo", nil); err == nil {
			way = alice.Stats().Conns[0].Route.String()
		}
		for _, conn := range append(alice.Stats().Conns, bob.Stats().Conns...) {
			if !strings.Contains(conn.Route.String(), "multiselect") {
				t.Errorf("downgraded to %v", conn.Route)
			}
		}
		if m.refuseNoise && way != "" {
			check(t, alice.Disconnect(bob.ID()))
			if next := must(alice.Route(ctx, bob.Addr())).String(); !strings.HasPrefix(next, "udp > noise") {
				t.Errorf("having remembered TLS, it took %v", next)
			}
		}
		alice.Close()
		bob.Close()
		time.Sleep(time.Minute)
	})
	return way
}

func TestNobodyOnThePathForcesTheOldNegotiation(t *testing.T) {
	if way := (meddler{}).through(t); !strings.Contains(way, "noise > multiselect") {
		t.Fatalf("left alone: %q", way)
	}
	if way := (meddler{refuseNoise: true}).through(t); !strings.Contains(way, "tls > multiselect") {
		t.Errorf("steered to TLS: %q", way)
	}

	// TLS shows the offer in the clear. Without it, the listener would choose yamux.
	var struck atomic.Bool
	strike := func(data []byte, _ bool, _ int) {
		if i := bytes.Index(data, []byte("/multiselect/")); i >= 0 {
			copy(data[i:], "/something-e/")
			struck.Store(true)
		}
	}
	if way := (meddler{refuseNoise: true, edit: strike}).through(t); way != "" || !struck.Load() {
		t.Errorf("with the offer struck out (%v): %q", struck.Load(), way)
	}

	// Noise hides it, so try every part of each message.
	for _, direction := range []bool{true, false} {
		for target := 20; target < 290; target += 7 {
			flip := func(data []byte, fromDialer bool, at int) {
				if fromDialer == direction && at <= target && target < at+len(data) {
					data[target-at] ^= 1
				}
			}
			if way := (meddler{edit: flip}).through(t); way != "" && target > 28 {
				t.Errorf("a flipped bit in byte %d went unnoticed: %q", target, way)
			}
		}
	}
}
