package native

// Serving requests.

import (
	"errors"
	"fmt"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/internal/drop"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/message"
)

const (
	requestCost  = 1 << 10
	smallRequest = 512
	// maxCancelled bounds the memory of cancellations that overtook their requests.
	maxCancelled = 4096
)

var errReplied = fmt.Errorf("%w: the request has been answered", session.ErrNoReply)

// A served is a request whose handler is running.
type served struct {
	in       *inbox
	number   uint64
	handler  *session.Handler
	ctx      lazyContext
	message  session.Message
	size     int
	pooled   []byte
	answered bool
	small    [96]byte // holds most requests, at no further allocation
}

// admit waits for room to run a request. It returns nil if the request is not to run.
func (in *inbox) admit(number uint64, data []byte) *served {
	s := in.s
	for in.err == nil && s.requests > 0 && (s.requests >= s.env.Requests || !in.hop.Fits(0)) {
		if s.changed.Wait(s.ctx, s.conn) != nil {
			break
		}
	}
	_, cancelled := in.cancelled[number]
	h := in.handler()
	switch {
	case cancelled || in.err != nil || s.cancelled.Load() || in.serving.get(number) != nil:
		delete(in.cancelled, number)
		in.hop.Drop(drop.Cancelled)
		return nil
	case h == nil || !s.confirmed && !h.ReplaySafe:
		in.refuse()
		return nil
	}
	r := &served{in: in, number: number, handler: h, size: len(data)}
	if len(data) > smallRequest {
		r.pooled = pool.Get(len(data))
		copy(r.pooled, data)
		data = r.pooled
	} else {
		data = append(r.small[:0], data...)
	}
	in.describe(&r.message)
	r.message.Set(in.protocol, data, r)
	in.serving.add(number, r)
	s.requests++
	s.working++
	in.hop.Pin(len(data) + requestCost)
	return r
}

func (in *inbox) cancel(number uint64) {
	if r := in.serving.get(number); r != nil {
		r.ctx.cancel()
		return
	}
	// The request has either finished or not started. The two look alike, so the
	// numbers of finished ones build up, and the oldest are forgotten.
	if in.cancelled == nil {
		in.cancelled = map[uint64]struct{}{}
	}
	if len(in.cancelled) == maxCancelled {
		for old := range in.cancelled {
			if old+maxCancelled/2 <= number || old > number {
				delete(in.cancelled, old)
			}
		}
	}
	in.cancelled[number] = struct{}{}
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
		_ = r.answer(failure, []byte(session.Clip(err, session.MaxText)))
	}
	r.answered = true
	r.ctx.cancel()
	in.serving.remove(r.number)
	in.hop.Pin(-r.size - requestCost)
	pool.Put(r.pooled)
	s.requests--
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
	for in := r.in; ; {
		switch {
		case r.answered:
			return errReplied
		case in.err != nil:
			return errors.Join(session.ErrNoReply, in.err)
		case in.hasRoom():
			err := in.push(kind, r.number, data, 0)
			r.answered = err == nil
			return err
		}
		if err := in.changed.Wait(&r.ctx, in.s.conn); err != nil {
			return err
		}
	}
}
