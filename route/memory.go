package route

// Stages count the memory that they keep, so that one peer cannot take it all.
//
// What has come in is shared out by package budget, which keeps honest peers waiting below
// the limits. Past those, a channel that adds to its backlog is closed, and further still
// the connection. What is going out has the same limits, at which senders wait.

import (
	"fmt"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/base/drop"
)

const (
	// wakeStep is how much must be released before a chain is woken to grant credit.
	wakeStep = 16 << 10
	// keepingUp is a backlog so small that its channel is not what fills the buffer.
	keepingUp = 4 << 10
)

// Hold counts n received bytes that wait for the application, or releases them if
// n is negative. Flow control below the stage sees them as [Hop.Backlog].
func (h *Hop) Hold(n int) {
	behind := h.held > keepingUp
	h.held += n
	h.chain.conn.memory.Add(n)
	if n > 0 {
		h.enforce(behind)
		return
	}
	h.chain.freed -= n
	if h.chain.freed >= wakeStep && h.chain.err == nil {
		h.chain.freed = 0
		h.Wake()
	}
}

// Pin is Hold for bytes that should not slow the sender.
func (h *Hop) Pin(n int) {
	h.pinned += n
	h.chain.conn.memory.Add(n)
	if n > 0 {
		h.enforce(false)
	}
}

// enforce closes the hop's chain if that is behind and the connection holds too much, and
// the connection if it holds far too much.
func (h *Hop) enforce(behind bool) {
	c, chain := h.chain.conn, h.chain
	switch pressure := c.memory.Pressure(); {
	case pressure == budget.Abuse:
		chain = &c.root
	case pressure == budget.FarOver && h.held+h.pinned > keepingUp:
	case pressure == budget.Within || !behind:
		return
	case pressure == budget.Over && c.memory.Excess() <= c.closedBytes(): // enough have been refused
		return
	}
	if chain.err == nil {
		c.drop(drop.BufferLimit)
		chain.Close(fmt.Errorf("%w: %s", ErrLimit, c.memory.Overrun()))
	}
}

// closedBytes returns what is held by chains that are closed, and not yet torn down.
func (c *Conn) closedBytes() (n int) {
	for _, chain := range c.group.Load().ended {
		if chain.conn.memory != c.memory {
			continue
		}
		for h := chain.top; h != nil; h = h.below {
			n += h.held + h.pinned
		}
	}
	return n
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
func (h *Hop) Fits(n int) bool { return h.chain.conn.memory.Spares(n) }

// Queue counts n bytes that wait to be sent, or releases them if n is negative.
// It reports whether the connection and the node can spare more.
func (h *Hop) Queue(n int) bool {
	h.queued += n
	return h.chain.conn.memory.Queue(n)
}
