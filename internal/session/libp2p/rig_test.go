package libp2p_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-yamux/v5"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"github.com/multiformats/go-multistream"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/session/libp2p"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/message"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/tcp"
)

const (
	rtt      = 100 * time.Millisecond
	protocol = "/test"
	// overWindow is more than a yamux peer takes without reading.
	overWindow = 300 << 10
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A rig is a session over simulated TCP, and its peer: libp2p's own yamux and multistream-select,
// which the test steps through.
type rig struct {
	*testing.T
	ctx  context.Context
	s    *libp2p.Session
	peer *yamux.Session
	host *host
}

func simulate(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		network := missivetest.NewNetwork(missivetest.Link{Delay: rtt / 2})
		listener := must(network.Host().Listen(ctx, "tcp", "127.0.0.1:0"))
		defer listener.Close()
		router := must(route.New(route.Config{Transports: []route.Transport{tcp.New(tcp.Config{Network: network.Host()})}}))
		defer router.Close()
		h := &host{opened: make(chan session.Session, 1), doubts: make(chan *fault.DeliveryError, 16)}
		env := &session.Env{
			Host: h, Router: router, Handlers: new(session.Handlers), Logger: slog.New(slog.DiscardHandler),
			Channels: 16, Requests: 4, IdleTimeout: time.Hour,
		}
		need := route.Need{Props: message.Reliable | message.Ordered | message.MergeSplit}
		must(router.Dial(ctx, []ma.Multiaddr{must(manet.FromNetAddr(listener.Addr()))}, need, func(chain *route.Chain) error {
			libp2p.New(env, time.Minute, time.Minute).Start(chain, func(err error) { t.Error(err) })
			return nil
		}))
		conn := must(listener.Accept())
		if err := negotiate(conn, wire.Yamux); err != nil {
			t.Fatal(err)
		}
		config := yamux.DefaultConfig()
		config.LogOutput = io.Discard
		r := &rig{T: t, ctx: ctx, host: h, peer: must(yamux.Server(conn, config, nil)), s: (<-h.opened).(*libp2p.Session)}
		defer time.Sleep(time.Minute) // for closed streams to be discarded
		defer r.peer.Close()
		test(r)
	})
}

func negotiate(rw io.ReadWriteCloser, served string) error {
	listener := multistream.NewMultistreamMuxer[string]()
	listener.AddHandler(served, nil)
	_, _, err := listener.Negotiate(rw)
	return err
}

// accept has the peer take the next stream, and agree to the protocol.
func (r *rig) accept() *yamux.Stream {
	r.Helper()
	theirs := must(r.peer.AcceptStream())
	r.wantError(negotiate(theirs, protocol), nil)
	return theirs
}

// refuse has the peer take the next stream, and serve nothing on it.
func (r *rig) refuse() {
	theirs := must(r.peer.AcceptStream())
	go negotiate(theirs, "/other")
}

func (r *rig) wantError(err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Fatalf("got %v, want %v", err, want)
	}
}

func (r *rig) wantRead(from io.Reader, want string) {
	r.Helper()
	if got, err := io.ReadAll(from); string(got) != want || err != nil {
		r.Fatalf("read %d bytes, %.40q, and %v; want %d, %.40q", len(got), got, err, len(want), want)
	}
}

// wantState looks once everything that needs no time has happened.
func wantState[T any](r *rig, state func(T) string, of T, want string) {
	r.Helper()
	synctest.Wait()
	if got := state(of); got != want {
		r.Fatalf("the state is %s, not %s", got, want)
	}
}

// wantForgotten checks that the session soon holds nothing, and has reported so many losses.
func (r *rig) wantForgotten(losses int) {
	r.Helper()
	time.Sleep(3 * rtt)
	if open := r.s.Open(); open != 0 || len(r.host.doubts) != losses {
		r.Fatalf("%d streams and senders are left, and %d losses were reported", open, len(r.host.doubts))
	}
}

type host struct {
	session.PathHost
	opened chan session.Session
	doubts chan *fault.DeliveryError
}

func (h *host) Opened(s session.Session) error {
	h.opened <- s
	return nil
}

func (h *host) Doubt(err *fault.DeliveryError)                { h.doubts <- err }
func (*host) Admit(peer.ID) error                             { return nil }
func (*host) ServeSingle(session.Session, func(error)) func() { return func() {} }
func (*host) PeerIsClosing(peer.ID)                           {}
func (*host) Stays(peer.ID) bool                              { return false }
func (*host) Addrs() []ma.Multiaddr                           { return nil }
func (*host) Learn(session.Session, []ma.Multiaddr)           {}
func (*host) Retiring(session.Session)                        {}
func (*host) Closed(session.Session, error)                   {}
func (*host) Finished(session.Session)                        {}
func (*host) Ended(peer.ID, session.Key, session.Sender)      {}
