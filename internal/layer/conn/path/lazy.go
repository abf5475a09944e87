package path

// Lazy acknowledgements. Nobody waits to hear that an unreliable message has arrived. So in a
// steady, light flow of them, as a game's, one acknowledgement serves a tenth of a second.

import (
	"time"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/message"
)

const (
	// A flow is steady if its packets are closer together than this.
	steadyGap = 50 * time.Millisecond
	// After lazyPeriod the next packet is acknowledged at once, and so gives a true round trip. If
	// none comes, the acknowledgement leaves after maxLazyDelay.
	lazyPeriod   = 100 * time.Millisecond
	maxLazyDelay = 2 * lazyPeriod
)

// An urgency is how soon a packet asks to be acknowledged. That of its most urgent frame counts.
type urgency uint8

const (
	notAckEliciting urgency = iota
	lazy
	prompt
)

func urgencyOf(frame byte) urgency {
	switch frame {
	case ackFrame, goodbyeFrame:
		return notAckEliciting
	case lazyFrame:
		return lazy
	}
	return prompt
}

// frameFor returns the type of frame that is to carry m. While any receipt is unsettled all
// packets are prompt, for their acknowledgements make up for a lost one.
func (s *stage) frameFor(m *message.Message) byte {
	r := &s.recovery
	if m.Receipt.To != nil || !s.extensions.Frames || r.receipts.Len() > 0 || 4*(r.bytesInFlight+m.Len()) > r.controller.Window() {
		return dataFrame
	}
	if s.hop.Now().Sub(r.lastAckElicitingSent) >= steadyGap {
		return dataFrame
	}
	return lazyFrame
}

// onLazyPacket is onPacketReceived for a lazy packet.
func (a *ackTracker) onLazyPacket(now time.Time, number uint64) (timerChanged bool) {
	inOrder := number == a.nextExpected
	a.onPacketReceived(now, number, false)
	a.lazyPackets++
	if a.lazyPackets == 1 {
		a.lazySince = now
		a.dueAt = wait.Earliest(a.dueAt, now.Add(maxLazyDelay))
	}
	a.due = a.due || !inOrder || a.lazyPackets >= ackEvery || now.Sub(a.lazySince) >= lazyPeriod
	return a.lazyPackets == 1
}

// lazyDelay returns how much longer than usual the last packet's acknowledgement may take.
func (r *recovery) lazyDelay() time.Duration {
	if r.lastWasLazy {
		return maxLazyDelay
	}
	return 0
}
