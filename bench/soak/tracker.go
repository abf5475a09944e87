package main

import (
	"errors"
	"fmt"
	"sync"
)

// A status is what is known of one message.
type status uint8

const (
	accepted    status = 1 << iota // Send returned nil
	unsent                         // Send reported an earlier loss, and so sent nothing
	acked                          // Flush or Close said that it had arrived
	arrived                        // at a handler
	afterReport                    // the first since a loss was reported, or its sender started
)

// A tracker holds the status of each message from one member to another, across their restarts.
type tracker struct {
	name    string
	verdict *verdict

	mu         sync.Mutex
	statuses   []status // by number; allocated once, so that it does not count as growth
	open       int      // the first that no Flush or Close has reported on
	reported   bool     // since the last accepted message
	ackedCount int
}

func (l *tracker) next() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.statuses = append(l.statuses, 0)
	return len(l.statuses) - 1
}

func (l *tracker) accept(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.statuses[n] |= accepted
	if l.reported {
		l.statuses[n] |= afterReport
	}
	l.reported = false
}

func (l *tracker) reportInstead(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.statuses[n] |= unsent
	l.reported = true
}

// onFlushed records what Flush or Close reported of the messages since the last report.
func (l *tracker) onFlushed(delivered bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for ; l.open < len(l.statuses); l.open++ {
		if delivered && l.statuses[l.open]&accepted != 0 {
			l.statuses[l.open] |= acked
			l.ackedCount++
		}
	}
	l.reported = l.reported || !delivered
}

func (l *tracker) progress() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ackedCount
}

func (l *tracker) arrive(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.statuses[n]&arrived != 0 {
		l.verdict.fail("%s: message %d arrived twice", l.name, n)
	}
	l.statuses[n] |= arrived
}

type tally struct{ acked, doubted, doubtedArrived, refused int }

// judge is called once nothing more can arrive.
func (l *tracker) judge(t *tally) {
	hole := -1
	for n, f := range l.statuses {
		came := f&arrived != 0
		if f&afterReport != 0 {
			hole = -1
		}
		switch {
		case f&accepted == 0:
			t.refused++
			if came && f&unsent != 0 {
				l.verdict.fail("%s: message %d arrived, though Send sent nothing", l.name, n)
			}
			continue
		case f&acked != 0:
			t.acked++
			if !came {
				l.verdict.fail("%s: message %d was acknowledged, and never arrived", l.name, n)
			}
		default:
			t.doubted++
			if came {
				t.doubtedArrived++
			}
		}
		if !came {
			hole = n
		} else if hole >= 0 {
			l.verdict.fail("%s: message %d arrived after the unreported loss of %d", l.name, n, hole)
			hole = -1
		}
	}
}

// A verdict collects broken promises.
type verdict struct {
	mu    sync.Mutex
	first []error
	count int
}

func (v *verdict) fail(format string, args ...any) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.count++
	if v.count <= 20 {
		v.first = append(v.first, fmt.Errorf(format, args...))
	}
}

func (v *verdict) err() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.count == 0 {
		return nil
	}
	return fmt.Errorf("%d broken promises, beginning with:\n%w", v.count, errors.Join(v.first...))
}
