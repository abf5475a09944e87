package path

import (
	"time"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/message"
)

const (
	baseMTU = 1200 // assumed of every path
	// A size is too large once this many probes in a row went unanswered while the
	// peer's packets still arrived. So neither random loss nor an outage lowers the MTU.
	maxProbes = 6
	// The size in use is probed once this many packets like it were lost, and none arrived.
	blackHoleLosses = 3
	// Up to the transport's MTU, the search ends once that is known to within this many bytes.
	usualPrecision = 16
	firstProbe     = 250 * time.Millisecond // sooner if packets are being filled
	raiseEvery     = time.Minute
	maxMTU         = 65000
	// Sizes beyond the transport's MTU are costly to probe, and most paths lack them. So they are
	// tried after so many full packets, and again after so many more.
	firstJumbo, nextJumbo = 64, 64 << 10
)

// mtuSearch finds the largest datagram that the path carries (RFC 8899), and keeps
// it in the connection's context. No size is used before it has been verified.
type mtuSearch struct {
	conn     *message.Context
	overhead int // of the layers below
	usual    int // the transport's MTU
	ceiling  int // of the search: usual, or up to the interface's MTU
	jumboIn  int // full packets

	good, bad int // the size in use, and the least that is known to be too large
	probing   int // the size of the probe in flight, or 0
	probedAt  time.Time
	failures  int       // of probes of that size
	dueAt     time.Time // when to call nextProbe
	deferred  bool      // the search has yet to begin, and a full packet begins it at once

	lostSize, lostCount int // of the large packets lost since one like them arrived
}

func (p *mtuSearch) start(conn *message.Context, overhead int) {
	p.conn = conn
	p.overhead = overhead
	p.usual = min(conn.MTU(), maxMTU)
	p.useBase()
}

func (p *mtuSearch) useBase() {
	p.ceiling = p.usual
	p.bad = min(p.bad, p.ceiling+1)
	p.use(min(baseMTU, p.usual))
}

func (p *mtuSearch) use(size int) {
	p.good = size
	p.lostCount = 0
	p.conn.SetMTU(size)
}

// restart begins the search on a path of which nothing is known.
func (p *mtuSearch) restart(now time.Time) {
	p.useBase()
	p.bad = p.ceiling + 1
	p.probing = 0
	p.dueAt = now.Add(firstProbe)
	p.deferred = true
	p.jumboIn = firstJumbo
}

// onPacketFull notes that a larger packet would have been of use.
func (p *mtuSearch) onPacketFull(now time.Time) {
	p.jumboIn = max(p.jumboIn-1, 0)
	if p.deferred {
		p.dueAt = now
		p.deferred = false
	}
}

func (p *mtuSearch) wantsJumbo() bool { return p.jumboIn == 0 && p.good == p.ceiling && p.probing == 0 }

// tryJumbo extends the search to what the interface takes, if that is much more.
func (p *mtuSearch) tryJumbo(now time.Time, interfaceMTU int) {
	p.jumboIn = nextJumbo
	size := min(interfaceMTU, maxMTU)
	if size-p.good > p.good/8 {
		p.ceiling = size
		p.bad = size + 1
		p.dueAt = now
	}
}

// precision returns how closely the MTU must be known for the search to end.
func (p *mtuSearch) precision() int {
	if p.ceiling > p.usual {
		return p.good / 8
	}
	return usualPrecision
}

// detectBlackHole probes the size in use if packets that large have stopped arriving.
func (p *mtuSearch) detectBlackHole(now time.Time, sizes packetSizes) {
	if sizes.maxLost+p.overhead > baseMTU {
		p.lostSize = sizes.maxLost
		p.lostCount += sizes.lostNearMax
	}
	if sizes.maxAcked >= p.lostSize {
		p.lostCount = 0
	}
	if p.lostCount >= blackHoleLosses && p.good > baseMTU && p.probing != p.good {
		p.probing = p.good
		p.failures = 0
		p.probedAt = now
		p.dueAt = wait.Earliest(p.dueAt, now)
	}
}

// nextProbe is called at dueAt, and returns the size to probe, or 0.
func (p *mtuSearch) nextProbe(now, lastReceived time.Time, timeout time.Duration) int {
	p.deferred = false
	silent := p.probing != 0 && !lastReceived.After(p.probedAt)
	if p.probing != 0 && !silent {
		p.failures++
		if p.failures == maxProbes {
			p.bad = p.probing
			p.probing = 0
			if p.bad == p.good {
				p.useBase()
			}
		}
	}
	if p.probing == 0 {
		p.failures = 0
		switch {
		case p.bad > p.ceiling && p.good < p.ceiling:
			p.probing = p.ceiling
		case p.bad-p.good > p.precision():
			p.probing = (p.good + p.bad) / 2
		default:
			p.ceiling = max(p.usual, p.good)
			p.bad = p.ceiling + 1
			p.dueAt = now.Add(raiseEvery)
			return 0
		}
	}
	if silent {
		timeout = max(timeout, now.Sub(lastReceived)/2)
	}
	p.probedAt = now
	p.dueAt = now.Add(timeout)
	return p.probing
}

// onVerified takes the peer's answer to a probe.
func (p *mtuSearch) onVerified(now time.Time, size int) {
	if size == p.probing && size != 0 {
		p.use(size)
		p.probing = 0
		p.dueAt = now
	}
}
