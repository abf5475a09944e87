package congestion_test

// Senders that do not simply fill packets for ever.

import (
	"context"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
)

// chatter sends unreliable messages of one size for a while. They count on the first meter.
func (b *testbed) chatter(client, server *missive.Node, size int, every, lasting time.Duration) {
	server.Handle("/chatter", func(_ context.Context, m *missive.Message) error {
		_, err := b.meters[0].Write(m.Data())
		return err
	})
	for end := time.Now().Add(lasting); time.Now().Before(end); time.Sleep(every) {
		err := client.Send(b.t.Context(), server.Addr(), "/chatter", make([]byte, size), missive.Unreliable, missive.Without(message.FlowControl))
		if err != nil {
			b.t.Fatal(err)
		}
	}
}

func TestLightTrafficTeachesNoHabitOfLoss(t *testing.T) {
	lossy := usual
	lossy.loss = 0.02
	simulate(t, lossy, 1, func(b *testbed) {
		client, server := nodes(b.t, b.senders[0], b.receivers[0], &b.meters[0])
		b.chatter(client, server, 800, 20*ms, 3*time.Minute)
		b.change(policed)
		go flood(must(client.OpenStream(b.t.Context(), server.Addr(), "/bulk")))
		if m := b.measure(measured); m.dropped > 0.05 || m.total() < 0.8 {
			b.t.Errorf("behind a policer: %+v", m)
		}
	})
}

// No two of these messages fit a packet, so none is ever full.
func TestHalfFullPacketsFillALinkAndNotItsBuffer(t *testing.T) {
	simulate(t, path{mbit: 5, rtt: 40 * ms, buffer: time.Second}, 1, func(b *testbed) {
		client, server := nodes(b.t, b.senders[0], b.receivers[0], &b.meters[0])
		b.chatter(client, server, 800, ms, warmUp)
		b.meters[0].Store(0)
		var longest time.Duration
		for range 20 {
			b.chatter(client, server, 800, ms, time.Second)
			longest = max(longest, client.Stats().Conns[0].RTT)
		}
		goodput := float64(b.meters[0].Load()) / b.path.bytesIn(20*time.Second)
		if goodput < 0.8 || longest > b.path.rtt+100*ms {
			b.t.Errorf("%.2f of the link, with a round trip of up to %v", goodput, longest)
		}
	})
}

func TestABurstAfterIdlenessKeepsItsWindow(t *testing.T) {
	jittery := usual
	jittery.jitter = 3 * ms
	simulate(t, jittery, 1, func(b *testbed) {
		w := must(overMissive(b.t, b.senders[0], b.receivers[0], &b.meters[0]))
		const size = 256 << 10
		for burst := range 8 {
			b.meters[0].Store(0)
			start := time.Now()
			must(w.Write(make([]byte, size)))
			for b.meters[0].Load() < size {
				time.Sleep(ms)
			}
			// The link takes 113 ms to carry it. The first ones open the windows.
			if took := time.Since(start); burst > 2 && took > 113*ms+2*b.path.rtt {
				b.t.Errorf("burst %d took %v", burst, took)
			}
			time.Sleep(15 * time.Second)
		}
	})
}
