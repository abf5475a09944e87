package route

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/message"
)

// pipeBuffer is how much a pipe reads ahead before it pauses the connection.
const pipeBuffer = 256 << 10

// Pipe tops the chain with an endpoint that blocks, for code that wants a
// net.Conn. Unless the chain may merge and split, each Write is one message and
// no Read spans two.
func (c *Chain) Pipe() net.Conn {
	e := newPipeEnd(c.top)
	e.hop = c.Attach(e)
	return pipe{e}
}

// Pipe is [Chain.Pipe] for a layer that wraps blocking code. Its stage must pass Up,
// Pull and Close on to the returned end.
func (h *Hop) Pipe() (net.Conn, PipeEnd) {
	e := newPipeEnd(h.below)
	e.hop = h
	return pipe{e}, e
}

// A PipeEnd is the side of a pipe that the router sees.
type PipeEnd interface {
	Endpoint
	Puller
	Closer
}

func newPipeEnd(below *Hop) *pipeEnd {
	return &pipeEnd{conn: below.conn, stream: below.ctx.Provided().Has(message.MergeSplit)}
}

type pipeEnd struct {
	conn            *Conn
	hop             *Hop
	stream          bool
	inbox           queue.Records
	rest            []byte // of the message being read
	unread          int
	changed         wait.Cond
	readBy, writeBy wait.Deadline
	err             error
	closed          bool
}

func (e *pipeEnd) Up(m *message.Message) error {
	e.unread += e.inbox.Push(m.Data())
	e.conn.pause(e.unread >= pipeBuffer)
	e.changed.Broadcast()
	return nil
}

func (e *pipeEnd) Pull() { e.changed.Broadcast() }

func (e *pipeEnd) Close(cause error) {
	e.err = cause
	e.changed.Broadcast()
}

type pipe struct{ e *pipeEnd }

// await waits under the lock until ready holds, and says why if it never will.
func (e *pipeEnd) await(by *wait.Deadline, ready func() bool) error {
	for {
		switch {
		case e.closed:
			return net.ErrClosed
		case by.Passed():
			return os.ErrDeadlineExceeded
		case ready():
			return nil
		case e.err != nil:
			return e.err
		}
		_ = e.changed.Wait(context.Background(), e.conn) // never cancelled
	}
}

func (p pipe) Read(b []byte) (int, error) {
	e := p.e
	e.conn.Lock()
	defer e.conn.Unlock()
	err := e.await(&e.readBy, func() bool { return len(e.rest) > 0 || e.unread > 0 })
	if errors.Is(err, ErrPeerClosed) {
		return 0, io.EOF
	} else if err != nil {
		return 0, err
	}
	if len(e.rest) == 0 {
		var size int
		e.rest, size = e.inbox.Pop()
		e.unread -= size
		e.conn.pause(e.unread >= pipeBuffer)
	}
	n := copy(b, e.rest)
	e.rest = e.rest[n:]
	if len(e.rest) == 0 {
		e.inbox.Trim()
	}
	return n, nil
}

func (p pipe) Write(b []byte) (written int, err error) {
	e := p.e
	e.conn.Lock()
	defer e.conn.Unlock()
	for first := true; first || written < len(b); first = false {
		if err := e.await(&e.writeBy, func() bool { return e.err == nil && e.hop.Room(e.hop.Need().Props) }); err != nil {
			return written, err
		}
		piece, limit := b[written:], e.hop.MTU()
		if e.stream {
			piece = piece[:min(len(piece), limit, streamBatch)]
		} else if len(piece) > limit {
			return 0, &message.TooLargeError{Size: len(piece), Limit: limit}
		}
		m := message.New(piece)
		err := e.hop.Down(m)
		m.Release()
		if err != nil {
			return written, err
		}
		e.hop.Wake()
		written += len(piece)
	}
	return written, nil
}

func (p pipe) Close() error {
	e := p.e
	e.conn.Lock()
	defer e.conn.Unlock()
	e.closed = true
	e.readBy.Stop()
	e.writeBy.Stop()
	e.changed.Broadcast()
	e.hop.chain.Close(ErrClosed)
	return nil
}

func (p pipe) SetDeadline(t time.Time) error { return p.set(t, &p.e.readBy, &p.e.writeBy) }

func (p pipe) SetReadDeadline(t time.Time) error { return p.set(t, &p.e.readBy) }

func (p pipe) SetWriteDeadline(t time.Time) error { return p.set(t, &p.e.writeBy) }

func (p pipe) set(t time.Time, deadlines ...*wait.Deadline) error {
	p.e.conn.Lock()
	defer p.e.conn.Unlock()
	for _, d := range deadlines {
		d.Set(t, p.e.conn, &p.e.changed)
	}
	return nil
}

func (p pipe) LocalAddr() net.Addr { return netaddr.Of(p.e.conn.ctx.Source()) }

func (p pipe) RemoteAddr() net.Addr { return netaddr.Of(p.e.conn.ctx.Destination()) }
