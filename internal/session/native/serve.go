package native

// Serving requests.

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/handler"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/record"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	requestCost  = 1 << 10
	smallRequest = 512
)

var errReplied = fmt.Errorf("%w: the request has been answered", fault.ErrNoReply)

// A served is a request whose handler is running.
type served struct {
	in       *inbox
	number   uint64
	handler  *session.Handler
	ctx      lazyContext
	message  handler.Message
	size     int
	pooled   []byte
	answered bool
	small    [96]byte // holds most requests, at no further allocation
}

// prepare waits for a slot to run a request, which lies in block. It returns nil if the
// request is not to run.
func (in *inbox) prepare(number uint64, data []byte, block *queue.Block) *served {
	s, limits := in.s, in.takeLimits()
	if number == 0 && limits.deadline.IsZero() {
		limits.deadline = in.headerDeadline
	}
	if s.sealed {
		in.hop.Drop(drop.Closing)
		return nil
	}
	in.joinQuota()
	if err := in.awaitSlot(number, len(*block)); err != nil {
		in.reject(number, err)
		return nil
	}
	if in.hasPassed(limits.startBy()) {
		in.quota.Free()
		in.reject(number, fault.ErrExpired)
		return nil
	}
	h := in.handler()
	if h == nil || in.refused || !s.Conn.Proven() && !h.ReplaySafe {
		in.quota.Free()
		in.refused = true
		in.refuse()
		return nil
	}
	r := &served{in: in, number: number, handler: h, size: len(data)}
	r.ctx.served, r.ctx.deadline = r, limits.deadline
	switch {
	case len(*block) > budget.Small: // it holds nothing else, and is not worth copying
		r.pooled, r.size = *block, len(*block)
		*block = nil
		in.hop.Hold(-r.size)
	case len(data) > smallRequest:
		r.pooled = queue.GetBuffer(len(data))
		copy(r.pooled, data)
		data = r.pooled
	default:
		data = append(r.small[:0], data...)
	}
	in.describe(&r.message)
	r.message.Set(in.protocol, data, r)
	in.serving.Add(number, r)
	in.markSeen(number)
	s.StartTask()
	in.hop.Pin(r.size + requestCost)
	return r
}

var (
	errUnwanted  = errors.New("nobody waits for the reply")
	errForgotten = fmt.Errorf("%w: too many requests are out of order", route.ErrLimit)
)

// checkWanted says why a request is not to start.
func (in *inbox) checkWanted(number uint64) error {
	switch {
	case in.err != nil || in.s.Cancelled() || in.seen.cancelled(number) || in.serving.Get(number) != nil:
		return errUnwanted
	case number < in.seen.floor:
		return errForgotten
	}
	return nil
}

func (in *inbox) joinQuota() {
	if in.quota == nil {
		in.quota = in.s.Running.Join(in.protocol)
	}
}

// awaitSlot takes a slot for a request. While memory is short, a protocol starts one
// only when it has none running. A large one that fits its window has bypassed the queue for memory, and
// to start it would make room in the window for the next.
func (in *inbox) awaitSlot(number uint64, blockSize int) error {
	s, q := in.s, in.quota
	short := func() bool { // of memory, apart from what waits here
		return !in.hop.Fits(in.handled-in.held) || blockSize > budget.Small && in.packer.Intake().Overdrawn(blockSize)
	}
	giveUp := func() error { return in.checkWanted(number) }
	for q.Held() > 0 && short() {
		if err := q.AwaitFree(s.HandlerContext(), giveUp); err != nil {
			return err
		}
	}
	return q.Take(s.HandlerContext(), giveUp)
}

// reject counts a request that will not run, and tells its caller if there is one.
func (in *inbox) reject(number uint64, cause error) {
	if in.seen.cancelled(number) {
		in.seen.overtaking--
	}
	wanted := !errors.Is(cause, errUnwanted)
	if wanted {
		wanted = in.awaitRoom(in.s.HandlerContext()) == nil
	}
	if !wanted {
		in.hop.Drop(drop.Cancelled)
		return
	}
	if errors.Is(cause, fault.ErrExpired) {
		in.hop.Drop(drop.Expired)
		in.sendRefusal(number, fault.ExpiredText)
	} else {
		in.hop.Drop(drop.RequestLimit)
		in.sendRefusal(number, fault.RefusalPrefix+limitDetail(cause))
	}
	in.offerRoom()
}

// awaitRoom waits until an answer may be pushed. After nil, offerRoom must follow.
func (in *inbox) awaitRoom(ctx context.Context) error {
	for in.err == nil && !in.hasRoom() {
		if err := in.room.Wait(ctx, in.s.Conn); err != nil {
			return err
		}
	}
	if in.err != nil {
		return errors.Join(fault.ErrNoReply, in.err)
	}
	return nil
}

func (r *served) Run() {
	in, s := r.in, r.in.s
	err := s.Env.Handle(&r.ctx, r.handler, &r.message)
	s.Conn.Lock()
	defer s.Conn.Unlock()
	// If these fail, nobody is left to tell.
	if !r.answered && err == nil {
		_ = r.answer(record.Reply, nil)
	} else if !r.answered {
		_ = r.fail(err)
	}
	r.answered = true
	r.ctx.cancel()
	in.serving.Remove(r.number)
	in.hop.Pin(-r.size - requestCost)
	if r.size > budget.Small {
		in.packer.Intake().Add(-r.size)
	}
	queue.PutBuffer(r.pooled)
	in.quota.Free()
	in.endIfSuperseded()
	s.EndTask()
	s.signal()
}

// fail answers with the handler's error.
func (r *served) fail(err error) error {
	code, text := fault.CodeOf(err), fault.HandlerText(err)
	if code == 0 || !r.in.s.has(featureServing) {
		return r.answer(record.Failure, []byte(text))
	}
	return r.answer(record.Coded, append(binary.BigEndian.AppendUint32(nil, uint32(code)), text...))
}

// Reply is called by the handler.
func (r *served) Reply(data []byte) error {
	if limit := r.in.terms.MaxSize(); len(data) > limit {
		return &message.TooLargeError{Size: len(data), Limit: limit}
	}
	r.in.s.Conn.Lock()
	defer r.in.s.Conn.Unlock()
	return r.answer(record.Reply, data)
}

func (r *served) answer(kind byte, data []byte) error {
	in := r.in
	if r.answered {
		return errReplied
	}
	if err := in.awaitRoom(&r.ctx); err != nil {
		return err
	}
	defer in.offerRoom()
	if r.answered { // by another goroutine, meanwhile
		return errReplied
	}
	err := in.push(kind, r.number, data, session.PerMessage{})
	r.answered = err == nil
	return err
}
