package native

// Serving requests.

import (
	"context"
	"errors"
	"fmt"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/handler"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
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

// admit waits for a place to run a request, which lies in block. It returns nil if the
// request is not to run.
func (in *inbox) admit(number uint64, data []byte, block *queue.Block) *served {
	s := in.s
	in.joinQuota()
	if err := in.awaitPlace(number, len(*block)); err != nil {
		in.turnAway(number, err)
		return nil
	}
	h := in.handler()
	if h == nil || in.refused || !s.confirmed && !h.ReplaySafe {
		in.quota.Free()
		in.refuse()
		return nil
	}
	r := &served{in: in, number: number, handler: h, size: len(data)}
	r.ctx.served = r
	switch {
	case len(*block) > budget.Small: // it holds nothing else, and is not worth copying
		r.pooled, r.size, *block = *block, len(*block), nil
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
	in.serving.add(number, r)
	in.spend(number)
	s.working++
	in.hop.Pin(r.size + requestCost)
	return r
}

var (
	errUnwanted  = errors.New("nobody waits for the reply")
	errForgotten = fmt.Errorf("%w: too many requests are out of order", route.ErrLimit)
)

// wanted says why a request is not to start.
func (in *inbox) wanted(number uint64) error {
	switch {
	case in.err != nil || in.s.cancelled.Load() || in.spent.cancelled(number) || in.serving.get(number) != nil:
		return errUnwanted
	case number < in.spent.floor:
		return errForgotten
	}
	return nil
}

// awaitPlace takes a place for a request. While memory is short, a protocol starts one
// only when it has none running. A large one that fits its window has come out of turn, and
// to start it would make room in the window for the next.
func (in *inbox) awaitPlace(number uint64, blockSize int) error {
	s, q := in.s, in.quota
	short := func() bool { // of memory, apart from what waits here
		return !in.hop.Fits(in.handled-in.counted) || blockSize > budget.Small && in.intake.Overdrawn(blockSize)
	}
	if err := in.wanted(number); err != nil || !short() && q.TryTake() {
		return err
	}
	giveUp := func() error { return in.wanted(number) }
	for q.Held() > 0 && short() {
		if err := q.AwaitFree(s.ctx, giveUp); err != nil {
			return err
		}
	}
	return q.Take(s.ctx, giveUp)
}

// turnAway counts a request that will not run, and tells its caller if there is one.
func (in *inbox) turnAway(number uint64, cause error) {
	if in.spent.cancelled(number) {
		in.spent.early--
	}
	if errors.Is(cause, errUnwanted) || in.awaitRoom(in.s.ctx) != nil {
		in.hop.Drop(drop.Cancelled)
		return
	}
	in.hop.Drop(drop.RequestLimit)
	in.sendRefusal(number, limitDetail(cause))
	in.offerRoom()
}

// awaitRoom waits until an answer may be pushed. After nil, offerRoom must follow.
func (in *inbox) awaitRoom(ctx context.Context) error {
	for in.err == nil && !in.hasRoom() {
		if err := in.room.Wait(ctx, in.s.conn); err != nil {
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
	err := s.env.Handle(&r.ctx, r.handler, &r.message)
	s.conn.Lock()
	defer s.conn.Unlock()
	// If these fail, nobody is left to tell.
	if !r.answered && err == nil {
		_ = r.answer(reply, nil)
	} else if !r.answered {
		_ = r.answer(failure, []byte(fault.Clip(err, fault.MaxText)))
	}
	r.answered = true
	r.ctx.cancel()
	in.serving.remove(r.number)
	in.hop.Pin(-r.size - requestCost)
	if r.size > budget.Small {
		in.intake.Add(-r.size)
	}
	queue.PutBuffer(r.pooled)
	in.quota.Free()
	s.working--
	s.stir()
}

// Reply is called by the handler.
func (r *served) Reply(data []byte) error {
	if limit := r.in.terms.MaxSize(); len(data) > limit {
		return &message.TooLargeError{Size: len(data), Limit: limit}
	}
	r.in.s.conn.Lock()
	defer r.in.s.conn.Unlock()
	return r.answer(reply, data)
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
	err := in.push(kind, r.number, data, 0)
	r.answered = err == nil
	return err
}
