package budget

// A large message gets its memory whole before it is read. It waits first for its turn
// among the connection's channels, and then for the connection's turn among the node's.

import (
	"context"

	"github.com/missive/missive/internal/fair"
	"github.com/missive/missive/internal/prop"
)

// Small is the size up to which a message needs no claim.
const Small = prop.MaxUnreliable + prop.Envelope

// A Kind of message has turns of its own.
type Kind int

const (
	// Inbound is a message for a handler.
	Inbound Kind = iota
	// Reply is one for a caller. That may be a handler which holds an inbound message, so
	// it must not wait for those.
	Reply
	kinds
)

// A Holder is one channel's large messages. They are only promised their bytes here:
// whoever keeps one also counts it, with [Account.Add].
type Holder struct {
	Account *Account
	Kind    Kind
	share   fair.Share
}

// A Claim is a message's wait for its turn.
type Claim struct {
	holder         *Holder
	atPeer, atNode fair.Claim
}

func (h *Holder) peerTurns() *fair.Semaphore { return &h.Account.turns[h.Kind] }

func (h *Holder) nodeTurns() (*fair.Semaphore, *fair.Share) {
	return &h.Account.node.turns[h.Kind], &h.Account.shares[h.Kind]
}

func (h *Holder) promise(size int) {
	h.Account.large.Add(int64(size))
	h.Account.node.large.Add(int64(size))
}

// Claim takes size bytes, and returns nil, if it is the holder's turn. Otherwise granted
// is called when it is, on a goroutine of its own.
func (h *Holder) Claim(size int, granted func()) *Claim {
	h.Account.node.mu.Lock()
	defer h.Account.node.mu.Unlock()
	turns, share := h.nodeTurns()
	if !turns.Contended() && h.peerTurns().TryTake(&h.share, size) {
		if turns.TryTake(share, size) {
			h.promise(size)
			return nil
		}
		h.peerTurns().Add(&h.share, -size)
	}
	c, waited := &Claim{holder: h}, false
	c.atPeer = fair.Claim{Units: size, Granted: func() { turns.Queue(share, &c.atNode) }}
	c.atNode = fair.Claim{Units: size, Granted: func() {
		h.promise(size)
		if waited {
			go granted()
		}
	}}
	h.peerTurns().Queue(&h.share, &c.atPeer)
	waited = c.atPeer.Waiting() || c.atNode.Waiting()
	if !waited {
		return nil
	}
	return c
}

// Cancel ends the wait, and gives the bytes back if they have been granted. It is called
// at most once.
func (c *Claim) Cancel() {
	h := c.holder
	h.Account.node.mu.Lock()
	defer h.Account.node.mu.Unlock()
	switch turns, share := h.nodeTurns(); {
	case c.atPeer.Waiting():
		h.peerTurns().Withdraw(&h.share, &c.atPeer)
	case c.atNode.Waiting():
		turns.Withdraw(share, &c.atNode)
		h.peerTurns().Add(&h.share, -c.atPeer.Units)
	default:
		h.add(-c.atPeer.Units)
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

// Add takes size bytes out of turn, for a message that is here already, or gives bytes
// back if size is negative.
func (h *Holder) Add(size int) {
	h.Account.node.mu.Lock()
	defer h.Account.node.mu.Unlock()
	h.add(size)
}

func (h *Holder) add(size int) {
	turns, share := h.nodeTurns()
	h.promise(size)
	turns.Add(share, size)
	h.peerTurns().Add(&h.share, size)
}

// Overdrawn reports whether the holder has all that it may, or more.
func (h *Holder) Overdrawn() bool {
	h.Account.node.mu.Lock()
	defer h.Account.node.mu.Unlock()
	turns, share := h.nodeTurns()
	return turns.Overdrawn(share) || h.peerTurns().Overdrawn(&h.share)
}

// Contended reports whether any message waits for what the holder has.
func (h *Holder) Contended() bool {
	h.Account.node.mu.Lock()
	defer h.Account.node.mu.Unlock()
	turns, _ := h.nodeTurns()
	return turns.Contended() || h.peerTurns().Contended()
}
