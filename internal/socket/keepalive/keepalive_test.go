package keepalive_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/missive/missive/internal/socket/keepalive"
	"github.com/missive/missive/route"
)

// The peer sends a byte each second for 12 s, and then falls silent.
func TestKeepAlivePingsAndGivesUp(t *testing.T) {
	for always, want := range map[bool][]int{false: {17, 22, 27}, true: {5, 10, 15, 20, 25, 30}} {
		k := keepalive.Schedule{Liveness: route.NewLiveness(), Interval: 5 * time.Second, Timeout: 20 * time.Second, Always: always}
		opened := k.Liveness.LastReceived()
		var (
			pings []int
			next  time.Time
			err   error
		)
		second := -1
		for err == nil && second < 60 {
			second++
			now := opened.Add(time.Duration(second) * time.Second)
			if second <= 12 {
				k.Liveness.Received(now, 1)
			}
			if now.Before(next) {
				continue
			}
			var ping bool
			ping, next, err = k.Tick(now)
			if ping {
				pings = append(pings, second)
			}
		}
		if !slices.Equal(pings, want) || second != 32 || !errors.Is(err, route.ErrTimeout) {
			t.Errorf("with Always %v: pings at %v, and at %d: %v", always, pings, second, err)
		}
	}
}
