package path

import (
	"slices"
	"testing"
	"time"

	"github.com/missive/missive/internal/base/ranges"
)

func TestWhenAnAckIsDue(t *testing.T) {
	const never, atOnce = -1, 0
	for name, c := range map[string]struct {
		numbers      []uint64
		ackEliciting bool
		want         time.Duration
	}{
		"a lone packet":    {[]uint64{0}, true, maxAckDelay},
		"two":              {[]uint64{0, 1}, true, granularity},
		"seven":            {[]uint64{0, 1, 2, 3, 4, 5, 6}, true, granularity},
		"eight":            {[]uint64{0, 1, 2, 3, 4, 5, 6, 7}, true, atOnce},
		"after a gap":      {[]uint64{0, 2}, true, atOnce},
		"ack-only packets": {[]uint64{0, 2, 1}, false, never},
	} {
		var a ackTracker
		got := time.Duration(never)
		for _, number := range c.numbers {
			timerChanged := a.onPacketReceived(epoch, number, c.ackEliciting)
			if timerChanged {
				got = a.dueAt.Sub(epoch)
			}
		}
		if a.due {
			got = atOnce
		}
		if got != c.want {
			t.Errorf("%s: due after %v, want %v", name, got, c.want)
		}
		a.appendAck(nil, epoch)
		if a.due || !a.dueAt.IsZero() {
			t.Errorf("%s: another is due", name)
		}
	}
}

// nextAck returns what the peer reads in the next ack.
func nextAck(t *testing.T, a *ackTracker, now time.Time) (ranges.Set, time.Duration) {
	t.Helper()
	set, ackDelay, ok := parseAck(a.appendAck(nil, now), make(ranges.Set, 0, 2*maxRanges))
	if !ok {
		t.Fatalf("the ack of %v does not parse", a.received)
	}
	return set, ackDelay
}

func TestAnAckHasTheRangesAndTheDelayOfTheLargest(t *testing.T) {
	var a ackTracker
	for i, number := range []uint64{0, 1, 4, 9, 5} {
		a.onPacketReceived(epoch.Add(time.Duration(i)*ms), number, true)
	}
	set, ackDelay := nextAck(t, &a, epoch.Add(5*ms))
	if !slices.Equal(set, setOf(0, 1, 4, 5, 9)) || ackDelay != 2*ms {
		t.Errorf("%v, after %v", set, ackDelay)
	}
	_, ackDelay = nextAck(t, &a, epoch.Add(time.Hour))
	if ackDelay != maxLazyDelay {
		t.Errorf("a delay of %v was believed", ackDelay)
	}
}

func TestAckRangesAreBounded(t *testing.T) {
	var a ackTracker
	for i := range uint64(1000) {
		a.onPacketReceived(epoch, 2*i, true)
	}
	set, _ := nextAck(t, &a, epoch)
	if len(set) != maxRanges || set.End() != 1999 || len(a.received) > 4*maxRanges {
		t.Errorf("%d ranges are kept, and the ack has %v", len(a.received), set)
	}
}

func TestAnOldRangeIsRepeatedAndThenLeftOut(t *testing.T) {
	var a ackTracker
	a.onPacketReceived(epoch, 0, true)
	a.onPacketReceived(epoch, 2, true)
	for i := range 2*pruneEvery + 1 {
		set, _ := nextAck(t, &a, epoch)
		if set.Has(0) != (i < 2*pruneEvery) || !set.Has(2) {
			t.Fatalf("ack %d has %v", i, set)
		}
	}
}

func TestMalformedAcks(t *testing.T) {
	for name, body := range map[string][]byte{
		"empty":                 {},
		"no range":              {0},
		"half a range":          {0, 5},
		"an empty range":        {0, 5, 0},
		"a range below zero":    {0, 5, 6},
		"no gap":                {0, 5, 1, 0, 1},
		"a gap that is too big": {0, 5, 1, 5, 1},
	} {
		if set, _, ok := parseAck(body, make(ranges.Set, 0, maxRanges)); ok {
			t.Errorf("%s: parsed as %v", name, set)
		}
	}
}
