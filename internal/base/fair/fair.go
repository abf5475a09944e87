// Package fair shares something scarce among owners, so that none can starve the rest.
package fair

import (
	"container/list"

	"github.com/missive/missive/internal/base/heap"
)

// A Semaphore hands out units. The owner that holds the fewest goes first, and then the
// claim that has waited longest. An owner must leave as many units free as it holds, up
// to a reserve, so there is room for a newcomer however long the others keep theirs.
//
// The caller's lock guards a semaphore, its shares and their claims.
type Semaphore struct {
	limit, reserve int

	used    int
	waiting heap.Heap[*Share] // those that have claims
	tickets uint64
}

// A Share is what one owner holds and waits for. The zero value is empty.
type Share struct {
	held   int
	claims *list.List // of *Claim; nil while the share has none
	index  int        // in the heap
}

// Held returns how many units the owner has.
func (sh *Share) Held() int { return sh.held }

// Waiting reports whether the owner has a claim that waits.
func (sh *Share) Waiting() bool { return sh.claims != nil }

func (sh *Share) next() *Claim { return sh.claims.Front().Value.(*Claim) }

// Less implements heap.Element, for shares that have claims.
func (sh *Share) Less(other *Share) bool {
	if sh.held != other.held {
		return sh.held < other.held
	}
	return sh.next().ticket < other.next().ticket
}

// SetIndex implements heap.Element.
func (sh *Share) SetIndex(i int) { sh.index = i }

// A Claim is a wait for units.
type Claim struct {
	Units int
	// Granted is called, under the lock, once the units are the owner's.
	Granted func()

	ticket  uint64
	element *list.Element
}

// Waiting reports whether the claim waits.
func (c *Claim) Waiting() bool { return c.element != nil }

// Resize sets how many units there are, and the reserve.
func (s *Semaphore) Resize(limit, reserve int) {
	s.limit, s.reserve = limit, reserve
	s.grant()
}

// Used returns how many units are held.
func (s *Semaphore) Used() int { return s.used }

// Contended reports whether any claim waits.
func (s *Semaphore) Contended() bool { return len(s.waiting) > 0 }

// Starved reports whether an owner that holds nothing waits.
func (s *Semaphore) Starved() bool { return s.Contended() && s.waiting[0].held == 0 }

// fits lets a claim for more than there is have everything, or it would wait for ever.
func (s *Semaphore) fits(sh *Share, units int) bool {
	return s.used == 0 || s.used+units+min(sh.held, s.reserve) <= s.limit
}

// Overdrawn reports whether the owner has more than TryTake would have given it.
func (s *Semaphore) Overdrawn(sh *Share) bool { return s.used+min(sh.held, s.reserve) > s.limit }

// TryTake takes units if they fit and no waiting owner goes before this one.
func (s *Semaphore) TryTake(sh *Share, units int) bool {
	if !s.fits(sh, units) || len(s.waiting) > 0 && s.waiting[0].held <= sh.held {
		return false
	}
	s.Add(sh, units)
	return true
}

// Add takes units whether or not they fit, or gives them back if units is negative.
func (s *Semaphore) Add(sh *Share, units int) {
	s.used += units
	sh.held += units
	if sh.Waiting() {
		s.waiting.Fix(sh.index)
	}
	s.grant()
}

// Queue makes a claim wait. It may be granted before Queue returns.
func (s *Semaphore) Queue(sh *Share, c *Claim) {
	s.tickets++
	c.ticket = s.tickets
	if sh.Waiting() {
		c.element = sh.claims.PushBack(c)
		return
	}
	sh.claims = list.New()
	c.element = sh.claims.PushBack(c)
	s.waiting.Push(sh)
	s.grant()
}

// Withdraw takes a claim out of the queue, if it is there.
func (s *Semaphore) Withdraw(sh *Share, c *Claim) {
	if c.Waiting() {
		s.leave(sh, c)
		s.grant()
	}
}

func (s *Semaphore) leave(sh *Share, c *Claim) {
	sh.claims.Remove(c.element)
	c.element = nil
	if sh.claims.Len() > 0 {
		s.waiting.Fix(sh.index)
		return
	}
	s.waiting.Remove(sh.index)
	sh.claims = nil
}

func (s *Semaphore) grant() {
	for len(s.waiting) > 0 {
		sh := s.waiting[0]
		c := sh.next()
		if !s.fits(sh, c.Units) {
			return
		}
		s.used += c.Units
		sh.held += c.Units
		s.leave(sh, c)
		c.Granted()
	}
}
