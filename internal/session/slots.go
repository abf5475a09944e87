package session

// A connection has so many places for running requests, and so many for channels. Who finds
// none waits, and no protocol can take them all. But waiting is a deadlock if those who
// hold the places are themselves waiting, through the peer, for those who want one. So a
// protocol that looks stuck in that way is refused instead.

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/missive/missive/internal/base/fair"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/route"
)

// watchEvery is how often a protocol that waits for a place is looked at.
const watchEvery = 500 * time.Millisecond

// A SlotOwner is the session that has the places. It is called under its own lock.
type SlotOwner interface {
	// Patience returns how long a protocol may go without taking or freeing a place before
	// it counts as stuck, or 0 if nothing suggests a deadlock.
	Patience(q *Quota) time.Duration
	// MakeRoom frees places that are not in use, if there are any.
	MakeRoom()
}

// Slots are shared among protocols. The session's lock guards them.
type Slots struct {
	what  string
	lock  sync.Locker
	owner SlotOwner
	turns fair.Semaphore
	// Most connections have one protocol, and so need no map.
	first  *Quota
	others map[string]*Quota
}

// Init readies zero places, which errors call what.
func (p *Slots) Init(what string, lock sync.Locker, owner SlotOwner) {
	p.what, p.lock, p.owner = what, lock, owner
}

// Resize makes the places so many. One protocol must leave reserve of them to the others.
func (p *Slots) Resize(total, reserve int) { p.turns.Resize(total, reserve) }

// RequestSlots returns the arguments of Resize for running requests. A limit too small to
// keep a tenth back has one more place, for a second protocol.
func (e *Env) RequestSlots() (total, reserve int) {
	if e.Requests < 10 {
		return e.Requests + 1, 1
	}
	return e.Requests, min(e.Requests/10, 16)
}

// SpareChannels returns how many channels other protocols may open when one has them all.
func (e *Env) SpareChannels() int { return min(e.Channels/64, 16) }

// Contended reports whether anybody waits for a place.
func (p *Slots) Contended() bool { return p.turns.Contended() }

// Starved reports whether a protocol waits that has no place at all.
func (p *Slots) Starved() bool { return p.turns.Starved() }

// Wake has all who wait ask again whether to give up.
func (p *Slots) Wake() {
	if p.first != nil {
		p.first.Wake()
	}
	for _, q := range p.others {
		q.Wake()
	}
}

// A Quota is one protocol's part of the places.
type Quota struct {
	// CallingBack counts the requests that holders are making of the same peer.
	CallingBack int
	// BlocksPeerUntil is how long the peer's word holds that its handlers wait for the protocol.
	BlocksPeerUntil time.Time

	places   *Slots
	protocol string
	share    fair.Share
	users    int

	waiters map[*wait.Cond]struct{}
	freed   wait.Cond
	watch   *time.Timer
	still   time.Time // since when no place was taken or freed; zero until somebody asks
	asked   time.Time
}

// Join returns a protocol's quota, which lasts until Leave and while it holds places.
func (p *Slots) Join(protocol string) *Quota {
	q := p.first
	if q == nil || q.protocol != protocol {
		q = p.others[protocol]
	}
	if q == nil {
		q = p.add(protocol)
	}
	q.users++
	return q
}

func (p *Slots) add(protocol string) *Quota {
	q := &Quota{places: p, protocol: protocol}
	switch {
	case p.first == nil:
		p.first = q
	case p.others == nil:
		p.others = map[string]*Quota{protocol: q}
	default:
		p.others[protocol] = q
	}
	return q
}

// Leave undoes Join.
func (q *Quota) Leave() {
	q.users--
	q.prune()
}

func (q *Quota) prune() {
	switch p := q.places; {
	case q.users > 0 || q.Held() > 0:
	case p.first == q:
		p.first = nil
	default:
		delete(p.others, q.protocol)
	}
}

// Held returns how many places the protocol has.
func (q *Quota) Held() int { return q.share.Held() }

// TryTake takes a place if that needs no wait.
func (q *Quota) TryTake() bool {
	if !q.places.turns.TryTake(&q.share, 1) {
		return false
	}
	q.still = time.Time{}
	return true
}

// Force takes a place whether or not there is one.
func (q *Quota) Force() { q.places.turns.Add(&q.share, 1) }

// Free gives a place back.
func (q *Quota) Free() {
	q.still = time.Time{}
	q.places.turns.Add(&q.share, -1)
	q.freed.Signal()
	q.prune()
}

// Take waits for a place, with the lock let go. It fails with giveUp's error, which it asks
// for first, last and whenever it is woken, or with route.ErrLimit if the protocol is stuck or
// ctx ends.
func (q *Quota) Take(ctx context.Context, giveUp func() error) error {
	if err := giveUp(); err != nil || q.TryTake() {
		return err
	}
	if err := q.awaitTurn(ctx, giveUp); err != nil {
		return err
	}
	err := giveUp()
	if err != nil {
		q.Free()
	}
	return err
}

func (q *Quota) awaitTurn(ctx context.Context, giveUp func() error) error {
	var granted wait.Cond
	claim := fair.Claim{Units: 1, Granted: granted.Signal}
	q.places.turns.Queue(&q.share, &claim)
	defer q.places.turns.Withdraw(&q.share, &claim)
	if q.waiters == nil {
		q.waiters = map[*wait.Cond]struct{}{}
	}
	q.waiters[&granted] = struct{}{}
	defer delete(q.waiters, &granted)
	q.places.owner.MakeRoom()
	for claim.Waiting() {
		if err := q.sleep(ctx, &granted, giveUp); err != nil {
			return err
		}
	}
	q.still = time.Time{}
	return nil
}

// AwaitFree waits until the protocol frees a place, or a while. It fails as Take does.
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
	if q.watch == nil {
		q.watch = time.AfterFunc(watchEvery, q.look)
	}
	if err := c.Wait(ctx, q.places.lock); err != nil {
		return fmt.Errorf("%w: %d %s: %w", route.ErrLimit, q.places.turns.Used(), q.places.what, err)
	}
	return nil
}

func (q *Quota) look() {
	q.places.lock.Lock()
	defer q.places.lock.Unlock()
	if !q.share.Waiting() && !q.freed.Waiting() {
		q.watch = nil
		return
	}
	q.watch.Reset(watchEvery)
	q.places.owner.MakeRoom()
	q.freed.Broadcast() // others may have freed what those wait for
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

// Stuck reports whether the holders seem to wait for those who wait for them.
func (q *Quota) Stuck() bool {
	now := time.Now()
	if q.still.IsZero() || now.Sub(q.asked) > 4*watchEvery { // only time spent waiting counts
		q.still = now
	}
	q.asked = now
	patience := q.places.owner.Patience(q)
	return patience > 0 && now.Sub(q.still) >= patience
}

// BlocksPeer reports whether the peer's handlers wait for the protocol's requests.
func (q *Quota) BlocksPeer() bool { return time.Now().Before(q.BlocksPeerUntil) }

// Deadlock explains why a stuck protocol is refused.
func (q *Quota) Deadlock() string {
	return fmt.Sprintf("%s has %d %s, which seem to wait for this one", q.protocol, q.Held(), q.places.what)
}

// How long a protocol's places may stand still, by how strong the evidence of a deadlock is.
const (
	sureDeadlock     = time.Second
	likelyDeadlock   = 8 * time.Second
	PossibleDeadlock = 2 * time.Minute
	// manyHolders are too many for as many requests back to the peer to be chance.
	manyHolders = 64
)

// HandlerPatience is SlotOwner.Patience for handlers, given how many requests the node
// is making of their peer.
func (e *Env) HandlerPatience(q *Quota, calls int) time.Duration {
	switch held := max(q.Held(), 1); {
	case q.CallingBack >= held && q.BlocksPeer():
		return sureDeadlock
	case calls >= held && held >= manyHolders: // without their handlers' contexts
		return likelyDeadlock
	case int(e.Calls.Load()) >= held: // by way of other peers
		return PossibleDeadlock
	}
	return 0
}

// ChannelPatience is SlotOwner.Patience for the channels that we open, given how many the
// peer has opened.
func (e *Env) ChannelPatience(q *Quota, theirs int) time.Duration {
	if q.Held() > 0 && theirs >= max(q.Held(), e.Channels/2) {
		return likelyDeadlock
	}
	return 0
}
