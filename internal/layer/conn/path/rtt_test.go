package path

import (
	"testing"
	"time"
)

func TestRTTEstimate(t *testing.T) {
	for name, c := range map[string]struct {
		latest, ackDelay        time.Duration // the sample after one of 80 ms
		smoothed, variance, min time.Duration
	}{
		"the same":                       {80 * ms, 0, 80 * ms, 30 * ms, 80 * ms},
		"longer":                         {96 * ms, 0, 82 * ms, 34 * ms, 80 * ms},
		"shorter":                        {64 * ms, 0, 78 * ms, 34 * ms, 64 * ms},
		"less the ack delay":             {100 * ms, 4 * ms, 82 * ms, 34 * ms, 80 * ms},
		"but never below the minimum":    {88 * ms, 9 * ms, 81 * ms, 32 * ms, 80 * ms},
		"the minimum ignores that delay": {64 * ms, 4 * ms, 78 * ms, 34 * ms, 64 * ms},
	} {
		var r rttStats
		r.update(epoch, 80*ms, 5*ms)
		r.update(epoch, c.latest, c.ackDelay)
		if r.latest != c.latest || r.smoothed != c.smoothed || r.variance != c.variance || r.min != c.min {
			t.Errorf("%s: %+v", name, r)
		}
		if want := c.smoothed + 4*c.variance + maxAckDelay; r.pto() != want {
			t.Errorf("%s: a PTO of %v, want %v", name, r.pto(), want)
		}
	}
}

func TestTheMinimumRTTExpires(t *testing.T) {
	var r rttStats
	for _, step := range []struct{ at, latest, min time.Duration }{
		{0, 10 * ms, 10 * ms},
		{5 * time.Second, 50 * ms, 10 * ms},
		{9 * time.Second, 40 * ms, 10 * ms},
		{10 * time.Second, 60 * ms, 40 * ms},
		{20 * time.Second, 70 * ms, 70 * ms}, // after a pause, no old sample counts
	} {
		r.update(epoch.Add(step.at), step.latest, 0)
		if r.min != step.min {
			t.Errorf("at %v the minimum is %v, want %v", step.at, r.min, step.min)
		}
	}
}
