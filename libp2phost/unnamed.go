package libp2phost

// Go-libp2p's Conn.NewStream gives a stream on which the caller negotiates the protocol itself, whereas a
// session's streams are opened with theirs. So the caller first talks to a listener here, which passes
// each proposal on as an offer, and then to the stream that the peer has accepted.

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/multistream"
)

// NewStream opens a stream whose first bytes must be multistream-select.
func (c *conn) NewStream(ctx context.Context) (network.Stream, error) {
	if c.IsClosed() {
		return nil, errConnClosed
	}
	if err := c.checkLimit(ctx); err != nil {
		return nil, err
	}
	s, err := c.newStream(true)
	if err != nil {
		return nil, err
	}
	s.raw = newUnnamed(c)
	c.track(s)
	return s, nil
}

// An unnamed is a rawStream whose caller has yet to name its protocol.
type unnamed struct {
	proposals, answers net.Conn // pipes to the listener, which closes each when it is done with it
	cancel             context.CancelFunc

	settled chan struct{} // closed once there is a stream or an err
	err     error

	mu                          sync.Mutex
	stream                      session.Stream
	readDeadline, writeDeadline time.Time
}

func newUnnamed(c *conn) *unnamed {
	u := &unnamed{settled: make(chan struct{})}
	var proposals, answers net.Conn
	u.proposals, proposals = net.Pipe()
	u.answers, answers = net.Pipe()
	ctx, cancel := context.WithCancel(c.leaving)
	u.cancel = cancel
	context.AfterFunc(ctx, func() { proposals.Close() })
	go func() {
		defer cancel()
		out := &lineWriter{to: answers, written: make(chan struct{})}
		close(out.written)
		defer out.close()
		u.settle(choose(ctx, c, struct {
			io.Reader
			io.Writer
		}{proposals, out}))
	}()
	return u
}

// choose answers the caller's proposals as the peer does, and returns the stream that it accepts.
func choose(ctx context.Context, c *conn, caller io.ReadWriter) (accepted session.Stream, err error) {
	var broken error
	err = multistream.Choose(caller, func(name string) bool {
		if wire.CheckProtocol(name) != nil {
			return false
		}
		accepted, broken = c.negotiate(ctx, []protocol.ID{protocol.ID(name)})
		return !errors.Is(broken, fault.ErrUnsupported) // if it has broken, the next Read or Write says so
	})
	if err != nil {
		return nil, err
	}
	return accepted, broken
}

func (u *unnamed) settle(accepted session.Stream, err error) {
	defer close(u.settled)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.stream, u.err = accepted, err
	if err == nil {
		u.err = errors.Join(accepted.SetReadDeadline(u.readDeadline), accepted.SetWriteDeadline(u.writeDeadline))
	}
}

// A lineWriter writes in order, and without waiting, for the caller may read only once its Write has returned.
// Multistream.Choose bounds the lines.
type lineWriter struct {
	to      net.Conn
	written chan struct{} // closed when all so far is
}

func (w *lineWriter) then(do func()) {
	before, after := w.written, make(chan struct{})
	w.written = after
	go func() {
		defer close(after)
		<-before
		do()
	}()
}

func (w *lineWriter) Write(line []byte) (int, error) {
	kept := string(line)
	w.then(func() { _, _ = io.WriteString(w.to, kept) }) // fails if the caller has closed
	return len(line), nil
}

func (w *lineWriter) close() { w.then(func() { w.to.Close() }) }

func (u *unnamed) Read(b []byte) (int, error) {
	n, err := u.answers.Read(b)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	if u.err != nil {
		return 0, u.err
	}
	return u.stream.Read(b)
}

func (u *unnamed) Write(b []byte) (int, error) {
	n, err := u.proposals.Write(b)
	if !errors.Is(err, io.ErrClosedPipe) {
		return n, err
	}
	<-u.settled
	if u.err != nil {
		return n, u.err
	}
	more, err := u.stream.Write(b[n:])
	return n + more, err
}

// end ends the negotiation, and then the stream if that has given one.
func (u *unnamed) end(how func(session.Stream) error) error {
	u.proposals.Close()
	<-u.settled
	if u.stream == nil {
		return nil
	}
	return how(u.stream)
}

func (u *unnamed) CloseWrite() error { return u.end(session.Stream.CloseWrite) }

func (u *unnamed) Close() error {
	u.answers.Close()
	return u.end(session.Stream.Close)
}

func (u *unnamed) ResetWithCode(code uint32) error {
	u.cancel()
	u.answers.Close()
	return u.end(func(s session.Stream) error { return s.ResetWithCode(code) })
}

func (u *unnamed) SetReadDeadline(t time.Time) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.readDeadline = t
	_ = u.answers.SetReadDeadline(t) // fails once that is done with
	if u.stream == nil {
		return nil
	}
	return u.stream.SetReadDeadline(t)
}

func (u *unnamed) SetWriteDeadline(t time.Time) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.writeDeadline = t
	_ = u.proposals.SetWriteDeadline(t) // fails once that is done with
	if u.stream == nil {
		return nil
	}
	return u.stream.SetWriteDeadline(t)
}
