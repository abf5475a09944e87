package main

import (
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/missive/missive/bench/internal/cpu"
	"github.com/missive/missive/bench/internal/report"
	"github.com/missive/missive/bench/internal/stack"
	"github.com/missive/missive/bench/internal/trial"
)

const (
	tickRate = 60 // a second
	tickSize = 200
)

// ticks has a server in a process of its own send each client an unreliable message at
// every tick, as a game's does. Each client has its own socket, and only counts.
//
// The server's time is divided by the messages that arrive, so dropping gains it nothing.
// A machine that cannot keep up skips ticks, and lets late messages share packets and
// wake-ups: the rate and the load say whether that happened.
func ticks(name string, clients int, peers []string) trial.Work {
	title := fmt.Sprintf("%d B at %d Hz to each of %d peers: ", tickSize, tickRate, clients)
	return trial.Work{
		Name: name, Peers: peers,
		Measures: []report.Measure{
			{Name: name, Title: title + "the server's processor time", Unit: "µs a message", LowerIsBetter: true},
			{Name: name + "-rate", Title: title + "the rate that the server kept", Unit: "Hz", Minor: true},
			{Name: name + "-delivered", Title: title + "how many arrive", Unit: "%", Minor: true},
			{Name: name + "-load", Title: title + "what server and clients take of all cores", Unit: "%", LowerIsBetter: true, Minor: true},
		},
		Run: onBareRig(4, func(r *rig) ([]float64, error) {
			server, err := r.listenInChild("ticker")
			if err != nil {
				return nil, err
			}
			if err := subscribe(r, clients); err != nil {
				return nil, err
			}
			if _, err := measureTicks(r, server, tickOrder{clients, r.Time / 2}); err != nil {
				return nil, fmt.Errorf("warming up: %w", err)
			}
			return measureTicks(r, server, tickOrder{clients, r.Time})
		}),
	}
}

func subscribe(r *rig, clients int) error {
	var calls errgroup.Group
	calls.SetLimit(4)
	for range clients {
		client, err := r.newClient()
		if err != nil {
			_ = calls.Wait() // one error is enough
			return err
		}
		calls.Go(func() error { return client.(stack.Subscriber).Subscribe(r.ctx, r.sink) })
	}
	return calls.Wait()
}

// A tickOrder has the server tick for a time, which may be none, once it has all its clients.
type tickOrder struct {
	Clients int
	For     time.Duration
}

// A tickReport says how an order went.
type tickReport struct {
	Ticks     int
	Elapsed   time.Duration
	Processor time.Duration // since the process began
}

func measureTicks(r *rig, server *child, order tickOrder) ([]float64, error) {
	from, err := readMeters(r, server, order.Clients)
	if err != nil {
		return nil, err
	}
	done, err := query[tickReport](server, order)
	if err != nil {
		return nil, err
	}
	// What is still queued at the server costs it time too.
	for seen := int64(-1); seen != r.sink.Bytes(); {
		seen = r.sink.Bytes()
		time.Sleep(2 * time.Second / tickRate)
	}
	to, err := readMeters(r, server, order.Clients)
	if err != nil {
		return nil, err
	}
	arrived := float64(to.bytes-from.bytes) / tickSize
	if arrived == 0 {
		return nil, fmt.Errorf("none of %d ticks arrived", done.Ticks)
	}
	serverTime, clientTime := (to.server - from.server).Seconds(), (to.clients - from.clients).Seconds()
	return []float64{
		serverTime / arrived * 1e6,
		float64(done.Ticks) / done.Elapsed.Seconds(),
		100 * arrived / float64(done.Ticks*order.Clients),
		100 * (serverTime + clientTime) / done.Elapsed.Seconds() / float64(runtime.NumCPU()),
	}, nil
}

// tickMeters are the processor time of either side, and what has arrived.
type tickMeters struct {
	server, clients time.Duration
	bytes           int64
}

func readMeters(r *rig, server *child, clients int) (tickMeters, error) {
	status, err := query[tickReport](server, tickOrder{Clients: clients})
	if err != nil {
		return tickMeters{}, err
	}
	own, err := cpu.Time()
	return tickMeters{status.Processor, own, r.sink.Bytes()}, err
}

func serveTicks(peer string) error {
	server, err := listenForParent(stacks[peer], new(stack.Sink))
	if err != nil {
		return err
	}
	var sends []stack.Send
	return answerRest(func(order tickOrder) (done tickReport, err error) {
		for len(sends) < order.Clients { // a client's handshake ends before the server's
			time.Sleep(time.Millisecond)
			sends = server.Subscribers()
		}
		done, err = tick(sends, order.For)
		if err == nil {
			done.Processor, err = cpu.Time()
		}
		return done, err
	})
}

// tick sends to everybody at each tick for d, and skips the ticks that it is too late for.
func tick(sends []stack.Send, d time.Duration) (done tickReport, err error) {
	data, start := payload(tickSize), time.Now()
	ticker := time.NewTicker(time.Second / tickRate)
	defer ticker.Stop()
	for done.Elapsed < d {
		for _, send := range sends {
			if err := send(data); err != nil {
				return done, err
			}
		}
		<-ticker.C
		done.Ticks++
		done.Elapsed = time.Since(start)
	}
	return done, nil
}
