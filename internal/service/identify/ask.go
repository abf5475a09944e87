package identify

import (
	"context"
	"time"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
)

// Someone waits for an answer, such as a hole punch that is to relieve a busy relay.
var askTerms = session.Terms{Require: session.Default, Priority: 1}

// repeatPauses are the waits before each repeat of a question that was reset.
var repeatPauses = []time.Duration{20 * time.Millisecond, 80 * time.Millisecond, 320 * time.Millisecond}

// A question is an identify stream that its callers share: js-libp2p allows one at a time.
type question struct {
	waiters int
	cancel  context.CancelFunc
	done    chan struct{}
	info    Info
	err     error
}

// Ask identifies the peer of a session. Calls that overlap share the answer.
func (v *Service) Ask(ctx context.Context, s session.Session) (Info, error) {
	q := v.join(s)
	defer v.leave(s, q)
	select {
	case <-q.done:
		return q.info, q.err
	case <-ctx.Done():
		return Info{}, context.Cause(ctx)
	}
}

// join returns the question that is open on a session, which it asks if there is none.
func (v *Service) join(s session.Session) *question {
	v.mu.Lock()
	defer v.mu.Unlock()
	q := v.questions[s]
	if q == nil {
		ctx, cancel := context.WithCancel(context.Background())
		q = &question{cancel: cancel, done: make(chan struct{})}
		v.questions[s] = q
		go func() {
			defer close(q.done)
			q.info, q.err = v.ask(ctx, s)
			v.mu.Lock()
			defer v.mu.Unlock()
			v.withdraw(s, q)
		}()
	}
	q.waiters++
	return q
}

func (v *Service) leave(s session.Session, q *question) {
	v.mu.Lock()
	defer v.mu.Unlock()
	q.waiters--
	if q.waiters == 0 {
		v.withdraw(s, q)
	}
}

// withdraw ends a question, so that the next caller asks anew. It needs the lock.
func (v *Service) withdraw(s session.Session, q *question) {
	q.cancel()
	if v.questions[s] == q {
		delete(v.questions, s)
	}
}

// ask repeats a question that the peer resets, unless it is the session's first: it may have
// overtaken the end of the one before, which js-libp2p then counts as still open.
func (v *Service) ask(ctx context.Context, s session.Session) (Info, error) {
	follows := v.remoteOf(s).wasAsked.Swap(true)
	info, err := v.askOnce(ctx, s)
	for _, pause := range repeatPauses {
		if _, byPeer := fault.ResetCode(err); !byPeer || !follows {
			break
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return Info{}, err
		}
		info, err = v.askOnce(ctx, s)
	}
	return info, err
}

func (v *Service) askOnce(ctx context.Context, s session.Session) (Info, error) {
	stream, err := s.OpenStream(ctx, session.Offer{Protocol: wire.Identify}, askTerms)
	if err != nil {
		return Info{}, err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })() // the read reports it
	return v.receive(stream, false)
}
