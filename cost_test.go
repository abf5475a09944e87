//go:build unix

package missive_test

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/missive/missive"
)

func processorTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// A rig is two connected nodes on loopback.
type rig struct {
	*testing.B
	alice, bob *missive.Node
	to         missive.Addr
}

// A load readies a rig for some number n, and returns the work to be timed.
type load func(r rig, n int) func()

func (r rig) check(err error) {
	if err != nil {
		r.Error(err)
	}
}

func (work load) cost(b *testing.B, transport string, n int) time.Duration {
	r := rig{B: b, alice: newNode(b, missive.Config{}), bob: newNode(b, missive.Config{Listen: []string{"127.0.0.1:0"}})}
	r.to = over(transport, r.bob.Addr())
	_, err := r.alice.Ping(b.Context(), r.to)
	r.check(err)
	run := work(r, n)
	runtime.GC()
	start := processorTime()
	run()
	took := processorTime() - start
	r.check(r.alice.Close())
	r.check(r.bob.Close())
	return took
}

// compare reports the processor time of work at many, as a multiple of that at usual.
func compare(b *testing.B, usual, many int, work load) {
	for _, transport := range []string{"udp", "tcp"} {
		b.Run(transport, func(b *testing.B) {
			var few, lots time.Duration
			for b.Loop() {
				few += work.cost(b, transport, usual)
				lots += work.cost(b, transport, many)
			}
			b.ReportMetric(float64(lots)/float64(few), "times")
			b.ReportMetric(float64(lots.Milliseconds())/float64(b.N), "cpu-ms")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkCallers shares the same calls among 60 callers, and among 6,000.
func BenchmarkCallers(b *testing.B) {
	shared := func(calls int, handler missive.Handler, call func(rig) error) load {
		return func(r rig, callers int) func() {
			r.bob.Handle(proto, handler)
			// The callers are the program's, and are running already.
			var ready, done sync.WaitGroup
			start := make(chan struct{})
			ready.Add(callers)
			for range callers {
				done.Go(func() {
					r.check(call(r))
					ready.Done()
					<-start
					for range calls / callers {
						r.check(call(r))
					}
				})
			}
			ready.Wait()
			r.check(r.alice.Flush(r.Context()))
			return func() {
				close(start)
				done.Wait()
				r.check(r.alice.Flush(r.Context()))
			}
		}
	}
	request := func(size int) func(rig) error {
		data := make([]byte, size)
		return func(r rig) error {
			_, err := r.alice.Request(r.Context(), r.to, proto, data)
			return err
		}
	}
	page := make([]byte, 4<<10)
	send := func(r rig) error { return r.alice.Send(r.Context(), r.to, proto, page) }
	for _, c := range []struct {
		name string
		work load
	}{
		{"Request64B", shared(6000, echo, request(64))},
		{"Request4KiB", shared(6000, echo, request(4<<10))},
		{"Request16KiB", shared(6000, echo, request(16<<10))},
		{"RequestSlowHandler", shared(6000, after(time.Millisecond), request(4<<10))},
		{"Send4KiB", shared(60000, after(0), send)},
		{"SendAndFlush", shared(60000, after(0), func(r rig) error {
			r.check(send(r))
			return r.alice.Flush(r.Context())
		})},
	} {
		b.Run(c.name, func(b *testing.B) { compare(b, 60, 6000, c.work) })
	}
}

// BenchmarkTenfold does ten times the work, on ten times as many of something.
func BenchmarkTenfold(b *testing.B) {
	name := func(i int) string { return fmt.Sprint("/protocol/", i) }
	b.Run("Handlers", func(b *testing.B) {
		compare(b, 1000, 10000, func(r rig, n int) func() {
			return func() {
				for i := range n {
					r.bob.Handle(name(i), echo)
				}
			}
		})
	})
	b.Run("Protocols", func(b *testing.B) {
		compare(b, 4000, 40000, func(r rig, n int) func() { // both are more than there are channels
			for i := range n {
				r.bob.Handle(name(i), echo)
			}
			return func() {
				for i := range n {
					_, err := r.alice.Request(r.Context(), r.to, name(i), nil)
					r.check(err)
				}
			}
		})
	})
	b.Run("BusyChannels", func(b *testing.B) {
		compare(b, 100, 1000, func(r rig, n int) func() {
			for i := range n {
				r.bob.Handle(name(i), after(0))
			}
			data := make([]byte, 4<<10)
			return func() {
				together(n, func(i int) {
					for range 32 {
						r.check(r.alice.Send(r.Context(), r.to, name(i), data))
					}
				})
				r.check(r.alice.Flush(r.Context()))
			}
		})
	})
	b.Run("Streams", func(b *testing.B) {
		compare(b, 1000, 10000, func(r rig, n int) func() {
			r.bob.HandleStream(proto, func(_ context.Context, s *missive.Stream) error {
				_, err := io.CopyN(s, s, 1)
				return err
			})
			return func() {
				together(n, func(int) {
					s, err := r.alice.OpenStreams(r.Context(), r.to, []missive.Offer{{Protocol: proto, Payload: []byte{1}}})
					r.check(err)
					if err == nil {
						_, err = io.Copy(io.Discard, s[0])
						r.check(err)
						r.check(s[0].Close())
					}
				})
			}
		})
	})
	b.Run("Cancellations", func(b *testing.B) {
		compare(b, 2000, 20000, func(r rig, n int) func() {
			r.bob.Handle(proto, untilCancelled)
			return func() {
				ctx, cancel := context.WithTimeout(r.Context(), 200*time.Millisecond)
				defer cancel()
				together(n, func(int) { _, _ = r.alice.Request(ctx, r.to, proto, nil) })
				_, err := r.alice.Ping(r.Context(), r.to)
				r.check(err)
			}
		})
	})
}
