package typed_test

import (
	"bytes"
	"context"
	"encoding/gob"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/typed"
)

type Position struct {
	Player string
	X, Y   int32
	Tick   uint64
}

// A way sends a position to the server, which counts it.
type way func(t testing.TB, alice, bob *missive.Node, handled *atomic.Int64) func(*Position) error

func typedGob(t testing.TB, alice, bob *missive.Node, handled *atomic.Int64) func(*Position) error {
	typed.Register[Position](newProtocol(t, bob, gobConfig), "position").Handle(func(context.Context, peer.ID, *Position) error {
		handled.Add(1)
		return nil
	})
	position, to := typed.Register[Position](newProtocol(t, alice, gobConfig), "position"), bob.Addr()
	return func(p *Position) error { return position.Send(t.Context(), to, p) }
}

// freshGob is Weave's way: a tag byte, and a new gob stream for each message.
func freshGob(t testing.TB, alice, bob *missive.Node, handled *atomic.Int64) func(*Position) error {
	bob.Handle("/fresh/1", func(_ context.Context, m *missive.Message) error {
		err := gob.NewDecoder(bytes.NewReader(m.Data()[1:])).Decode(new(Position))
		if err == nil {
			handled.Add(1)
		}
		return err
	})
	c, err := alice.OpenChannel(t.Context(), bob.Addr(), "/fresh/1")
	must(t, err)
	var buffer bytes.Buffer
	return func(p *Position) error {
		buffer.Reset()
		buffer.WriteByte(1)
		if err := gob.NewEncoder(&buffer).Encode(p); err != nil {
			return err
		}
		return c.Send(t.Context(), buffer.Bytes())
	}
}

func sendPositions(t testing.TB, send func(*Position) error, handled *atomic.Int64, n int) {
	want := handled.Load() + int64(n)
	for i := range n {
		if err := send(&Position{"alice", int32(i % 1000), -40, uint64(i)}); err != nil {
			t.Fatal(err)
		}
	}
	for deadline := time.Now().Add(time.Minute); handled.Load() < want; time.Sleep(100 * time.Microsecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d were not handled", want-handled.Load())
		}
	}
}

func TestGobTakesAThirdOfTheBytes(t *testing.T) {
	const messages = 5000
	onWire := func(w way) (each float64) {
		simulate(t, gobConfig, func(p *pair) {
			var handled, total atomic.Int64
			p.net.SetFilter(func(packet missivetest.Packet) bool {
				total.Add(int64(len(packet.Data)))
				return true
			})
			sendPositions(p, w(p, p.alice, p.bob, &handled), &handled, messages)
			each = float64(total.Load()) / messages
		})
		return each
	}
	ours, theirs := onWire(typedGob), onWire(freshGob)
	t.Logf("bytes on the wire for each message: %.1f typed, %.1f with a new encoder", ours, theirs)
	if ours > theirs/3 {
		t.Fail()
	}
}

// BenchmarkGob times a message from Send to its handler, over loopback.
func BenchmarkGob(b *testing.B) {
	run := func(w way) func(*testing.B) {
		return func(b *testing.B) {
			var handled atomic.Int64
			send := w(b, newNode(b, missive.Config{}), newNode(b, missive.Config{Listen: []string{"127.0.0.1:0"}}), &handled)
			sendPositions(b, send, &handled, 100)
			b.ReportAllocs()
			b.ResetTimer()
			sendPositions(b, send, &handled, b.N)
		}
	}
	b.Run("typed", run(typedGob))
	b.Run("new-encoder", run(freshGob))
}
