package credit

// The size of the receiver's window. It doubles while it is what limits the rate. More than that
// would only wait in queues, and fall out of the caches.

import (
	"cmp"
	"time"

	"github.com/missive/missive/route"
)

const (
	// A window grows to untimedWindow freely. Past that it grows only if a window's worth of
	// bytes arrives within growWithinRTTs round trips.
	untimedWindow  = 512 << 10
	growWithinRTTs = 8
	// Past largeWindow it must be within largeWithinRTTs. A path that does not know its least round
	// trip grows that far freely, and then goes by its latest.
	largeWindow     = 4 << 20
	largeWithinRTTs = 3
	// maxWindow keeps the counts clear of wrapping. The buffers' limits stop a window sooner.
	maxWindow = 512 << 20
	// lanRTT is a round trip so short that untimedWindow fills any link that we can fill.
	lanRTT = time.Millisecond
	// A node whose windows have grown by crowdedGrowth in all invites more than a socket's buffer
	// holds. On a LAN they then follow the rate, with a window's worth between these two times.
	crowdedGrowth        = 4 << 20
	fastOnLAN, slowOnLAN = 3 * lanRTT, 12 * lanRTT
)

// resize fits the window to the rate if a grant is due, and halves it until the memory can be spared.
func (s *stage) resize(grantDue bool) {
	if s.growth.Lapsed(s.hop.Now()) && int32(s.granted-s.received) > initialWindow {
		s.granted = s.received + initialWindow
	}
	if grantDue {
		s.fitToRate()
	}
	for s.window > initialWindow {
		renewed := s.account.Renew(&s.growth, s.window-initialWindow, s.hop.Now())
		if renewed {
			return
		}
		s.window /= 2
	}
}

func (s *stage) fitToRate() {
	if s.hop.Backlog() >= s.window/2 || !s.hop.Fits(s.window) {
		return
	}
	var minRTT time.Duration
	if path, known := route.PathKey.Get(s.hop.Context()); known {
		minRTT = path.Stats().MinRTT
	}
	switch onLAN := minRTT > 0 && minRTT < lanRTT; {
	case onLAN && s.account.NodeGrowth() >= crowdedGrowth:
		s.fitToCrowd()
	case s.window < untimedWindow || s.window < largeWindow && minRTT == 0:
		s.window *= 2
	case s.window < largeWindow:
		s.growIfWithin(growWithinRTTs, minRTT)
	case s.window < maxWindow:
		s.growIfWithin(largeWithinRTTs, cmp.Or(minRTT, s.hop.RTT()))
	}
}

func (s *stage) growIfWithin(roundTrips int, rtt time.Duration) {
	if rtt < lanRTT {
		return
	}
	took, whole := s.timeWindow()
	if whole && took < time.Duration(roundTrips)*rtt {
		s.window *= 2
	}
}

func (s *stage) fitToCrowd() {
	took, whole := s.timeWindow()
	switch {
	case !whole:
	case took < fastOnLAN && s.window < untimedWindow:
		s.window *= 2
	case took > slowOnLAN && s.window > initialWindow:
		s.window /= 2
		s.account.Renew(&s.growth, s.window-initialWindow, s.hop.Now()) // if that fails, resize goes on
	}
}

// timeWindow returns how long the latest window's worth took to arrive, once that is whole.
func (s *stage) timeWindow() (took time.Duration, whole bool) {
	if int(s.received-s.epochReceived) < s.window {
		return 0, false
	}
	took = s.hop.Now().Sub(s.epochStart)
	s.epochReceived = s.received
	s.epochStart = s.hop.Now()
	return took, true
}
