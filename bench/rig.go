package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/missive/missive/bench/internal/stack"
	"github.com/missive/missive/bench/internal/trial"
)

// overrunLimit is how far a run may overrun before it counts as stuck.
const overrunLimit = 20 * time.Second

var errStuck = errors.New("stuck: the run outlasted its time limit")

// A rig is one run's servers, their clients, and the goroutines that load them.
type rig struct {
	trial.Run
	ctx     context.Context // ends, with the cause, when anything fails
	fail    context.CancelCauseFunc
	sink    *stack.Sink
	addrs   []string    // of the servers; clients call the first
	servers []io.Closer // and other processes; they close last, the newest first
	clients []io.Closer
	workers sync.WaitGroup
	stopped atomic.Bool
}

// onRig makes a work's Run from a function that needs a listening server.
func onRig(measure func(*rig) ([]float64, error)) func(context.Context, trial.Run) ([]float64, error) {
	return onBareRig(1, func(r *rig) ([]float64, error) {
		if err := r.listen(); err != nil {
			return nil, err
		}
		return measure(r)
	})
}

// onBareRig is for a function that starts its own server, and measures for a multiple of the usual time.
func onBareRig(multiple int, measure func(*rig) ([]float64, error)) func(context.Context, trial.Run) ([]float64, error) {
	return func(ctx context.Context, run trial.Run) ([]float64, error) {
		run.Time *= time.Duration(multiple)
		ctx, cancel := context.WithTimeoutCause(ctx, 4*run.Time+overrunLimit, errStuck)
		defer cancel()
		r := &rig{Run: run, sink: new(stack.Sink)}
		r.ctx, r.fail = context.WithCancelCause(ctx)
		defer r.fail(nil)

		figures, err := measure(r)
		if err == nil {
			err = r.stop()
		}
		r.stopped.Store(true)
		err = errors.Join(err, closeAll(r.clients))
		for _, server := range slices.Backward(r.servers) {
			err = errors.Join(err, server.Close())
		}
		return figures, err
	}
}

// listen adds a server that the rig will close.
func (r *rig) listen() error {
	server, err := stacks[r.Peer].Listen(r.sink)
	if err != nil {
		return fmt.Errorf("listening: %w", err)
	}
	r.addrs, r.servers = append(r.addrs, server.Addr), append(r.servers, closerFunc(server.Close))
	return nil
}

type closerFunc func() error

func (f closerFunc) Close() error { return f() }

// startChild starts a process that the rig will close.
func (r *rig) startChild(role string, wrapper ...string) (*child, error) {
	c, err := startChild(r.ctx, role, r.Peer, wrapper...)
	if err == nil {
		r.servers = append(r.servers, c)
	}
	return c, err
}

// listenInChild adds a server in a process of its own, whose role begins with [listenForParent].
func (r *rig) listenInChild(role string) (*child, error) {
	c, err := r.startChild(role)
	if err != nil {
		return nil, err
	}
	addr, err := query[string](c, nothing{})
	r.addrs = append(r.addrs, addr)
	return c, err
}

// counterIn reads a counter that a child keeps. If it cannot, the rig fails.
func (r *rig) counterIn(c *child) func() int64 {
	return func() int64 {
		n, err := query[int64](c, nothing{})
		if err != nil {
			r.fail(err)
		}
		return n
	}
}

func closeAll(clients []io.Closer) error {
	errs := make([]error, len(clients))
	var closing sync.WaitGroup
	for i, c := range clients {
		closing.Go(func() { errs[i] = c.Close() })
	}
	closing.Wait()
	return errors.Join(errs...)
}

// newClient makes a client that the rig will close.
func (r *rig) newClient() (io.Closer, error) {
	client, err := stacks[r.Peer].NewClient(r.addrs[0])
	if err == nil {
		r.clients = append(r.clients, client)
	}
	return client, err
}

// open gives the rig a new client, and calls the method of it that a work needs.
func open[C, F any](r *rig, method func(C, context.Context) (F, error)) (F, error) {
	client, err := r.newClient()
	if err != nil {
		var none F
		return none, err
	}
	return method(client.(C), r.ctx)
}

// repeat calls step on a goroutine of its own until the rig stops.
func (r *rig) repeat(step func() error) {
	r.workers.Go(func() {
		for !r.stopped.Load() {
			if err := step(); err != nil {
				r.fail(err)
				return
			}
		}
	})
}

// stop waits for each goroutine to finish its step, and returns the first failure.
func (r *rig) stop() error {
	r.stopped.Store(true)
	done := make(chan struct{})
	go func() { r.workers.Wait(); close(done) }()
	select {
	case <-done:
	case <-r.ctx.Done():
	}
	return context.Cause(r.ctx)
}

// A window is what happened while a run was being timed.
type window struct {
	from, to    int64 // the counter at either end
	start       time.Time
	seconds     float64
	allocations uint64 // in the whole process
}

func (w window) count() float64 { return float64(w.to - w.from) }

// watch lets the load warm up, then sees how far counter moves in the run's time.
// A counter too slow to move in that time is waited for.
func (r *rig) watch(counter func() int64) (window, error) {
	if err := r.await(r.Time/4, counter, 0); err != nil {
		return window{}, fmt.Errorf("warming up: %w", err)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	start, from := time.Now(), counter()
	err := r.await(r.Time, counter, from)
	to, elapsed := counter(), time.Since(start)
	runtime.ReadMemStats(&after)
	return window{from, to, start, elapsed.Seconds(), after.Mallocs - before.Mallocs}, err
}

// await sleeps for d, and then until counter has passed from.
func (r *rig) await(d time.Duration, counter func() int64, from int64) error {
	time.Sleep(d)
	for counter() == from && r.ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	return context.Cause(r.ctx)
}

var question = payload(64)

// ask makes one request, and checks that the reply is its echo.
func ask(request stack.Request) error {
	reply, err := request(question)
	if err == nil && !bytes.Equal(reply, question) {
		return fmt.Errorf("the reply %q is not the request", reply)
	}
	return err
}

// payload returns bytes that no stack could gain by compressing.
func payload(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data) // never fails
	return data
}
