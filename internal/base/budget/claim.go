package budget

// A large message gets its memory whole before it is read. It queues first among its
// connection's channels, and then among the node's connections.

import (
	"context"

	"github.com/missive/missive/internal/base/fair"
	"github.com/missive/missive/internal/wire"
)

// Small is the size up to which a message needs no claim.
const Small = wire.MaxUnreliable + wire.Envelope

// A Kind of message has queues of its own.
type Kind int

const (
	// Inbound is a message for a handler.
	Inbound Kind = iota
	// Reply is one for a caller. That may be a handler which holds an inbound message, so
	// it must not wait for those.
	Reply
)

// Each kind has one queue for messages up to modest, and one for the rest, so that a quick
// message never waits behind slow ones. Portions are their sixteenths of a limit.
const (
	modest    = 1<<20 + wire.Envelope
	numQueues = 4
)

var portions = [numQueues]int{4, 6, 1, 2}

// A Holder is one channel's large messages. They are only promised their bytes here:
// whoever keeps one also counts it, with [Account.Add].
type Holder struct {
	Account *Account
	Kind    Kind
	shares  [2]fair.Share
}

// A queue is a semaphore, and the waiter's share of it.
type queue struct {
	*fair.Semaphore
	share *fair.Share
}

// queuesFor returns where a message of this size waits, or of minus this size.
func (h *Holder) queuesFor(size int) (atPeer, atNode queue) {
	class := 0
	if max(size, -size) > modest {
		class = 1
	}
	a, index := h.Account, 2*int(h.Kind)+class
	a.share()
	return queue{&a.queues[index], &h.shares[class]}, queue{&a.node.queues[index], &a.shares[index]}
}

func (h *Holder) promise(size int) {
	h.Account.large.Add(int64(size))
	h.Account.node.large.Add(int64(size))
}

// A Claim is a message's wait for memory.
type Claim struct {
	holder         *Holder
	atPeer, atNode fair.Claim
}

// Claim takes size bytes, and returns nil, if the holder need not wait. Otherwise granted
// is called once it has them, on a goroutine of its own.
func (h *Holder) Claim(size int, granted func()) *Claim {
	h.Account.node.mu.Lock()
	defer h.Account.node.mu.Unlock()
	peer, node := h.queuesFor(size)
	c, waited := &Claim{holder: h}, false
	c.atPeer = fair.Claim{Units: size, Granted: func() { node.Queue(node.share, &c.atNode) }}
	c.atNode = fair.Claim{Units: size, Granted: func() {
		h.promise(size)
		if waited {
			go granted()
		}
	}}
	peer.Queue(peer.share, &c.atPeer)
	waited = c.atPeer.Waiting() || c.atNode.Waiting()
	if !waited {
		return nil
	}
	return c
}

// Cancel ends the wait, and gives the bytes back if they have been granted. It is called
// at most once.
func (c *Claim) Cancel() {
	h, size := c.holder, c.atPeer.Units
	h.Account.node.mu.Lock()
	defer h.Account.node.mu.Unlock()
	switch peer, node := h.queuesFor(size); {
	case c.atPeer.Waiting():
		peer.Withdraw(peer.share, &c.atPeer)
	case c.atNode.Waiting():
		node.Withdraw(node.share, &c.atNode)
		peer.Add(peer.share, -size)
	default:
		h.add(-size)
	}
}

// Await is Claim for a caller that can block.
func (h *Holder) Await(ctx context.Context, size int) error {
	granted := make(chan struct{})
	c := h.Claim(size, func() { close(granted) })
	if c == nil {
		return nil
	}
	select {
	case <-granted:
		return nil
	case <-ctx.Done():
		c.Cancel()
		return context.Cause(ctx)
	}
}

// Add takes a message's bytes without waiting, if it is here already, or gives them back
// if size is negative.
func (h *Holder) Add(size int) {
	h.Account.node.mu.Lock()
	defer h.Account.node.mu.Unlock()
	h.add(size)
}

func (h *Holder) add(size int) {
	peer, node := h.queuesFor(size)
	h.promise(size)
	node.Add(node.share, size)
	peer.Add(peer.share, size)
}

// Overdrawn reports whether the holder has all that it may, or more, for messages of this size.
func (h *Holder) Overdrawn(size int) bool {
	h.Account.node.mu.Lock()
	defer h.Account.node.mu.Unlock()
	peer, node := h.queuesFor(size)
	return node.Overdrawn(node.share) || peer.Overdrawn(peer.share)
}

// Contended reports whether any message waits for what one of this size holds.
func (h *Holder) Contended(size int) bool {
	h.Account.node.mu.Lock()
	defer h.Account.node.mu.Unlock()
	peer, node := h.queuesFor(size)
	return node.Contended() || peer.Contended()
}
