package main

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/missive/missive/bench/internal/report"
	"github.com/missive/missive/bench/internal/stack"
	"github.com/missive/missive/bench/internal/stats"
	"github.com/missive/missive/bench/internal/trial"
)

// messages has one goroutine send as fast as the stack will let it.
func messages(name, title string, size int, peers []string) trial.Work {
	return trial.Work{
		Name: name, Peers: peers,
		Measures: []report.Measure{
			{Name: name, Title: title, Unit: "M msg/s"},
			{Name: name + "-allocs", Title: title + ": allocations at both ends", Unit: "per message", LowerIsBetter: true, Minor: true},
		},
		Run: onRig(func(r *rig) ([]float64, error) {
			w, err := flood(r, 1, size, stack.Messenger.Messages)
			arrived := w.count() / float64(size)
			return []float64{arrived / w.seconds / 1e6, float64(w.allocations) / arrived}, err
		}),
	}
}

func fanIn(senders int, peers []string) trial.Work {
	const size = 64
	return trial.Work{
		Name: "fanin", Peers: peers,
		Measures: []report.Measure{{Name: "fanin", Title: fmt.Sprint(senders, " peers sending 64 B messages to one"), Unit: "M msg/s"}},
		Run: onRig(func(r *rig) ([]float64, error) {
			r.Time *= 2 // many queues take longer to reach a steady state
			w, err := flood(r, senders, size, stack.Messenger.Messages)
			return []float64{w.count() / size / w.seconds / 1e6}, err
		}),
	}
}

// fanOut has one goroutine send each message to the next of many servers.
func fanOut(receivers int, peers []string) trial.Work {
	const size = 64
	return trial.Work{
		Name: "fanout", Peers: peers,
		Measures: []report.Measure{{Name: "fanout", Title: fmt.Sprint("Messages of 64 B to ", receivers, " peers in rotation"), Unit: "M msg/s"}},
		Run: onRig(func(r *rig) ([]float64, error) {
			r.Time *= 2 // many queues take longer to reach a steady state
			sends, err := spread(r, receivers)
			if err != nil {
				return nil, err
			}
			data := payload(size)
			r.repeat(func() error {
				for _, send := range sends {
					if err := send(data); err != nil {
						return err
					}
				}
				return nil
			})
			w, err := r.watch(r.sink.Bytes)
			return []float64{w.count() / size / w.seconds / 1e6}, err
		}),
	}
}

// spread connects one client to n servers.
func spread(r *rig, n int) ([]stack.Send, error) {
	for len(r.addrs) < n {
		if err := r.listen(); err != nil {
			return nil, err
		}
	}
	client, err := r.newClient()
	if err != nil {
		return nil, err
	}
	sends := make([]stack.Send, n)
	for i, addr := range r.addrs {
		sends[i], err = client.(stack.Spreader).MessagesTo(r.ctx, addr)
		if err != nil {
			return nil, err
		}
	}
	return sends, nil
}

func bulk(peers []string) trial.Work {
	return trial.Work{
		Name: "bulk", Peers: peers,
		Measures: []report.Measure{{Name: "bulk", Title: "Bulk, in writes of 256 KiB", Unit: "MB/s"}},
		Run: onRig(func(r *rig) ([]float64, error) {
			w, err := flood(r, 1, 256<<10, stack.Streamer.Stream)
			return []float64{w.count() / w.seconds / 1e6}, err
		}),
	}
}

// flood has each of several clients send without pause, and watches bytes arrive.
func flood[C any](r *rig, clients, size int, method func(C, context.Context) (stack.Send, error)) (window, error) {
	sends := make([]stack.Send, clients)
	for i := range sends {
		var err error
		sends[i], err = open(r, method)
		if err != nil {
			return window{}, err
		}
	}
	data := payload(size)
	for _, send := range sends {
		r.repeat(func() error { return send(data) })
	}
	return r.watch(r.sink.Bytes)
}

func latency(peers []string) trial.Work {
	return trial.Work{
		Name: "latency", Peers: peers,
		Measures: []report.Measure{{Name: "latency", Title: "Median latency of a 64 B request", Unit: "µs", LowerIsBetter: true}},
		Run: onRig(func(r *rig) ([]float64, error) {
			request, err := open(r, stack.Requester.Requests)
			if err != nil {
				return nil, err
			}
			var micros []float64
			var answered atomic.Int64
			r.repeat(func() error {
				start := time.Now()
				err := ask(request)
				micros = append(micros, time.Since(start).Seconds()*1e6)
				answered.Add(1)
				return err
			})
			w, err := r.watch(answered.Load)
			if err == nil {
				err = r.stop()
			}
			if err != nil {
				return nil, err
			}
			return []float64{stats.Median(micros[w.from:w.to])}, nil
		}),
	}
}

func requests(peers []string) trial.Work {
	const inFlight = 64
	return trial.Work{
		Name: "requests", Peers: peers,
		Measures: []report.Measure{
			{Name: "requests", Title: "Requests of 64 B, 64 in flight", Unit: "k req/s"},
			{Name: "requests-allocs", Title: "Requests: allocations at both ends", Unit: "per request", LowerIsBetter: true, Minor: true},
		},
		Run: onRig(func(r *rig) ([]float64, error) {
			request, err := open(r, stack.Requester.Requests)
			if err != nil {
				return nil, err
			}
			var answered atomic.Int64
			for range inFlight {
				r.repeat(func() error {
					defer answered.Add(1)
					return ask(request)
				})
			}
			w, err := r.watch(answered.Load)
			return []float64{w.count() / w.seconds / 1e3, float64(w.allocations) / w.count()}, err
		}),
	}
}

// connect has strangers call one after another. Only the time from the dial to
// the first reply counts, not that of making and closing each client.
func connect(peers []string) trial.Work {
	const batch = 16
	return trial.Work{
		Name: "connect", Peers: peers,
		Measures: []report.Measure{{Name: "connect", Title: "New connections, each to its first reply", Unit: "per second"}},
		Run: onRig(func(r *rig) ([]float64, error) {
			var spent time.Duration
			made := 0
			for start := time.Now(); made == 0 || time.Since(start) < r.Time; made += batch {
				took, err := connectBatch(r, batch)
				if err != nil {
					return nil, err
				}
				spent += took
			}
			return []float64{float64(made) / spent.Seconds()}, nil
		}),
	}
}

func connectBatch(r *rig, size int) (time.Duration, error) {
	for range size {
		if _, err := r.newClient(); err != nil {
			return 0, err
		}
	}
	runtime.GC() // the garbage of making clients is not the dial's to collect
	start := time.Now()
	for _, client := range r.clients {
		if err := askOnce(r.ctx, client.(stack.Requester)); err != nil {
			return 0, err
		}
	}
	took, err := time.Since(start), closeAll(r.clients)
	r.clients = nil
	return took, err
}

func askOnce(ctx context.Context, client stack.Requester) error {
	request, err := client.Requests(ctx)
	if err != nil {
		return err
	}
	return ask(request)
}
