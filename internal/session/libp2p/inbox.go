package libp2p

// Handing a stream's frames to a message handler, one at a time. None of this holds the
// session's lock. A large message waits for its memory with a window's worth unread in the
// muxer. Where even that is too much, or the wait looks like a deadlock, it is refused.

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
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	// smallFrame is the most that is read without asking for memory first.
	smallFrame = 64 << 10
	// shedTime is how long a refused stream may take to give its memory back.
	shedTime = time.Second
)

var (
	errReplied = fmt.Errorf("%w: the message has been answered, or its handler has returned", fault.ErrNoReply)
	readers    = sync.Pool{New: func() any { return bufio.NewReader(nil) }}
)

type inbox struct {
	st      *substream
	entry   *session.Entry
	reader  *bufio.Reader
	large   *budget.Holder
	quota   *session.Quota
	context message.Context
}

func (in *inbox) run(ctx context.Context) error {
	s := in.st.s
	in.reader = readers.Get().(*bufio.Reader)
	in.reader.Reset(in.st)
	defer readers.Put(in.reader)
	defer in.reader.Reset(nil)
	defer in.st.backlog.Store(false)
	in.context.Inherit(&s.context)
	in.context.SetSource(s.Identity().Remote)
	in.context.SetDestination(s.Identity().Local)
	for {
		size, err := prefix.ReadSize(in.reader, wire.MaxMessage)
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

// deliver reads a message of the given size, and runs its handler.
func (in *inbox) deliver(ctx context.Context, size int) (err error) {
	s := in.st.s
	if size > s.account.Largest() {
		return s.overLimit(drop.BufferLimit)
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
	s.locked(func() { err = in.quota.Take(s.HandlerContext(), s.HandlerContext().Err) })
	if err == nil {
		defer s.locked(in.quota.Free)
	}
	h := s.handlerOf(in.entry)
	switch {
	case s.Cancelled():
		s.Env.Router.Drop(drop.Closing)
		return route.ErrClosed
	case err != nil:
		return s.overLimit(drop.RequestLimit)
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
	if len(data) <= smallFrame {
		return prefix.ReadBody(in.reader, data)
	}
	s := in.st.s
	for piece := range slices.Chunk(data, smallFrame) {
		stop := s.liveness.AfterFunc(s.node.peerTimeout, func() { _ = in.st.SetReadDeadline(time.Now()) }) // fails only once closed
		err := prefix.ReadBody(in.reader, piece)
		stop()
		if err != nil {
			return err
		}
	}
	return in.st.SetReadDeadline(time.Time{})
}

// awaitMemory waits until a large message may have its memory.
func (in *inbox) awaitMemory(ctx context.Context, size int) error {
	s := in.st.s
	ctx, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	leave := s.waiting.enter(in, refuse)
	defer leave()
	deadlock := time.AfterFunc(session.PossibleDeadlock, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.Calls() > 0 {
			refuse(errOverLimit)
		}
	})
	defer deadlock.Stop()
	err := in.large.Await(ctx, size)
	if errors.Is(err, errOverLimit) {
		return s.overLimit(drop.BufferLimit)
	}
	return err
}

// A waitingRoom is the large messages that wait. It has a lock of its own, for the muxer's reader calls shed.
type waitingRoom struct {
	mu       sync.Mutex
	refusals map[*inbox]context.CancelCauseFunc
	shedAt   time.Time
}

// enter adds a message, until leave is called.
func (w *waitingRoom) enter(in *inbox, refuse context.CancelCauseFunc) (leave func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.refusals == nil {
		w.refusals = map[*inbox]context.CancelCauseFunc{}
	}
	w.refusals[in] = refuse
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.refusals, in)
	}
}

// shed refuses one message, and reports whether memory is on its way back.
func (w *waitingRoom) shed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for in, refuse := range w.refusals {
		refuse(errOverLimit)
		delete(w.refusals, in)
		w.shedAt = time.Now()
		break
	}
	return time.Since(w.shedAt) < shedTime
}

// A delivery is one message, and its handler.Replier.
type delivery struct {
	st       *substream
	message  handler.Message
	answered atomic.Bool
}

func (d *delivery) Reply(data []byte) error {
	if len(data) > wire.MaxMessage {
		return &message.TooLargeError{Size: len(data), Limit: wire.MaxMessage}
	}
	alreadyAnswered := d.answered.Swap(true)
	if alreadyAnswered {
		return errReplied
	}
	frame := prefix.Append(pool.Get(len(data) + 4)[:0], data)
	defer pool.Put(frame)
	if _, err := d.st.Write(frame); err != nil {
		return errors.Join(fault.ErrNoReply, err)
	}
	return nil
}
