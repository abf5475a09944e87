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
	// Update reports packets that were acknowledged or lost.
	Update(Feedback)
}

// Feedback is what one acknowledgement, or one timeout, revealed.
type Feedback struct {
	Now time.Time
	// Acked and Lost count bytes. AckedSent and LostSent are when the latest of each was sent.
	Acked, Lost         int
	AckedSent, LostSent time.Time
	// LossBursts is how many runs of consecutive packets begin among the lost ones.
	// A packet that only acknowledges ends a run.
	LossBursts int
	// Spurious counts bytes that were reported lost before, and have arrived after all.
	Spurious int
	// RTT is a fresh sample of the round trip, or zero. RTTShort says that it timed a
	// packet well short of the usual size, which crosses a slow link sooner than those can.
	RTT      time.Duration
	RTTShort bool
	// InFlight is how many bytes were in flight once that packet had been sent.
	// Over RTT, it is the rate at which the path delivered them.
	InFlight int
	// Limited says that the controller was holding the sender back.
	Limited bool
	// Blackout says that nothing has been acknowledged for several timeouts.
	Blackout bool
}
