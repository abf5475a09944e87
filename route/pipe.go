package route

import (
	"cmp"
	"errors"
	"io"
	"net"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/base/stream"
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
	return e.netConn()
}

// Pipe is [Chain.Pipe] for a layer that wraps blocking code. Its stage must pass Up,
// Pull and Close on to the returned end.
func (h *Hop) Pipe() (net.Conn, PipeEnd) {
	e := newPipeEnd(h.below)
	e.hop = h
	return e.netConn(), e
}

// A PipeEnd is the side of a pipe that the router sees.
type PipeEnd interface {
	Endpoint
	Puller
	Closer
}

// A pipeEnd is the endpoint, and the driver of the pipe's stream.
type pipeEnd struct {
	conn     *Conn
	hop      *Hop
	isStream bool // the chain may merge and split
	stream   stream.Conn
	received stream.Buffer
	err      error // why the chain ended
}

func newPipeEnd(below *Hop) *pipeEnd {
	e := &pipeEnd{conn: below.chain.conn, isStream: below.ctx.Provided().Has(message.MergeSplit)}
	e.stream.Init(e.conn, e)
	return e
}

// netConn hides the stream's other methods, for a pipe cannot be half closed.
func (e *pipeEnd) netConn() net.Conn { return struct{ net.Conn }{pipe{&e.stream, &e.conn.ctx}} }

func (e *pipeEnd) Up(m *message.Message) error {
	e.received.Push(m.Data())
	e.conn.pause(e.received.Size() >= pipeBuffer)
	e.stream.WakeReaders()
	return nil
}

func (e *pipeEnd) Pull() { e.stream.WakeWriters() }

func (e *pipeEnd) Close(cause error) {
	e.err = cause
	e.stream.WakeReaders()
	e.stream.WakeWriters()
}

func (e *pipeEnd) TryRead(b []byte) (int, error) {
	switch {
	case !e.received.Empty():
		n := e.received.Read(b)
		e.conn.pause(e.received.Size() >= pipeBuffer)
		return n, nil
	case errors.Is(e.err, ErrPeerClosed):
		return 0, io.EOF
	}
	return 0, cmp.Or(e.err, stream.ErrWouldBlock)
}

func (e *pipeEnd) TryWrite(b []byte) (int, error) {
	if e.err != nil || !e.hop.Room(e.hop.Need().Props) {
		return 0, cmp.Or(e.err, stream.ErrWouldBlock)
	}
	if limit := e.hop.MTU(); e.isStream {
		b = b[:min(len(b), limit, streamBatch)]
	} else if len(b) > limit {
		return 0, &message.TooLargeError{Size: len(b), Limit: limit}
	}
	m := message.New(b)
	defer m.Release()
	if err := e.hop.Down(m); err != nil {
		return 0, err
	}
	e.hop.Wake()
	return len(b), nil
}

func (e *pipeEnd) OnClose(stream.State) { e.hop.chain.Close(ErrClosed) }

// A net.Conn has no methods that lead to these two.

func (*pipeEnd) OnCloseWrite() error { return errors.ErrUnsupported }

func (e *pipeEnd) OnReset(uint32) { e.stream.CloseLocked() }

type pipe struct {
	*stream.Conn
	ctx *message.Context
}

func (p pipe) LocalAddr() net.Addr { return netaddr.Of(p.ctx.Source()) }

func (p pipe) RemoteAddr() net.Addr { return netaddr.Of(p.ctx.Destination()) }
