package libp2p

// Serving the streams that the peer opens, each on a goroutine.

import (
	"context"
	"errors"
	"time"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/stream"
	"github.com/missive/missive/internal/muxer"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/multistream"
	"github.com/missive/missive/route"
)

// errOverLimit has a stream reset with the code for a limit. A handler's own route.ErrLimit does not.
var errOverLimit = errors.New("over a limit")

// A servedProtocol is the peer's streams of one protocol.
type servedProtocol struct {
	streams int
	large   budget.Holder
}

// acceptLoop takes the peer's streams until the connection ends. It takes the lock.
func (s *Session) acceptLoop() {
	for {
		raw, err := s.muxer.AcceptStream()
		if err != nil {
			s.locked(func() {
				s.onClosed(err)
				_ = s.Await(context.Background(), func() bool { return !s.hangingUp }) // never cancelled
			})
			return
		}
		s.locked(func() { s.accept(raw) })
	}
}

func (s *Session) accept(raw route.Stream) {
	s.onPeerReady()
	switch {
	case s.State() >= session.Closing:
		s.Env.Router.Drop(drop.Closing)
		_ = raw.Reset() // fails only if the stream has ended anyway
	case s.IncomingIsFull():
		s.Env.Router.Drop(drop.StreamLimit)
		muxer.Reset(raw, fault.StreamLimit)
	default:
		st := s.newStream(forHandler, "")
		st.raw = raw
		st.negotiation = agreed
		st.Accept("") // so that serve can read the proposals
		s.streams[st] = struct{}{}
		s.Incoming++
		s.serving++
		s.spawn(st.serve)
	}
}

// handlerOf returns the entry's handler, if the connection meets its demand. It needs no lock.
func (s *Session) handlerOf(entry *session.Entry) *session.Handler {
	if h := entry.Handler(); h != nil && s.context.Provided().Has(h.Demand) {
		return h
	}
	return nil
}

// serve answers the peer's proposals, runs the handler, and ends the stream.
func (st *substream) serve() {
	s := st.s
	var (
		entry   *session.Entry
		h       *session.Handler
		refused bool
		err     error
	)
	s.unlocked(func() {
		_ = st.SetDeadline(time.Now().Add(s.node.handshakeTimeout)) // fails only once closed
		err = multistream.Choose(st, func(protocol string) bool {
			entry = s.Env.Handlers.Named(protocol)
			h = s.handlerOf(entry)
			refused = h == nil
			return !refused
		})
		_ = st.SetDeadline(time.Time{})
	})
	switch {
	case err == nil:
		err = st.runHandler(entry, h)
	case refused:
		s.Env.Router.Drop(drop.NoHandler)
		err = nil // a reset could overtake the refusal
	case errors.Is(err, route.ErrMalformed):
		s.Env.Router.Drop(drop.Malformed)
	}
	if errors.Is(err, errOverLimit) {
		muxer.Reset(st.raw, fault.StreamLimit)
	}
	if err != nil && st.State() != stream.Closed {
		st.abort(fault.ErrReset)
	}
	st.CloseLocked()
	s.serving--
}

// overLimit counts a drop, and returns errOverLimit. It needs no lock.
func (s *Session) overLimit(reason string) error {
	s.Env.Router.Drop(reason)
	return errOverLimit
}

// runHandler releases the lock while the handler runs.
func (st *substream) runHandler(entry *session.Entry, h *session.Handler) (err error) {
	s := st.s
	st.Accept(entry.Protocol)
	st.lasting = h.Lasting
	if !st.isBackground() {
		s.Touch()
	}
	served := s.served[entry.Protocol]
	if served == nil {
		served = &servedProtocol{large: budget.Holder{Account: s.account}}
		s.served[entry.Protocol] = served
	}
	if served.streams == s.Env.Channels {
		return s.overLimit(drop.StreamLimit)
	}
	served.streams++
	quota := s.Running.Join(entry.Protocol)
	s.unlocked(func() {
		ctx, cancel := context.WithCancel(s.HandlerContext())
		defer cancel()
		defer context.AfterFunc(muxer.ResetContext(st.raw), cancel)()
		if h.Stream != nil {
			err = s.Env.HandleStream(ctx, h, st)
		} else {
			err = (&inbox{st: st, entry: entry, large: &served.large, quota: quota}).run(ctx)
		}
	})
	quota.Leave()
	served.streams--
	if served.streams == 0 {
		delete(s.served, entry.Protocol)
	}
	return err
}
