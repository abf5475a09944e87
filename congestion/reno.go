package congestion

import "time"

const (
	// beta is what a loss leaves of Reno's window, as in CUBIC and quic-go.
	beta = 0.7
	// minCut is the least that a full queue takes. With beta alone a small window is back
	// in a few round trips, and a crowd of them loses three times as much as CUBIC's.
	minCut = 5 * packet
)

// reno is the window of RFC 9002, section 7.
type reno struct {
	window        float64
	slowStart     bool
	recoveryStart time.Time // losses of packets sent up to this time cause no further cut
	acked         float64   // since the window last changed
}

// grow adds alpha packets for each round trip, which is to say each inUse bytes; or in
// slow start, for each packet.
func (r *reno) grow(acked, inUse, alpha float64) {
	if r.slowStart {
		r.window = min(r.window+acked*alpha, maxWindow)
		return
	}
	r.acked += acked * alpha
	if r.acked >= inUse {
		r.window = min(r.window+packet, maxWindow)
		r.acked = 0
	}
}

// cut is the reaction to a congestion event, and begins a recovery period.
func (r *reno) cut(now time.Time, queue queueState) {
	window := beta * r.window
	if queue == fullQueue {
		window = min(window, r.window-minCut)
	}
	r.limit(window)
	r.recoveryStart = now
}

// limit lowers the window to at most this, and ends slow start.
func (r *reno) limit(window float64) {
	r.window = max(min(r.window, window), minWindow)
	r.slowStart = false
	r.acked = 0
}
