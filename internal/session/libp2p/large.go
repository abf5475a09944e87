package libp2p

// A large message waits for its memory with a window's worth unread in the muxer. Where
// even that is too much, or the wait looks like a deadlock, it is refused.

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/session"
)

// shedTime is how long a refused stream may take to give its memory back.
const shedTime = time.Second

var errShed = errors.New("no memory to wait in")

// A waitingRoom is the messages that wait. It has a lock of its own, for the muxer's reader calls shed.
type waitingRoom struct {
	mu       sync.Mutex
	refusals map[*inbox]context.CancelCauseFunc
	shedAt   time.Time
}

func (w *waitingRoom) enter(in *inbox, refuse context.CancelCauseFunc) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.refusals == nil {
		w.refusals = map[*inbox]context.CancelCauseFunc{}
	}
	w.refusals[in] = refuse
}

func (w *waitingRoom) leave(in *inbox) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.refusals, in)
}

// shed refuses one message, and reports whether memory is on its way back.
func (w *waitingRoom) shed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for in, refuse := range w.refusals {
		refuse(errShed)
		delete(w.refusals, in)
		w.shedAt = time.Now()
		break
	}
	return time.Since(w.shedAt) < shedTime
}

// awaitMemory takes a large message's turn.
func (in *inbox) awaitMemory(ctx context.Context, size int) error {
	s := in.st.s
	ctx, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	s.waiting.enter(in, refuse)
	defer s.waiting.leave(in)
	deadlock := time.AfterFunc(session.PossibleDeadlock, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.calling > 0 {
			refuse(errShed)
		}
	})
	defer deadlock.Stop()
	err := in.large.Await(ctx, size)
	if errors.Is(err, errShed) {
		return s.refuse(drop.BufferLimit)
	}
	return err
}
