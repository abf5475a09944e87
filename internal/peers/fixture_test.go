package peers

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
)

const self, other peer.ID = "m", "z"

var (
	direct  = ma.StringCast("/ip4/192.0.2.1/tcp/1")
	relayed = ma.StringCast("/ip4/192.0.2.2/tcp/1/p2p-circuit")

	reliable   = session.Key{Protocol: "/test", Terms: session.Terms{Require: session.Default}}
	replaySafe = session.Key{Protocol: "/test", Terms: session.Terms{Require: session.Default, ReplaySafe: true}}

	errBroken  = errors.New("the connection broke")
	errRefused = &fault.StatusError{Status: "ERR_I_DONT_LIKE_YOU"}
)

// A fixture is a table with no network. Its dials have no address, so they stay in FindPeer, and
// the test plays the part of the connection.
type fixture struct {
	*testing.T
	table    *Table
	searches atomic.Int32 // under way
	notFound chan error   // ends a search
	pong     chan error   // answers a ping
}

func run(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, notFound: make(chan error), pong: make(chan error)}
		f.table = New(&session.Env{Self: self, Logger: slog.New(slog.DiscardHandler), Channels: 64}, Config{
			FindPeer: func(ctx context.Context, _ peer.ID) ([]ma.Multiaddr, error) {
				f.searches.Add(1)
				defer f.searches.Add(-1)
				return nil, receive(ctx, f.notFound)
			},
			Ping:          func(ctx context.Context, _ session.Session) (time.Duration, error) { return 0, receive(ctx, f.pong) },
			DrainCircuits: func(context.Context) {},
			CloseTimeout:  time.Second,
			OnOpened:      func(session.Session) {},
			OnClosed:      func(session.Session, error) {},
			OnFinished:    func(session.Session) {},
		})
		test(f)
		f.table.Close(context.Background())
		synctest.Wait()
		if len(f.table.peers) > 0 {
			t.Errorf("%d records outlast the table", len(f.table.peers))
		}
	})
}

func receive(ctx context.Context, from chan error) error {
	select {
	case err := <-from:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// A call is a method of the table that runs in the background.
type call struct {
	f      *fixture
	cancel context.CancelFunc
	result chan error
}

// call returns once do has blocked or returned.
func (f *fixture) call(do func(context.Context) error) *call {
	ctx, cancel := context.WithCancel(f.Context())
	c := &call{f, cancel, make(chan error, 1)}
	go func() { c.result <- do(ctx) }()
	synctest.Wait()
	return c
}

func (c *call) wantBlocked() *call {
	c.f.Helper()
	synctest.Wait()
	if len(c.result) > 0 {
		c.f.Fatalf("the call has returned %v", <-c.result)
	}
	return c
}

// want checks that the call has returned an error that matches, or nil for nil.
func (c *call) want(want error) {
	c.f.Helper()
	synctest.Wait()
	if len(c.result) == 0 {
		c.f.Fatalf("the call is blocked, and should have returned %v", want)
	}
	if err := <-c.result; !errors.Is(err, want) {
		c.f.Fatalf("got %v, want %v", err, want)
	}
}

func (c *call) giveUp() *call {
	c.cancel()
	return c
}

func (f *fixture) send(key session.Key, text string) *call {
	return f.call(func(ctx context.Context) error {
		return f.table.Send(ctx, peer.AddrInfo{ID: other}, &key, []byte(text), session.PerMessage{})
	})
}

func (f *fixture) request(text string) *call {
	return f.call(func(ctx context.Context) error {
		_, err := f.table.Request(ctx, peer.AddrInfo{ID: other}, &reliable, []byte(text), session.PerMessage{})
		return err
	})
}

func (f *fixture) connect() *call {
	return f.call(func(ctx context.Context) error {
		return f.table.Use(ctx, peer.AddrInfo{ID: other}, func(session.Session) error { return nil })
	})
}

func (f *fixture) flush() *call {
	return f.call(func(ctx context.Context) error { return f.table.Flush(ctx) })
}

// A fakeSession records what is asked of it.
type fakeSession struct {
	session.Session
	table    *Table
	identity session.Identity
	channel  fakeSender // for every key

	mu                      sync.Mutex // orders Retire and Shutdown, as a real session's lock does
	probed, retired, closed atomic.Bool
}

// newSession returns a session that is not yet open. By default it is a direct one with other.
func (f *fixture) newSession(id session.Identity) *fakeSession {
	if id.Peer == "" {
		id.Peer = other
	}
	if id.Remote == nil {
		id.Remote = direct
	}
	return &fakeSession{table: f.table, identity: id}
}

func (f *fixture) open(id session.Identity) *fakeSession { return f.announce(f.newSession(id)) }

func (f *fixture) announce(s *fakeSession) *fakeSession {
	f.Helper()
	if err := f.table.Opened(s); err != nil {
		f.Fatal(err)
	}
	synctest.Wait()
	return s
}

func (s *fakeSession) Identity() session.Identity  { return s.identity }
func (s *fakeSession) Probe()                      { s.probed.Store(true) }
func (s *fakeSession) Flush(context.Context) error { return nil }

func (s *fakeSession) Sender(context.Context, session.Key) (session.Sender, error) {
	return &s.channel, nil
}

func (s *fakeSession) Retire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() {
		return
	}
	s.retired.Store(true)
	s.channel.gone.Store(true)
	s.table.Retiring(s)
}

func (s *fakeSession) Shutdown(context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	wasClosed := s.closed.Swap(true)
	if !wasClosed {
		s.channel.gone.Store(true)
		s.table.Closed(s, errBroken)
		s.table.Finished(s)
	}
	return nil
}

// A fakeSender records what it is given.
type fakeSender struct {
	session.Sender
	gone    atomic.Bool
	unacked chan error // if set, Flush waits for it

	mu   sync.Mutex
	sent []string
}

func (c *fakeSender) Send(_ context.Context, data []byte, _ session.PerMessage) error {
	if c.gone.Load() {
		return session.ErrGone
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sent = append(c.sent, string(data))
	return nil
}

func (c *fakeSender) Request(ctx context.Context, data []byte, opts session.PerMessage) ([]byte, error) {
	return nil, c.Send(ctx, data, opts)
}

func (c *fakeSender) Flush(ctx context.Context) error {
	if c.unacked == nil {
		return nil
	}
	return receive(ctx, c.unacked)
}

func (f *fixture) wantSent(s *fakeSession, want ...string) {
	f.Helper()
	synctest.Wait()
	s.channel.mu.Lock()
	defer s.channel.mu.Unlock()
	if !slices.Equal(s.channel.sent, want) {
		f.Fatalf("the session was given %q, want %q", s.channel.sent, want)
	}
}
