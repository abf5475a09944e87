package main

import (
	"errors"
	"fmt"
	"sync"
)

// A fate is what is known of one message.
type fate uint8

const (
	accepted    fate = 1 << iota // Send returned nil
	unsent                       // Send reported an earlier loss, and so sent nothing
	vouched                      // by Flush or Close
	arrived                      // at a handler
	afterReport                  // the first since a loss was reported, or its sender started
)

// A ledger holds the fate of each message from one member to another, over all their lives.
type ledger struct {
	name    string
	verdict *verdict

	mu       sync.Mutex
	fates    []fate // by number; allocated once, so that it does not count as growth
	open     int    // the first that no Flush or Close has spoken of
	reported bool   // since the last accepted message
	vouches  int
}

func (l *ledger) next() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fates = append(l.fates, 0)
	return len(l.fates) - 1
}

func (l *ledger) accept(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fates[n] |= accepted
	if l.reported {
		l.fates[n] |= afterReport
	}
	l.reported = false
}

func (l *ledger) reportInstead(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fates[n] |= unsent
	l.reported = true
}

// settle takes the word of Flush or Close on the messages since the last such word.
func (l *ledger) settle(delivered bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for ; l.open < len(l.fates); l.open++ {
		if delivered && l.fates[l.open]&accepted != 0 {
			l.fates[l.open] |= vouched
			l.vouches++
		}
	}
	l.reported = l.reported || !delivered
}

func (l *ledger) progress() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.vouches
}

func (l *ledger) arrive(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fates[n]&arrived != 0 {
		l.verdict.fail("%s: message %d arrived twice", l.name, n)
	}
	l.fates[n] |= arrived
}

type tally struct{ vouched, doubted, doubtedArrived, refused int }

// judge is called once nothing more can arrive.
func (l *ledger) judge(t *tally) {
	hole := -1
	for n, f := range l.fates {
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
		case f&vouched != 0:
			t.vouched++
			if !came {
				l.verdict.fail("%s: message %d was vouched for, and never arrived", l.name, n)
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
