package parity

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/missive/missive/missivetest"
)

var patience = flag.Duration("patience", 5*time.Second, "how long one step may take")

// A world is one run of a case.
type world struct {
	*testing.T
	pairing pairing
	net     *missivetest.Network // nil on loopback
	stage   string               // which round of its steps the case is in
	differs []difference         // those for this pairing
	reached map[int]bool         // which of them have met their step

	isLenient, waitsForIdentify bool // as in the case
}

// expect checks a step's result. An error must match by errors.Is, a condition must hold, and anything else must print alike.
func (w *world) expect(step string, got, want any) {
	w.Helper()
	want = w.wanted(step, want)
	if !matches(got, want) {
		w.Errorf("%s%s:\n got: %v\nwant: %v", w.stage, step, got, want)
	}
}

// await is expect for a result that takes a while. The case ends if it never comes.
func (w *world) await(step string, get func() any, want any) {
	w.Helper()
	want = w.wanted(step, want)
	deadline := time.Now().Add(*patience)
	for {
		isLast := time.Now().After(deadline)
		got := get()
		if matches(got, want) {
			return
		}
		if isLast {
			w.Fatalf("%s%s, after %v:\n got: %v\nwant: %v", w.stage, step, *patience, got, want)
		}
		time.Sleep(time.Millisecond)
	}
}

// must ends the case if a step that the rest needs has failed.
func (w *world) must(step string, err error) {
	w.Helper()
	if err != nil {
		w.Fatalf("%s%s:\n got: %v\nwant: no error", w.stage, step, err)
	}
}

func (w *world) wanted(step string, want any) any {
	for i, d := range w.differs {
		if d.step == step && cmp.Or(d.stage, w.stage) == w.stage {
			w.reached[i] = true
			return d.ours
		}
	}
	return want
}

// ctx returns a context for one step.
func (w *world) ctx() context.Context {
	ctx, cancel := context.WithTimeout(w.Context(), *patience)
	w.Cleanup(cancel)
	return ctx
}

func matches(got, want any) bool {
	err, _ := got.(error)
	switch want := want.(type) {
	case allOf:
		return !slices.ContainsFunc(want, func(one any) bool { return !matches(got, one) })
	case oneOf:
		return slices.ContainsFunc(want, func(one any) bool { return matches(got, one) })
	case condition:
		return want.holds(err)
	case error:
		return errors.Is(err, want)
	default:
		return fmt.Sprint(got) == fmt.Sprint(want)
	}
}

// allOf wants several things of one result.
type allOf []any

// oneOf is for a result that depends on a race.
type oneOf []any

// A condition is what is wanted of an error that has no sentinel.
type condition struct {
	name  string
	holds func(error) bool
}

func (c condition) String() string { return c.name }

var (
	aTimeout = condition{"a net.Error that is a timeout", isTimeout}
	// aFailure leaves out timeouts, or a step that hangs would pass.
	aFailure = condition{"an error, other than a timeout or EOF", func(err error) bool {
		return err != nil && !isTimeout(err) && err != io.EOF //nolint:errorlint // only a bare EOF is a clean end
	}}
)

func isTimeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}

func errorAs[E error]() condition {
	return condition{fmt.Sprintf("a %T", *new(E)), func(err error) bool {
		_, ok := errors.AsType[E](err)
		return ok
	}}
}

func errOf[T any](_ T, err error) error { return err }

// valueOf returns a call's error if it has one, and else its value.
func valueOf[T any](value T, err error) any {
	if err != nil {
		return err
	}
	return value
}

// setOf is for results whose order means nothing.
func setOf[T any](items []T) []string {
	var set []string
	for _, item := range items {
		set = append(set, fmt.Sprint(item))
	}
	slices.Sort(set)
	return set
}

// A journal lists what callbacks saw.
type journal struct {
	mu      sync.Mutex
	entries []string
}

func (j *journal) add(format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, fmt.Sprintf(format, args...))
}

func (j *journal) all() any {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.entries)
}

// distinct leaves out repeats.
func (j *journal) distinct() any {
	var firsts []string
	for _, entry := range j.all().([]string) {
		if !slices.Contains(firsts, entry) {
			firsts = append(firsts, entry)
		}
	}
	return firsts
}

// list is how a case writes out a journal or a set.
type list = []string
