package native

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// streamPiece is how much of a Write goes into one record.
const streamPiece = 32<<10 - 8

var errWriteClosed = fmt.Errorf("the stream is closed for writing: %w", net.ErrClosed)

// A stream is either end of a channel of bytes: reliable, ordered messages whose
// boundaries the reader ignores, and then a record that says there are no more.
type stream struct {
	channel
	offer   session.Offer    // if we opened it
	handler *session.Handler // until it starts, if the peer did
	cancel  context.CancelFunc
	notice  bool // the peer's one-way request, which no header answers

	records         queue.Records
	rest            []byte // of the record being read
	unread          int
	held            int
	readable        wait.Cond
	readBy, writeBy wait.Deadline
	writing         bool // a Write is under way, and others wait their turn
	heardFin        bool
	saidFin         bool
	closed          bool
}

// streamConn is a stream as its user sees it. Its methods take the lock.
type streamConn struct{ st *stream }

func (st *stream) begin(header *pb.StreamHeader, payload []byte) {
	st.take(payload)
	if header.GetOneWay() { // there is nothing more to hear or to say
		st.notice, st.heardFin, st.saidFin = true, true, true
	}
	if st.s.confirmed || st.terms.ReplaySafe && st.handler.ReplaySafe {
		st.confirm()
	}
}

// confirm starts the handler, unless it has started.
func (st *stream) confirm() {
	h, s := st.handler, st.s
	if h == nil || st.err != nil {
		return
	}
	if st.notice { // this vouches for it, so it waits until the handler is sure to run
		st.saidReset = true
		s.sendReset(st.id, pb.Reset_DONE, "")
	}
	var ctx context.Context
	ctx, st.cancel = context.WithCancel(s.ctx)
	st.handler = nil
	s.working++
	go func() {
		err := s.env.HandleStream(ctx, h, streamConn{st})
		s.conn.Lock()
		defer s.conn.Unlock()
		if err != nil && !st.closed {
			st.abort(pb.Reset_FAILED, fault.Clip(err, fault.MaxText))
		}
		st.close()
		st.cancel()
		s.working--
		s.stir()
	}()
}

// choose takes the peer's word on which of the offer's protocols runs.
func (st *stream) choose(id *pb.ProtocolId) {
	st.protocol, st.offer = chosenOf(st.offer, id), session.Offer{}
}

func chosenOf(offer session.Offer, id *pb.ProtocolId) string {
	for _, o := range offer.Alternatives {
		if o.Protocol == nameOf(id) {
			return o.Protocol
		}
	}
	return offer.Protocol
}

func (st *stream) Up(m *message.Message) error {
	kind, _, data, err := st.readRecord(m.Data())
	switch {
	case err != nil:
		return err
	case kind == fin:
		st.heardFin = true
		st.readable.Broadcast()
	case kind != oneWay:
		return st.skip()
	default:
		st.take(data)
	}
	return nil
}

func (st *stream) take(data []byte) {
	if st.closed || st.heardFin || st.err != nil || len(data) == 0 {
		return
	}
	size := st.records.Push(data)
	st.unread++
	st.held += size
	st.hop.Hold(size)
	st.readable.Broadcast()
}

func (st *stream) unhold(size int) {
	size = min(size, st.held)
	st.held -= size
	st.hop.Hold(-size)
}

// check says why a call cannot go on, whichever way it goes.
func (st *stream) check(by *wait.Deadline) error {
	switch {
	case st.closed:
		return net.ErrClosed
	case by.Passed():
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (c streamConn) Read(b []byte) (n int, err error) {
	st := c.st
	st.s.conn.Lock()
	defer st.s.conn.Unlock()
	for {
		switch err := st.check(&st.readBy); {
		case err != nil:
			return 0, err
		case len(st.rest) > 0 || st.unread > 0 || len(b) == 0:
			return st.read(b), nil
		case st.heardFin:
			return 0, io.EOF
		case st.err != nil:
			return 0, st.err
		case st.s.closing:
			return 0, route.ErrClosed
		}
		_ = st.readable.Wait(context.Background(), st.s.conn) // never cancelled
	}
}

func (st *stream) read(b []byte) (n int) {
	for n < len(b) && (len(st.rest) > 0 || st.unread > 0) {
		if len(st.rest) == 0 {
			var size int
			st.rest, size = st.records.Pop()
			st.unread--
			st.unhold(size)
		}
		copied := copy(b[n:], st.rest)
		st.rest, n = st.rest[copied:], n+copied
	}
	if len(st.rest) == 0 {
		st.records.Trim()
	}
	return n
}

func (c streamConn) Write(b []byte) (n int, err error) {
	st := c.st
	st.s.conn.Lock()
	defer st.s.conn.Unlock()
	for mine := false; ; {
		switch err := st.check(&st.writeBy); {
		case err != nil:
			return n, err
		case st.saidFin:
			return n, errWriteClosed
		case st.err != nil:
			return n, st.err
		case n == len(b):
			return n, nil
		case !mine && !st.writing:
			mine, st.writing = true, true
			defer st.endWrite()
		case mine && st.hasRoom():
			piece := b[n:min(len(b), n+streamPiece)]
			if err := st.push(oneWay, 0, piece, 0); err != nil {
				return n, err
			}
			n, st.vouched = n+len(piece), st.sent
			if n == len(b) {
				return n, nil
			}
		default:
			_ = st.changed.Wait(context.Background(), st.s.conn) // never cancelled
		}
	}
}

func (st *stream) endWrite() {
	st.writing = false
	st.changed.Broadcast()
}

func (c streamConn) CloseWrite() error {
	c.st.s.conn.Lock()
	defer c.st.s.conn.Unlock()
	return c.st.closeWrite()
}

func (st *stream) closeWrite() error {
	if st.saidFin {
		return nil
	}
	st.saidFin = true
	st.changed.Broadcast()
	if st.err != nil && st.heardFin { // the peer has closed, and has no use for it
		return nil
	} else if st.err != nil {
		return st.err
	}
	return st.push(fin, 0, nil, 0)
}

func (c streamConn) Close() error {
	c.st.s.conn.Lock()
	defer c.st.s.conn.Unlock()
	c.st.close()
	return nil
}

// close stops reading. The channel ends once what was written has arrived.
func (st *stream) close() {
	if st.closed {
		return
	}
	if err := st.closeWrite(); err != nil || st.err != nil {
		st.quit(pb.Reset_ABORTED, "", net.ErrClosed)
	}
	st.closed, st.finishing = true, true
	st.forget()
	st.progress()
}

// forget drops what is unread.
func (st *stream) forget() {
	for !st.records.Empty() {
		st.records.Take().Free()
	}
	st.records, st.rest, st.unread = queue.Records{}, nil, 0
	st.unhold(st.held)
	st.readBy.Stop()
	st.writeBy.Stop()
	st.readable.Broadcast()
	st.changed.Broadcast()
}

func (c streamConn) Reset() error {
	c.st.s.conn.Lock()
	defer c.st.s.conn.Unlock()
	c.st.abort(pb.Reset_ABORTED, "")
	return nil
}

func (st *stream) abort(reason pb.Reset_Reason, detail string) {
	st.vouched, st.led, st.heardFin = 0, false, false // we have given up on it ourselves
	st.quit(reason, detail, fault.ErrReset)
	st.forget()
}

func (st *stream) reset(r *pb.Reset) {
	if r.GetReason() == pb.Reset_LAYER && st.err == nil && st.backtrack(st.offer, r.GetDetail()) {
		return
	}
	// A stream that is still open reports for itself. A peer that has closed it, or has
	// abandoned one that it opened, has no use for the rest.
	if done := r.GetReason() == pb.Reset_DONE; done || !st.closed || !st.ours {
		st.vouched, st.led, st.accepted = 0, false, st.accepted || done
	}
	st.end(st.refusal(r))
	if st.ours {
		st.release()
	} else if st.closed || st.handler != nil {
		st.quit(pb.Reset_DONE, "", st.err)
	}
}

func (st *stream) ended() {
	st.unhold(st.held) // what is left to read is the reader's own
	st.readable.Broadcast()
	if st.cancel != nil && !st.heardFin {
		st.cancel()
	}
}

func (*stream) busy() bool { return true }

func (c streamConn) Accepted(ctx context.Context) (string, error) {
	st := c.st
	st.s.conn.Lock()
	defer st.s.conn.Unlock()
	for !st.accepted {
		if st.err != nil {
			return "", st.err
		}
		if err := st.changed.Wait(ctx, st.s.conn); err != nil {
			return "", err
		}
	}
	return st.protocol, nil
}

func (c streamConn) Protocol() string {
	c.st.s.conn.Lock()
	defer c.st.s.conn.Unlock()
	return c.st.protocol
}

func (c streamConn) Session() session.Session { return c.st.s }

func (c streamConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c streamConn) SetReadDeadline(t time.Time) error { return c.set(&c.st.readBy, &c.st.readable, t) }

func (c streamConn) SetWriteDeadline(t time.Time) error {
	return c.set(&c.st.writeBy, &c.st.changed, t)
}

func (c streamConn) set(d *wait.Deadline, waiters *wait.Cond, t time.Time) error {
	conn := c.st.s.conn
	conn.Lock()
	defer conn.Unlock()
	if c.st.closed {
		return net.ErrClosed
	}
	d.Set(t, conn, waiters)
	return nil
}

func (c streamConn) LocalAddr() net.Addr { return netaddr.Of(c.st.s.identity.Local) }

func (c streamConn) RemoteAddr() net.Addr { return netaddr.Of(c.st.s.identity.Remote) }
