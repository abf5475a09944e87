package path

import (
	"slices"
	"testing"
	"time"

	"github.com/missive/missive/internal/base/ranges"
)

func FuzzAck(f *testing.F) {
	f.Add([]byte{0, 5, 1, 2, 2})
	f.Add([]byte{0x88, 0x27, 6, 7})
	f.Add(append([]byte{0, 0xff, 1}, slices.Repeat([]byte{1}, 99)...))
	f.Fuzz(func(t *testing.T, body []byte) {
		set, delay, ok := parseAck(body, make(ranges.Set, 0, maxRanges))
		if !ok {
			return
		}
		for i, r := range set {
			if r.Lo >= r.Hi || i > 0 && set[i-1].Hi >= r.Lo {
				t.Fatalf("ranges %v", set)
			}
		}
		var arrival time.Time
		record := ackTracker{received: slices.Clone(set), largestReceivedAt: arrival}
		again, sameDelay, ok := parseAck(record.appendAck(nil, arrival.Add(delay)), make(ranges.Set, 0, maxRanges))
		if !ok || !slices.Equal(again, set) || sameDelay != delay || delay < 0 || delay > maxLazyDelay {
			t.Fatalf("%v after %v came back as %v after %v", set, delay, again, sameDelay)
		}
	})
}
