package session

// A connection has so many slots for the peer's running requests, and so many for our channels.
// A protocol that finds none waits, and no protocol can take them all.

import (
	"context"
	"fmt"
	"time"

	"github.com/missive/missive/internal/base/fair"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/route"
)

// recheckEvery is how often a protocol that waits for a slot is checked for a deadlock.
const recheckEvery = 500 * time.Millisecond

// Slots are shared among protocols. The session's lock guards them.
type Slots struct {
	core      *Core
	semaphore fair.Semaphore
	// Most connections have one protocol, and so need no map.
	first  *Quota
	others map[string]*Quota
}

func (c *Core) initSlots() {
	c.Outgoing.core, c.Running.core = c, c
	c.Outgoing.semaphore.Resize(c.Env.Channels, 0)
	// A limit too small to keep a tenth back has one more slot, for a second protocol.
	if requests := c.Env.Requests; requests < 10 {
		c.Running.semaphore.Resize(requests+1, 1)
	} else {
		c.Running.semaphore.Resize(requests, min(requests/10, 16))
	}
}

// SpareChannels returns how many channels other protocols may open when one has them all.
func (e *Env) SpareChannels() int { return min(e.Channels/64, 16) }

// AllowSpareChannels lets us open those too.
func (c *Core) AllowSpareChannels() {
	spare := c.Env.SpareChannels()
	c.Outgoing.semaphore.Resize(c.Env.Channels+spare, spare)
}

// IncomingIsFull reports whether the peer may open no more channels.
func (c *Core) IncomingIsFull() bool { return c.Incoming >= c.Env.Channels+c.Env.SpareChannels() }

func (s *Slots) areChannels() bool { return s == &s.core.Outgoing }

// String says what the slots are for, in errors.
func (s *Slots) String() string {
	if s.areChannels() {
		return "channels to one peer"
	}
	return "requests running"
}

// makeRoom frees slots that are not in use, if there are any.
func (s *Slots) makeRoom() {
	if s.areChannels() {
		s.core.self.MakeRoom()
	}
}

// Contended reports whether anybody waits for a slot.
func (s *Slots) Contended() bool { return s.semaphore.Contended() }

// Starved reports whether a protocol waits that has no slot at all.
func (s *Slots) Starved() bool { return s.semaphore.Starved() }

// Wake has all who wait ask again whether to give up.
func (s *Slots) Wake() {
	if s.first != nil {
		s.first.Wake()
	}
	for _, q := range s.others {
		q.Wake()
	}
}

// A Quota is one protocol's part of the slots.
type Quota struct {
	slots    *Slots
	protocol string
	share    fair.Share
	users    int

	waiters map[*wait.Cond]struct{}
	freed   wait.Cond
	recheck *time.Timer
	evidence
}

// Join returns a protocol's quota, which lasts until Leave and while it holds slots.
func (s *Slots) Join(protocol string) *Quota {
	q := s.first
	if q == nil || q.protocol != protocol {
		q = s.others[protocol]
	}
	if q == nil {
		q = s.add(protocol)
	}
	q.users++
	return q
}

func (s *Slots) add(protocol string) *Quota {
	q := &Quota{slots: s, protocol: protocol}
	switch {
	case s.first == nil:
		s.first = q
	case s.others == nil:
		s.others = map[string]*Quota{protocol: q}
	default:
		s.others[protocol] = q
	}
	return q
}

// Leave undoes Join.
func (q *Quota) Leave() {
	q.users--
	q.prune()
}

func (q *Quota) prune() {
	switch s := q.slots; {
	case q.users > 0 || q.Held() > 0:
	case s.first == q:
		s.first = nil
	default:
		delete(s.others, q.protocol)
	}
}

// Held returns how many slots the protocol has.
func (q *Quota) Held() int { return q.share.Held() }

// Force takes a slot whether or not there is one.
func (q *Quota) Force() { q.slots.semaphore.Add(&q.share, 1) }

// Free gives a slot back.
func (q *Quota) Free() {
	q.onProgress()
	q.slots.semaphore.Add(&q.share, -1)
	q.freed.Signal()
	q.prune()
}

// Take waits for a slot, with the lock released. It fails with giveUp's error, which it asks
// for first, last and whenever it is woken, or with route.ErrLimit if the protocol is stuck or
// ctx ends.
func (q *Quota) Take(ctx context.Context, giveUp func() error) error {
	if err := giveUp(); err != nil {
		return err
	}
	taken := q.slots.semaphore.TryTake(&q.share, 1)
	if taken {
		q.onProgress()
		return nil
	}
	if err := q.awaitGrant(ctx, giveUp); err != nil {
		return err
	}
	q.onProgress()
	err := giveUp()
	if err != nil {
		q.Free()
	}
	return err
}

func (q *Quota) awaitGrant(ctx context.Context, giveUp func() error) error {
	var granted wait.Cond
	claim := fair.Claim{Units: 1, Granted: granted.Signal}
	q.slots.semaphore.Queue(&q.share, &claim)
	defer q.slots.semaphore.Withdraw(&q.share, &claim)
	if q.waiters == nil {
		q.waiters = map[*wait.Cond]struct{}{}
	}
	q.waiters[&granted] = struct{}{}
	defer delete(q.waiters, &granted)
	q.slots.makeRoom()
	for claim.Waiting() {
		if err := q.sleep(ctx, &granted, giveUp); err != nil {
			return err
		}
	}
	return nil
}

// AwaitFree waits until the protocol frees a slot, or for a while. It fails as Take does.
func (q *Quota) AwaitFree(ctx context.Context, giveUp func() error) error {
	return q.sleep(ctx, &q.freed, giveUp)
}

func (q *Quota) sleep(ctx context.Context, c *wait.Cond, giveUp func() error) error {
	if err := giveUp(); err != nil {
		return err
	}
	if q.Stuck() {
		return fmt.Errorf("%w: %s", route.ErrLimit, q.Deadlock())
	}
	if q.recheck == nil {
		q.recheck = time.AfterFunc(recheckEvery, q.onRecheck)
	}
	if err := c.Wait(ctx, q.slots.core.lock); err != nil {
		return fmt.Errorf("%w: %d %v: %w", route.ErrLimit, q.slots.semaphore.Used(), q.slots, err)
	}
	return nil
}

func (q *Quota) onRecheck() {
	q.slots.core.lock.Lock()
	defer q.slots.core.lock.Unlock()
	if !q.share.Waiting() && !q.freed.Waiting() {
		q.recheck = nil
		return
	}
	q.recheck.Reset(recheckEvery)
	q.slots.makeRoom()
	q.freed.Broadcast() // other protocols may have freed the memory that those wait for
	if q.Stuck() {
		q.Wake()
	}
}

// Wake is Slots.Wake for the protocol alone.
func (q *Quota) Wake() {
	for granted := range q.waiters {
		granted.Signal()
	}
	q.freed.Broadcast()
}
