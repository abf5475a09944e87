package route

// Noticing a peer that has gone, on a transport with connections.

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/missive/missive/message"
)

// LivenessKey holds the [Liveness] in the context of each connection, unless its transport has
// only datagrams. The router records what the transport passes up. A transport that sees bytes
// sooner, as one does that waits for whole frames, may set the key and record them itself.
var LivenessKey = message.NewKey[*Liveness]("liveness")

// A Liveness records a connection's signs of life, as near the wire as can be: on a slow link
// one frame may take longer to arrive than a peer may be silent. It is safe for concurrent use.
type Liveness struct {
	opened       time.Time
	lastReceived atomic.Int64 // as a duration since opened
	lastAcked    atomic.Int64 // likewise
	moved        atomic.Int64 // bytes known to have crossed, in either direction
}

// NewLiveness returns the record of a connection that has just opened.
func NewLiveness() *Liveness { return &Liveness{opened: time.Now()} }

// Received records that n bytes have come from the peer.
func (l *Liveness) Received(now time.Time, n int) {
	l.lastReceived.Store(int64(now.Sub(l.opened)))
	l.moved.Add(int64(n))
}

// Acked records that n more of our bytes are known to have reached the peer.
func (l *Liveness) Acked(n int) {
	l.lastAcked.Store(int64(time.Since(l.opened)))
	l.moved.Add(int64(n))
}

// LastAcked returns when Acked was last called, or else when the connection opened.
func (l *Liveness) LastAcked() time.Time {
	return l.opened.Add(time.Duration(l.lastAcked.Load()))
}

// LastReceived returns when bytes last came from the peer, or else when the connection opened.
func (l *Liveness) LastReceived() time.Time {
	return l.opened.Add(time.Duration(l.lastReceived.Load()))
}

const (
	// busyRate, in bytes a second, tells a slow link at work from one with only pings.
	busyRate = 512
	// maxBacklog is the most data that an answer is expected to wait behind on a slow link.
	maxBacklog = 1 << 20
)

// AfterFunc is time.AfterFunc for a wait on the peer, whose answer may be held up behind other
// data. The wait starts again after each period in which the link was busy, until any backlog
// must have crossed. F is not called once stop has returned, and must not call it.
func (l *Liveness) AfterFunc(period time.Duration, f func()) (stop func()) {
	var (
		mu      sync.Mutex
		timer   *time.Timer
		stopped bool
	)
	first := l.moved.Load()
	previous := first
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(period, func() {
		mu.Lock()
		defer mu.Unlock()
		moved := l.moved.Load()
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
