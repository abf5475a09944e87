package route

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestHandshakesTakeTurns(t *testing.T) {
	const work = time.Millisecond
	for name, c := range map[string]struct {
		count int
		work  time.Duration
		inUse bool
		want  time.Duration // until the last is done
	}{
		"one after another":                {10, work, false, 10 * work},
		"with rests for those in use":      {10, work, true, 19 * work},
		"but none for a crowd":             {shortQueue + 11, work, true, 10*work + (2*shortQueue+1)*work},
		"nor after next to no work":        {10, minWork / 2, true, 5 * minWork},
		"one that waits is not waited for": {3, time.Second, false, 2*maxTurn + time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				turns := turns{taken: make(chan struct{}, 1)}
				start := time.Now()
				turns.usedAt.Store(new(time.Time))
				if c.inUse {
					turns.usedAt.Store(new(start.Add(time.Hour)))
				}
				var handshakes sync.WaitGroup
				for range c.count {
					handshakes.Go(func() {
						defer turns.take(t.Context())()
						time.Sleep(c.work)
					})
				}
				handshakes.Wait()
				if took := time.Since(start); took != c.want {
					t.Errorf("they took %v, want %v", took, c.want)
				}
			})
		})
	}
}
