// Package budget counts the memory that a node spends on what its peers send, whatever
// protocols they speak, and shares it out. It is safe for concurrent use.
//
// The same rules hold for the node's limit and for each connection's:
//
//	messages over 1 MiB     queue for 3/8 of it, and replies for 1/8        (claim.go)
//	others over 68 KiB      likewise, for 1/4 and 1/16
//	flow-control windows    grow by 1/4 at most                             (lease.go)
//	more requests           start while all but those messages is under 1/4
//
// That keeps honest senders waiting below the limit. Past it channels are refused, and
// a quarter further the connection is closed.
package budget

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/missive/missive/internal/base/fair"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/message"
)

// Key holds a connection's account, in its context.
var Key = message.NewKey[*Account]("memory account")

// stepBits makes a connection tell the node of each 4 KiB, and not of each message.
const stepBits = 12

// A meter is the count for a node or for a connection.
type meter struct {
	limit int
	used  atomic.Int64
	large atomic.Int64 // of the limit, what large messages hold or have been promised

	*sharing // under the node's lock; nil until it is needed, which for most connections is never
}

// sharing is who has the meter's memory, and who waits for it.
type sharing struct {
	queues [numQueues]fair.Semaphore
	growth leases
	shares [numQueues]fair.Share // a connection's, of the node's queues
}

func (l *meter) share() {
	if l.sharing != nil {
		return
	}
	l.sharing = new(sharing)
	for index, sixteenths := range portions {
		l.queues[index].Resize(l.limit/16*sixteenths, l.limit/32*sixteenths)
	}
}

// spares reports whether n more bytes leave all but large messages within their part.
func (l *meter) spares(n int) bool { return int(l.used.Load()-l.large.Load())+n <= l.limit/4 }

// excess returns how far the meter is past its limit. A small limit still lets in one
// message and one reply of any size up to it, so their overrun is not held against it.
func (l *meter) excess() int {
	lone := min(int(l.large.Load()), 2*min(l.limit, wire.MaxMessage))
	return int(l.used.Load()) - max(0, lone-l.limit/2) - l.limit
}

func (l *meter) pressure() Pressure {
	switch excess := l.excess(); {
	case excess <= 0:
		return Within
	case excess > max(l.limit/4, 1<<20):
		return Abuse
	case excess <= max(l.limit/16, 256<<10):
		return Over
	}
	return FarOver
}

// Pressure says how a count stands to its limit.
type Pressure int

// The degrees of pressure.
const (
	Within Pressure = iota
	// Over the limit, a channel whose reader is behind may not add to it.
	Over
	// FarOver it, none may add more than a little.
	FarOver
	// Abuse is where only a peer gets that goes on in spite of refusals.
	Abuse
)

// A Node is the budget of all connections together.
type Node struct {
	mu sync.Mutex // taken after a connection's lock
	meter
	queued    atomic.Int64 // bytes that wait to be sent
	peerLimit int
	// fairShare is what a connection may hold even when the node is full.
	fairShare int
}

// NewNode returns a budget of limit bytes for so many connections, each within peerLimit.
func NewNode(limit, peerLimit, conns int) *Node {
	n := &Node{peerLimit: peerLimit, fairShare: min(limit/conns, peerLimit)}
	n.limit = limit
	n.share()
	return n
}

// An Account is one connection's part of the budget.
type Account struct {
	// MayLapse says that the peer gives up a grant which it is told will lapse. The
	// connection's lock guards it.
	MayLapse bool

	node *Node
	meter
	queued int64 // bytes that wait to be sent; the connection's lock guards it
}

// Open makes a zero account part of n.
func (a *Account) Open(n *Node) {
	a.node, a.limit = n, n.peerLimit
}

// Add counts n received bytes, or releases them if n is negative.
func (a *Account) Add(n int) {
	report(&a.node.used, a.used.Add(int64(n)), n)
}

// Used returns how many received bytes are counted.
func (a *Account) Used() int { return int(a.used.Load()) }

// Queue counts n bytes that wait to be sent, or releases them if n is negative. It reports whether
// the connection and the node are below their limits for those. It needs the connection's lock.
func (a *Account) Queue(n int) bool {
	a.queued += int64(n)
	report(&a.node.queued, a.queued, n)
	return int(a.queued) < a.limit && int(a.node.queued.Load()) < a.node.limit
}

// report updates a node's count, now that a connection's has changed by n to total.
func report(node *atomic.Int64, total int64, n int) {
	if steps := total>>stepBits - (total-int64(n))>>stepBits; steps != 0 {
		node.Add(steps << stepBits)
	}
}

// Spares reports whether the connection and the node can spare n more bytes for
// something that could wait.
func (a *Account) Spares(n int) bool {
	return a.Used()+n <= a.node.fairShare/2 || a.spares(n) && a.node.spares(n)
}

// Pressure says whether the connection holds too much, for its own limit or the node's.
func (a *Account) Pressure() Pressure {
	if a.Used() <= a.node.fairShare {
		return Within
	}
	return max(a.pressure(), a.node.pressure())
}

// Excess returns how many bytes must be released for the connection and the node to be within their limits.
func (a *Account) Excess() int { return max(a.excess(), a.node.excess()) }

// NodeIsOver reports whether the node is past its limit, and the connection past its share.
func (a *Account) NodeIsOver() bool {
	return a.Used() > a.node.fairShare && a.node.excess() > 0
}

// Overrun names the limit that the connection is past.
func (a *Account) Overrun() string {
	if a.excess() > 0 {
		return fmt.Sprintf("%d bytes buffered for one peer", a.limit)
	}
	return fmt.Sprintf("%d bytes buffered for the node", a.node.limit)
}

// Largest returns the size above which no message can be let in.
func (a *Account) Largest() int { return min(a.limit, a.node.limit) }
