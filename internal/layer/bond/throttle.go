package bond

// A byte stream drops nothing, and its buffers hold seconds of a slow link. So an unreliable
// channel keeps no more under way in one than arrives in about two round trips. The rest waits
// in the channel's own queue, where it can expire or be replaced.

import (
	"time"

	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	// minSlack is the least by which a frame may exceed the round trip, and not be late.
	minSlack = 50 * time.Millisecond
	// sampleEvery is how often a frame asks for a receipt while there is no window.
	sampleEvery = 100 * time.Millisecond
	// A window lasts this long after it was last needed.
	windowLasts = 2 * time.Second
	// The first is about TCP's own, and so costs no round trip.
	initialWindow = 16 << 10
	minFrame      = 1200
)

// A throttle times some of a leg's frames. At first, and once one is late, it times all and has a window.
type throttle struct {
	hop         *route.Hop
	sent, acked int64 // bytes
	samples     queue.Ring[sample]
	sampledAt   time.Time
	base        time.Duration // the round trip, with none of the channel's frames queued
	basis       basis
	window      int64
	windowUntil time.Time
	refused     bool
}

// A basis says how far the base can be trusted. The first frames may have shared a record with
// many others, so once one is late the window closes until a frame has gone alone.
//
//	guessed ──▶ measuring ──▶ measured
type basis uint8

const (
	guessed basis = iota
	measuring
	measured
)

// A sample is a frame that waits for its receipt.
type sample struct {
	sentAt   time.Time
	end      int64
	inFlight int64 // when it was sent, with itself
	alone    bool  // nothing of the channel's went before it or with it
}

func newThrottle(hop *route.Hop) *throttle {
	return &throttle{hop: hop, window: initialWindow, windowUntil: hop.Now().Add(windowLasts)}
}

func (t *throttle) hasWindow() bool { return t.hop.Now().Before(t.windowUntil) }

// allowed returns how long a frame may take.
func (t *throttle) allowed() time.Duration { return t.base + max(t.base, minSlack) }

// frameSize returns mtu, or less if one such frame would be too much of the window. The throttle may be nil.
func (t *throttle) frameSize(mtu int) int {
	if t == nil || !t.hasWindow() {
		return mtu
	}
	return int(min(int64(mtu), max(t.window/4, minFrame)))
}

// hasRoom is true of a nil throttle. After a no, the leg is woken by the next receipt.
func (t *throttle) hasRoom() bool {
	switch {
	case t == nil || t.samples.Len() == 0:
		return true
	case !t.hasWindow():
		t.refused = t.hop.Now().Sub(t.samples.At(0).sentAt) > t.allowed()
	default:
		t.refused = t.sent-t.acked >= t.window
	}
	return !t.refused
}

func (t *throttle) onSend(m *message.Message) {
	now := t.hop.Now()
	alone := t.sent == t.acked && t.hasWindow() && max(t.window, int64(m.Len())) <= minFrame
	t.sent += int64(m.Len())
	if t.hasWindow() || t.samples.Len() == 0 && now.Sub(t.sampledAt) >= sampleEvery {
		t.samples.Push(sample{now, t.sent, t.sent - t.acked, alone})
		t.sampledAt = now
		m.Receipt = message.Receipt{To: t}
	}
}

// Settle implements message.Tracker. A byte stream's receipts come in order.
func (t *throttle) Settle(uint64, bool) {
	s, now := t.samples.Pop(), t.hop.Now()
	took := max(now.Sub(s.sentAt), time.Microsecond)
	t.acked = s.end
	if s.alone || took < t.base || t.base == 0 {
		t.base = took
	}
	late := took > t.allowed()
	if late || t.refused {
		t.windowUntil = now.Add(windowLasts)
	}
	if s.alone {
		t.basis = measured
	} else if late {
		t.basis = max(t.basis, measuring)
	}
	switch fit := int64(float64(s.inFlight) * float64(t.allowed()) / float64(took)); {
	case t.basis == measuring:
		t.window = 0
	case late:
		t.window = fit
	default:
		t.window = max(t.window, fit)
	}
	if t.refused {
		t.refused = false
		t.hop.Wake()
	}
}
