//go:build !race

package missive_test

import (
	"context"
	"runtime"
	"testing"

	"github.com/missive/missive"
)

// AllocsPerRun counts the whole process, so the receiver is included. It rounds down,
// so each run is a burst: even one allocation a packet would show.
func TestOneWayMessagesAllocateNothing(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // as AllocsPerRun has it: a change empties the pools
	for _, transport := range []string{"udp", "tcp"} {
		for _, size := range []int{64, 1024} {
			p := newPair(t, transport, nil)
			p.bob.Handle(proto, func(context.Context, *missive.Message) error { return nil })
			data := make([]byte, size)
			burst := func() {
				for range 200 {
					if err := p.alice.Send(p.ctx, p.to, proto, data); err != nil {
						t.Fatal(err)
					}
				}
			}
			testing.AllocsPerRun((48<<20)/(200*size), burst) // until windows and pools have grown
			if n := testing.AllocsPerRun(400, burst); n != 0 {
				t.Errorf("%s, %d bytes: %v allocations for 200 messages", transport, size, n)
			}
		}
	}
}
