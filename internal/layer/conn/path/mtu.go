package path

import (
	"time"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/message"
)

const (
	baseMTU = 1200 // assumed of every path
	// A size is too large once this many probes in a row went unanswered while the
	// peer was heard. So neither random loss nor an outage lowers the MTU.
	maxProbes = 6
	// The size in use is probed once this many packets like it were lost, and none arrived.
	suspicious = 3
	precision  = 16
	firstProbe = 250 * time.Millisecond // sooner if packets are being filled
	raiseEvery = time.Minute
)

// mtuSearch finds the largest datagram that the path carries (RFC 8899), and keeps
// it in the connection's context. No size is used before it has been verified.
type mtuSearch struct {
	conn      *message.Context
	overhead  int // of the layers below
	ceiling   int
	good, bad int
	probing   int // the size of the probe in flight, or 0
	probedAt  time.Time
	failures  int
	dueAt     time.Time
	lazy      bool // dueAt may be brought forward

	lostSize, lost int
}

func (p *mtuSearch) start(conn *message.Context, overhead int) {
	p.conn, p.overhead, p.ceiling = conn, overhead, min(conn.MTU(), 65000)
	p.use(min(baseMTU, p.ceiling))
}

func (p *mtuSearch) use(size int) {
	p.good, p.lost = size, 0
	p.conn.SetMTU(size)
}

func (p *mtuSearch) restart(now time.Time) {
	p.bad, p.probing, p.dueAt, p.lazy = p.ceiling+1, 0, now.Add(firstProbe), true
}

// wanted says that a larger packet would have been of use.
func (p *mtuSearch) wanted(now time.Time) {
	if p.lazy {
		p.dueAt, p.lazy = now, false
	}
}

// observe looks for a black hole.
func (p *mtuSearch) observe(now time.Time, o outcome) {
	if o.largestLost+p.overhead > baseMTU {
		p.lostSize, p.lost = o.largestLost, p.lost+o.lost
	}
	if o.largestAcked >= p.lostSize {
		p.lost = 0
	}
	if p.lost >= suspicious && p.good > baseMTU && p.probing != p.good {
		p.probing, p.failures, p.probedAt, p.dueAt = p.good, 0, now, wait.Earliest(p.dueAt, now)
	}
}

// next is called at dueAt, and returns the size to probe, or 0.
func (p *mtuSearch) next(now, heard time.Time, timeout time.Duration) int {
	p.lazy = false
	silent := p.probing != 0 && !heard.After(p.probedAt)
	if p.probing != 0 && !silent {
		p.failures++
		if p.failures == maxProbes {
			p.bad, p.probing = p.probing, 0
			if p.bad == p.good {
				p.use(baseMTU)
			}
		}
	}
	if p.probing == 0 {
		p.failures = 0
		switch {
		case p.bad > p.ceiling && p.good < p.ceiling:
			p.probing = p.ceiling
		case p.bad-p.good > precision:
			p.probing = (p.good + p.bad) / 2
		default:
			p.bad, p.dueAt = p.ceiling+1, now.Add(raiseEvery)
			return 0
		}
	}
	if silent {
		timeout = max(timeout, now.Sub(heard)/2)
	}
	p.probedAt, p.dueAt = now, now.Add(timeout)
	return p.probing
}

func (p *mtuSearch) verified(now time.Time, size int) {
	if size == p.probing && size != 0 {
		p.use(size)
		p.probing, p.dueAt = 0, now
	}
}
