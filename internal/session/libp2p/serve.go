package libp2p

// Serving the streams that the peer opens, each on a goroutine.

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/handler"
	"github.com/missive/missive/internal/muxer"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/multistream"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// smallFrame is the most that is read without asking for memory first.
const smallFrame = 64 << 10

var (
	errReplied = fmt.Errorf("%w: the message has been answered, or its handler has returned", fault.ErrNoReply)
	readers    = sync.Pool{New: func() any { return bufio.NewReader(nil) }}
)

// accept takes the peer's streams until the connection ends.
func (s *Session) accept() {
	for {
		raw, err := s.muxer.AcceptStream()
		s.mu.Lock()
		switch {
		case err != nil:
			s.end(muxer.EndCause(err))
			s.mu.Unlock()
			return
		case s.closing || s.err != nil:
			s.Env.Router.Drop(drop.Closing)
			_ = raw.Reset() // never fails
		case s.accepted >= s.Env.Channels+s.Env.SpareChannels():
			s.Env.Router.Drop(drop.StreamLimit)
			muxer.ResetWithError(raw, route.ErrLimit)
		default:
			st := &stream{s: s, raw: raw, role: forHandler, accepted: true}
			s.streams[st] = struct{}{}
			s.accepted++
			s.start(&s.serving, st.serve)
		}
		s.mu.Unlock()
	}
}

// handlerOf returns the entry's handler, if a libp2p stream gives what that demands.
func handlerOf(entry *session.Entry) *session.Handler {
	if h := entry.Handler(); h != nil && session.Default.Has(h.Demand) {
		return h
	}
	return nil
}

func (st *stream) serve() {
	s := st.s
	var (
		entry    *session.Entry
		h        *session.Handler
		protocol string
		refused  bool
		err      error
	)
	st.builtin = true // until it is known to be worth waiting for
	s.unlocked(func() {
		_ = st.SetDeadline(time.Now().Add(s.limits.HandshakeTimeout)) // fails only once closed
		err = multistream.Choose(st, func(name string) bool {
			protocol = name
			entry = s.Env.Handlers.Named(name)
			h = handlerOf(entry)
			refused = h == nil
			return !refused
		})
		_ = st.SetDeadline(time.Time{})
	})
	switch {
	case err == nil:
		st.name(protocol)
		err = st.runWithinLimit(entry, h)
	case refused:
		s.Env.Router.Drop(drop.NoHandler)
		err = nil // a reset could overtake the refusal
	case errors.Is(err, route.ErrMalformed):
		s.Env.Router.Drop(drop.Malformed)
	}
	if _, over := errors.AsType[limitError](err); over {
		muxer.ResetWithError(st.raw, route.ErrLimit)
	}
	if err != nil && !st.closed {
		st.fail(fault.ErrReset)
	}
	st.close()
}

// A limitError is the drop reason of a stream or message that is over a limit.
type limitError string

func (e limitError) Error() string { return string(e) }

func (s *Session) refuse(reason string) error {
	s.Env.Router.Drop(reason)
	return limitError(reason)
}

func (st *stream) runWithinLimit(entry *session.Entry, h *session.Handler) (err error) {
	s := st.s
	sv := s.join(st.protocol)
	if sv == nil {
		return s.refuse(drop.StreamLimit)
	}
	defer s.leave(st.protocol, sv)
	quota := s.running.Join(st.protocol)
	defer quota.Leave()
	s.unlocked(func() { err = st.run(&inbox{st: st, entry: entry, large: &sv.large, quota: quota}, h) })
	return err
}

func (st *stream) run(in *inbox, h *session.Handler) error {
	s := st.s
	ctx, cancel := context.WithCancel(s.handlers)
	defer cancel()
	defer context.AfterFunc(muxer.ResetContext(st.raw), cancel)()
	if h.Stream != nil {
		return s.Env.HandleStream(ctx, h, st)
	}
	r := readers.Get().(*bufio.Reader)
	r.Reset(st)
	defer readers.Put(r)
	defer r.Reset(nil)
	defer st.backlog.Store(false)
	in.reader = r
	in.context.Inherit(&s.context)
	in.context.SetSource(s.identity.Remote)
	in.context.SetDestination(s.identity.Local)
	for {
		size, err := prefix.ReadSize(r, wire.MaxMessage)
		if err == nil {
			err = in.deliver(ctx, size)
		} else if errors.Is(err, io.EOF) || errors.Is(err, route.ErrClosed) {
			return nil
		}
		if errors.Is(err, route.ErrMalformed) {
			s.Env.Router.Drop(drop.Malformed)
		}
		if err != nil {
			return err
		}
	}
}

// An inbox hands a stream's frames to a message handler, one at a time.
type inbox struct {
	st      *stream
	entry   *session.Entry
	reader  *bufio.Reader
	large   *budget.Holder
	quota   *session.Quota
	context message.Context
}

// A delivery is one message, and its handler.Replier.
type delivery struct {
	st       *stream
	message  handler.Message
	answered atomic.Bool
}

func (in *inbox) deliver(ctx context.Context, size int) error {
	s := in.st.s
	if size > s.account.Largest() {
		return s.refuse(drop.BufferLimit)
	}
	if size > smallFrame {
		if err := in.awaitMemory(ctx, size); err != nil {
			return err
		}
		defer in.large.Add(-size)
	}
	s.account.Add(size)
	defer s.account.Add(-size)
	data := queue.GetBuffer(size)
	defer queue.PutBuffer(data)
	if err := in.read(data); err != nil {
		return err
	}
	in.st.backlog.Store(true)
	err := in.takePlace()
	if err == nil {
		defer in.freePlace()
	}
	h := handlerOf(in.entry)
	switch {
	case s.handlers.Err() != nil:
		s.Env.Router.Drop(drop.Closing)
		return route.ErrClosed
	case err != nil:
		return s.refuse(drop.RequestLimit)
	case h == nil || h.Message == nil:
		s.Env.Router.Drop(drop.NoHandler)
		return fault.ErrUnsupported
	}
	in.st.backlog.Store(in.reader.Buffered() > 0)
	d := &delivery{st: in.st}
	defer d.answered.Store(true)
	d.message.Set(in.entry.Protocol, data, d)
	d.message.Context().Inherit(&in.context)
	return s.Env.Handle(ctx, h, &d.message)
}

// read fills data. Others may be waiting for a large message's memory, so that must keep coming.
func (in *inbox) read(data []byte) error {
	large := len(data) > smallFrame
	for piece := range slices.Chunk(data, smallFrame) {
		stop := func() {}
		if s := in.st.s; large {
			stop = s.liveness.AfterFunc(s.PeerTimeout, func() { _ = in.st.SetReadDeadline(time.Now()) }) // fails only once closed
		}
		err := prefix.ReadBody(in.reader, piece)
		stop()
		if err != nil {
			return err
		}
	}
	if large {
		return in.st.SetReadDeadline(time.Time{})
	}
	return nil
}

func (in *inbox) takePlace() error {
	s := in.st.s
	s.mu.Lock()
	defer s.mu.Unlock()
	return in.quota.Take(s.handlers, s.handlers.Err)
}

func (in *inbox) freePlace() {
	in.st.s.mu.Lock()
	defer in.st.s.mu.Unlock()
	in.quota.Free()
}

func (d *delivery) Reply(data []byte) error {
	if len(data) > wire.MaxMessage {
		return &message.TooLargeError{Size: len(data), Limit: wire.MaxMessage}
	}
	if d.answered.Swap(true) {
		return errReplied
	}
	frame := prefix.Append(pool.Get(len(data) + 4)[:0], data)
	defer pool.Put(frame)
	if _, err := d.st.Write(frame); err != nil {
		return errors.Join(fault.ErrNoReply, err)
	}
	return nil
}
