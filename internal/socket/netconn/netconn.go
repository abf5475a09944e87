// Package netconn is what the byte stream transports share: it turns net.Conns into
// the messages and events that a route.Receiver takes.
package netconn

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// Props is what a byte stream provides.
const Props = message.Reliable | message.Ordered | message.FlowControl | message.CongestionControl | message.MergeSplit

const (
	// linger is how long a closed connection waits for the peer's end. Closing a
	// socket with data unread resets it, which may destroy what was sent last.
	linger      = 250 * time.Millisecond
	acceptPause = 50 * time.Millisecond
)

// ErrNoConn means that a message does not point to an open connection of the transport.
var ErrNoConn = errors.New("the message points to no connection of this transport")

// A Set is the listeners and connections of one transport.
type Set struct {
	ctx     message.Context
	running sync.WaitGroup

	mu        sync.Mutex
	closed    bool
	listeners []net.Listener
	conns     map[*conn]struct{}
}

// NewSet returns an empty set.
func NewSet() *Set {
	s := &Set{conns: map[*conn]struct{}{}}
	s.ctx.SetProvided(Props)
	s.ctx.SetMTU(message.Unlimited)
	return s
}

type conn struct {
	net.Conn
	set     *Set
	ctx     message.Context
	closing atomic.Bool
	cause   atomic.Pointer[error] // why the reader has stopped
}

// Serve accepts from l until the set closes. Each connection's addresses come from addrs.
func (s *Set) Serve(l net.Listener, addrs func(net.Conn) (local, remote ma.Multiaddr, err error), r route.Receiver) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errors.Join(route.ErrClosed, l.Close())
	}
	s.listeners = append(s.listeners, l)
	s.running.Go(func() {
		for {
			c, err := l.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil { // out of descriptors, most likely
				time.Sleep(acceptPause)
				continue
			}
			local, remote, err := addrs(c)
			if err != nil {
				_ = c.Close() // reset before it was accepted
				continue
			}
			if _, err := s.Adopt(c, local, remote, r); err != nil {
				return
			}
		}
	})
	return nil
}

// A Framed is a connection whose Read may hold bytes back until more have come. So it
// records its own signs of life, at its socket.
type Framed interface{ Liveness() *route.Liveness }

// A Describer is a connection that has keys of its own for its context.
type Describer interface{ Describe(*message.Context) }

// Adopt takes over c, reports it to r as opened, and returns its context.
func (s *Set) Adopt(c net.Conn, local, remote ma.Multiaddr, r route.Receiver) (*message.Context, error) {
	link := &conn{Conn: c, set: s}
	link.ctx.Inherit(&s.ctx)
	link.ctx.SetConn(link)
	link.ctx.SetSource(local)
	link.ctx.SetDestination(remote)
	if describer, ok := c.(Describer); ok {
		describer.Describe(&link.ctx)
	}
	if framed, ok := c.(Framed); ok {
		route.LivenessKey.Set(&link.ctx, framed.Liveness())
	}
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return nil, errors.Join(route.ErrClosed, c.Close())
	}
	s.conns[link] = struct{}{}
	s.running.Add(1)
	s.mu.Unlock()
	r.Notify(route.Event{Kind: route.Opened, Context: &link.ctx})
	go link.run(r)
	return &link.ctx, nil
}

func (c *conn) run(r route.Receiver) {
	defer c.set.running.Done()
	err := Pump(c.Conn, &c.ctx, func(batch ...*message.Message) {
		if !c.closing.Load() {
			r.Receive(batch...)
		}
	})
	if c.closing.Load() {
		err = route.ErrClosed
	}
	c.cause.Store(&err)
	_ = c.Conn.Close() // err is the cause
	c.set.mu.Lock()
	delete(c.set.conns, c)
	c.set.mu.Unlock()
	r.Notify(route.Event{Kind: route.Closed, Context: &c.ctx, Err: err})
}

func (c *conn) Context() *message.Context { return &c.ctx }

// Close ends our direction, and leaves the reader to close the socket.
func (c *conn) Close() error {
	wasClosing := c.closing.Swap(true)
	if wasClosing {
		return nil
	}
	half, ok := c.Conn.(interface{ CloseWrite() error })
	if ok && c.SetDeadline(time.Now().Add(linger)) == nil && half.CloseWrite() == nil {
		return nil
	}
	if err := c.Conn.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

// Send writes each message to the connection that its context points to.
func (s *Set) Send(batch ...*message.Message) error {
	for _, m := range batch {
		c, ok := m.Context().Conn().(*conn)
		if !ok || c.set != s {
			return ErrNoConn
		}
		if missing := m.Context().Required() &^ Props; missing != 0 {
			return fmt.Errorf("the message requires what a byte stream does not give: %v", missing)
		}
		if _, err := c.Write(m.Data()); err != nil {
			return c.explain(err)
		}
	}
	return nil
}

// explain gives the reader's cause for a write that failed because the reader had closed the socket.
func (c *conn) explain(err error) error {
	if cause := c.cause.Load(); cause != nil && errors.Is(err, net.ErrClosed) {
		return *cause
	}
	return err
}

// Close closes everything, and waits for the readers.
func (s *Set) Close() error {
	s.mu.Lock()
	var errs []error
	for _, l := range s.listeners {
		errs = append(errs, l.Close())
	}
	for c := range s.conns {
		errs = append(errs, c.Close())
	}
	s.closed = true
	s.listeners = nil
	s.mu.Unlock()
	s.running.Wait()
	return errors.Join(errs...)
}

// Drop counts something that a transport has discarded, if r is a router's.
func Drop(r route.Receiver, reason string) {
	if port, ok := r.(*route.Port); ok {
		port.Drop(reason)
	}
}
