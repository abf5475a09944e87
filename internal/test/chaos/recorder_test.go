package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/missive/missive"
)

// A recorder writes a history, for any number of goroutines.
type recorder struct {
	start time.Time

	mu      sync.Mutex
	history history
	seq     int
	running int // handlers
}

func (r *recorder) now() moment {
	r.seq++
	return moment{r.seq, time.Since(r.start)}
}

// begin records that c is about to be called, and returns it with its id and deadline.
func (r *recorder) begin(c call, within time.Duration) call {
	r.mu.Lock()
	defer r.mu.Unlock()
	c.id, c.begin = len(r.history.calls), r.now()
	c.deadline = c.begin.at + within
	r.history.calls = append(r.history.calls, c)
	return c
}

func (r *recorder) end(c call, o outcome) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history.calls[c.id].end, r.history.calls[c.id].outcome = r.now(), o
}

// beginRun returns the index of a new run, and the call that it claims to be for.
func (r *recorder) beginRun(n node, id uint64) (index int, c call, known bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c.id = -1
	if id < uint64(len(r.history.calls)) {
		c = r.history.calls[id]
	}
	r.running++
	r.history.runs = append(r.history.runs, run{span: span{begin: r.now()}, call: c.id, node: n})
	return len(r.history.runs) - 1, c, c.id >= 0
}

func (r *recorder) endRun(index int, garbled bool, end streamEnd) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running--
	run := &r.history.runs[index]
	run.end, run.garbled, run.stream = r.now(), garbled, end
}

func (r *recorder) idle() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.running == 0
}

func (r *recorder) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history.notes = append(r.history.notes, note{r.now(), fmt.Sprintf(format, args...)})
}

// snapshot returns a copy that a goroutine which is left over cannot change.
func (r *recorder) snapshot() *history {
	r.mu.Lock()
	defer r.mu.Unlock()
	return &history{calls: slices.Clone(r.history.calls), runs: slices.Clone(r.history.runs), notes: slices.Clone(r.history.notes)}
}

// A nodeLog turns a node's log into notes.
type nodeLog struct {
	*recorder
	node node
}

func (l nodeLog) Write(line []byte) (int, error) {
	if text := strings.TrimSpace(string(line)); !strings.Contains(text, "handler failed") { // as it was asked to
		l.note("%v logs %s", l.node, text)
	}
	return len(line), nil
}

func outcomeOf(err error) outcome {
	if err == nil {
		return outcome{}
	}
	o := outcome{err: err.Error(), timedOut: errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded)}
	o.dropped = errors.Is(err, missive.ErrExpired) || errors.Is(err, missive.ErrReset)
	o.notRun = errors.Is(err, missive.ErrNotRun)
	o.collect(err)
	return o
}

// collect finds every DeliveryError in err, where errors.As would stop at the first.
func (o *outcome) collect(err error) {
	switch e := err.(type) { //nolint:errorlint // this is the walk of the tree
	case *missive.DeliveryError:
		o.reported = append(o.reported, e.Protocol)
	case interface{ Unwrap() error }:
		o.collect(e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range e.Unwrap() {
			o.collect(inner)
		}
	default:
		o.vague = true
	}
}
