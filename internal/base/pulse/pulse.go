// Package pulse records a connection's signs of life. They are taken at the wire: over a
// slow link a record or a frame may take longer to arrive than a peer may be silent.
package pulse

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/missive/missive/message"
)

// Key holds the pulse in a connection's context. The router keeps one for each byte
// stream, unless the transport does so itself.
var Key = message.NewKey[*Pulse]("pulse")

// A Pulse is safe for concurrent use.
type Pulse struct {
	began time.Time
	last  atomic.Int64 // since began
	moved atomic.Int64 // bytes known to have crossed, in either direction
}

// New returns the pulse of a connection that has just opened.
func New() *Pulse { return &Pulse{began: time.Now()} }

// Arrived records that n bytes have come from the peer.
func (p *Pulse) Arrived(now time.Time, n int) {
	p.last.Store(int64(now.Sub(p.began)))
	p.moved.Add(int64(n))
}

// Delivered records that n more of our bytes are known to have reached the peer.
func (p *Pulse) Delivered(n int64) { p.moved.Add(n) }

// Last returns when bytes last arrived.
func (p *Pulse) Last() time.Time { return p.began.Add(time.Duration(p.last.Load())) }

const (
	// busyRate, in bytes a second, tells a slow link at work from one with only heartbeats.
	busyRate = 512
	// maxBacklog is the most that is thought to stand in the way of anything on a slow link.
	maxBacklog = 1 << 20
)

// AfterFunc is time.AfterFunc for a wait on the peer, which may be held up behind other
// data. It starts again after each period in which the link was busy, until any backlog
// must have crossed. F is not called once stop has returned.
func (p *Pulse) AfterFunc(period time.Duration, f func()) (stop func()) {
	var (
		mu      sync.Mutex
		timer   *time.Timer
		stopped bool
	)
	first := p.moved.Load()
	previous := first
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(period, func() {
		mu.Lock()
		defer mu.Unlock()
		moved := p.moved.Load()
		busy := float64(moved-previous) >= busyRate*period.Seconds()
		previous = moved
		switch {
		case stopped:
		case busy && moved-first < maxBacklog:
			timer.Reset(period)
		default:
			f()
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		stopped = true
		timer.Stop()
	}
}
