//go:build !race

package missive_test

import (
	"context"
	"runtime"
	"slices"
	"testing"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
)

// AllocsPerRun counts the whole process, so the receiver is included. It rounds down,
// so each run is a burst: even one allocation a packet would show. On a busy machine the
// round trip can lengthen at any time, and a window and the pools grow once more with it.
// So the steady state is the median of several counts.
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
			var counts [7]float64
			for i := range counts {
				counts[i] = testing.AllocsPerRun(400, burst)
			}
			slices.Sort(counts[:])
			if counts[len(counts)/2] != 0 {
				t.Errorf("%s, %d bytes: %v allocations for 200 messages", transport, size, counts)
			}
		}
	}
}

func TestAValueThatIsUsedAgainAllocatesNothing(t *testing.T) {
	option := missive.WithValue(message.NewKey[int]("class"), 1000)
	if count := testing.AllocsPerRun(100, func() { missive.Guarantees(option) }); count != 0 {
		t.Errorf("%v allocations to apply the option", count)
	}
}
