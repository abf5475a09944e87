package path

import (
	"testing"
	"time"
)

const packetsPerMillisecond = 1000 * fullPacket // as a rate

// burst sends all that the pacer allows at one time, and returns how many packets that was.
func burst(p *pacer, now time.Time) (packets int) {
	for p.allows(now, 0) {
		p.spend(fullPacket)
		packets++
	}
	return packets
}

func TestABurstIsNoLongerThanTheQueueThatWasSeen(t *testing.T) {
	for name, c := range map[string]struct {
		rate       float64
		queueDelay time.Duration
		idle       bool
		packets    int
	}{
		"no queue":       {packetsPerMillisecond, 0, false, 1},
		"a short queue":  {packetsPerMillisecond, 3 * ms, false, 3},
		"a long queue":   {packetsPerMillisecond, time.Second, false, 10},
		"after idleness": {packetsPerMillisecond, 0, true, 4},
		"a fast path":    {100 * packetsPerMillisecond, 0, false, 50},
	} {
		var p pacer
		p.refill(epoch, c.rate, c.queueDelay, c.idle)
		got := burst(&p, epoch)
		if got != c.packets {
			t.Errorf("%s: %d packets, want %d", name, got, c.packets)
		}
	}
}

func TestThePacerKeepsItsRateThoughTimersAreLate(t *testing.T) {
	for _, late := range []time.Duration{0, timerSlack} {
		var p pacer
		sent, now := 0, epoch
		for now.Sub(epoch) < time.Second {
			p.refill(now, packetsPerMillisecond, 0, false)
			sent += burst(&p, now)
			now = p.scheduleRetry(0).Add(late)
		}
		if sent < 995 || sent > 1005 {
			t.Errorf("%d packets in a second, with timers %v late", sent, late)
		}
	}
}
