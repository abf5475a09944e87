// Package congestion decides how fast a datagram connection sends. Set
// missive.Config.Congestion to use a controller of your own.
package congestion

import "time"

// A Controller looks after one path. Calls come one at a time, and must not block.
type Controller interface {
	// Window returns how many bytes may be in flight.
	Window() int
	// Rate returns the bytes a second to pace them at, given the smoothed round trip.
	Rate(rtt time.Duration) float64
	// Update takes news of packets that were sent.
	Update(Feedback)
}

// Feedback is what one acknowledgement, or one timeout, revealed.
type Feedback struct {
	Now time.Time
	// Acked and Lost count bytes. AckedSent and LostSent are when the latest of each was sent.
	Acked, Lost         int
	AckedSent, LostSent time.Time
	// RTT is a fresh sample of the round trip, or zero.
	RTT time.Duration
	// Limited says that the controller was holding the sender back.
	Limited bool
	// Blackout says that nothing has been acknowledged for several timeouts.
	Blackout bool
}
