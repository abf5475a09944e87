package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/missive/missive/bench/internal/report"
	"github.com/missive/missive/bench/internal/stack"
	"github.com/missive/missive/bench/internal/trial"
)

// idle weighs a hub before and after many clients have each made one request.
// It counts live heap and stacks. The kernel's sockets, of which TCP needs one
// for each connection, are left out.
func idle(connections, maxRuns int, peers []string) trial.Work {
	name := fmt.Sprint("idle-", connections)
	return trial.Work{
		Name: name, Peers: peers, MaxRuns: maxRuns,
		Measures: []report.Measure{{
			Name: name, Title: fmt.Sprintf("Memory of a listener with %d idle connections", connections),
			Unit: "kB each", LowerIsBetter: true,
		}},
		Run: func(ctx context.Context, r trial.Run) ([]float64, error) {
			ctx, cancel := context.WithTimeoutCause(ctx, 6*overrunLimit, errStuck)
			defer cancel()
			h, err := startHub(ctx, r.Peer)
			if err != nil {
				return nil, err
			}
			each, err := h.weighConnections(ctx, connections, r.Time)
			return []float64{each / 1e3}, errors.Join(err, h.Close())
		},
	}
}

// A hub is a server in a process of its own, so that its memory is not mixed with its clients'.
type hub struct {
	*child
	peer, addr string
}

func startHub(ctx context.Context, peer string) (*hub, error) {
	c, err := startChild(ctx, "hub", peer)
	if err != nil {
		return nil, err
	}
	addr, err := query[string](c, nothing{})
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return &hub{c, peer, addr}, nil
}

// weighConnections returns the bytes that each of n connections adds. One more
// is made beforehand, so that what is set up once is not shared out among them.
func (h *hub) weighConnections(ctx context.Context, n int, quietTime time.Duration) (each float64, err error) {
	clients := make([]io.Closer, 1+n)
	defer func() {
		made := slices.DeleteFunc(clients, func(c io.Closer) bool { return c == nil })
		err = errors.Join(err, closeAll(made))
	}()
	var weights [2]int64
	connected := 0
	for i, batch := range [][]io.Closer{clients[:1], clients[1:]} {
		if err := h.call(ctx, batch); err != nil {
			return 0, err
		}
		connected += len(batch)
		time.Sleep(quietTime)
		weights[i], err = h.weigh(connected)
		if err != nil {
			return 0, err
		}
	}
	return float64(weights[1]-weights[0]) / float64(n), nil
}

// call fills clients with new ones, each of which has had a reply from the hub.
func (h *hub) call(ctx context.Context, clients []io.Closer) error {
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(4)
	for i := 0; i < len(clients) && ctx.Err() == nil; i++ {
		calls.Go(func() error {
			client, err := stacks[h.peer].NewClient(h.addr)
			if err != nil {
				return err
			}
			clients[i] = client
			return askOnce(ctx, client.(stack.Requester))
		})
	}
	return calls.Wait()
}

// A weight is a hub's memory, and the number of peers that it is for.
type weight struct {
	Bytes int64
	Peers int
}

func (h *hub) weigh(connected int) (bytes int64, err error) {
	w, err := query[weight](h.child, nothing{})
	if err == nil && w.Peers != connected {
		return 0, fmt.Errorf("the hub holds %d of its %d connections", w.Peers, connected)
	}
	return w.Bytes, err
}

func serveHub(peer string) error {
	server, err := listenForParent(stacks[peer], new(stack.Sink))
	if err != nil {
		return err
	}
	return answerRest(func(nothing) (weight, error) {
		// Emptying a pool takes two collections, and each at most halves a stack.
		for range 4 {
			runtime.GC()
		}
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return weight{int64(m.HeapAlloc + m.StackInuse), server.Peers()}, nil
	})
}
