package route

import (
	"fmt"
	"sync/atomic"
)

// Stages count the memory that they keep, so that one peer cannot take it all.
//
// What has come in is limited twice. Below a third of the limit, more is let in
// freely; above, large messages and new requests wait. Flow control keeps an honest
// peer under the limit itself, and the connection of one that passes it is closed.
// What is going out has the same limit, at which senders wait.

// syncStep is how far a connection's count may run from the node's.
const syncStep = 4 << 10

// wakeStep is how much must be released before a chain is woken to grant credit.
const wakeStep = 16 << 10

// An account is a connection's share of a count for the whole node.
type account struct{ bytes, reported int }

func (a *account) add(n int, node *atomic.Int64) {
	a.bytes += n
	if d := a.bytes - a.reported; d >= syncStep || d <= -syncStep || a.bytes == 0 && d != 0 {
		node.Add(int64(d))
		a.reported = a.bytes
	}
}

// Hold counts n received bytes that wait for the application, or releases them if
// n is negative. Flow control below the stage sees them as [Hop.Backlog].
func (h *Hop) Hold(n int) {
	h.held += n
	h.conn.charge(n)
	if n < 0 {
		if h.chain.freed -= n; h.chain.freed >= wakeStep && h.chain.err == nil {
			h.chain.freed = 0
			h.Wake()
		}
	}
}

// Pin is Hold for bytes that should not slow the sender.
func (h *Hop) Pin(n int) {
	h.pinned += n
	h.conn.charge(n)
}

// Backlog returns what the stages above hold.
func (h *Hop) Backlog() int {
	n := 0
	for h = h.above; h != nil; h = h.above {
		n += h.held
	}
	return n
}

// Fits reports whether the connection and the node can spare n more received bytes.
func (h *Hop) Fits(n int) bool {
	r := h.conn.router
	return h.conn.received.bytes+n <= r.limits.PeerBuffer/3 && int(r.received.Load())+n <= r.limits.NodeBuffer/3
}

// Queue counts n bytes that wait to be sent, or releases them if n is negative.
// It reports whether the connection and the node can spare more.
func (h *Hop) Queue(n int) bool {
	r := h.conn.router
	h.queued += n
	h.conn.queued.add(n, &r.queued)
	return h.conn.queued.bytes < r.limits.PeerBuffer && int(r.queued.Load()) < r.limits.NodeBuffer
}

func (c *Conn) charge(n int) {
	c.received.add(n, &c.router.received)
	if n <= 0 || c.received.bytes <= c.router.fairShare {
		return
	}
	switch limits := &c.router.limits; {
	case c.received.bytes > limits.PeerBuffer:
		c.root.Close(fmt.Errorf("%w: %d bytes buffered for one peer", ErrLimit, limits.PeerBuffer))
	case int(c.router.received.Load()) > limits.NodeBuffer:
		c.root.Close(fmt.Errorf("%w: %d bytes buffered for the node", ErrLimit, limits.NodeBuffer))
	}
}
