package ecosystem

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/bench/internal/cpu"
	"github.com/missive/missive/bench/internal/report"
	"github.com/missive/missive/bench/internal/trial"
)

// A load moves a fixed amount of data from a server to a client. It is given the two hosts,
// not yet connected, and calls timed once with the part that is to be measured.
type load func(ctx context.Context, client, server host.Host, timed func(func() error) error) error

// transfer measures a load between two fresh hosts on loopback. Both are in this process, so
// the processor time is that of both ends.
func transfer(name, title string, l load) trial.Work {
	warm := false
	return trial.Work{
		Name: name, Peers: carriers,
		Measures: []report.Measure{
			{Name: name, Title: title, Unit: "ms", LowerIsBetter: true},
			{Name: name + "-cpu", Title: title + ": processor time", Unit: "ms", LowerIsBetter: true},
		},
		Run: func(ctx context.Context, run trial.Run) ([]float64, error) {
			if !warm { // or the first peer would pay for growing the heap
				warm = true
				if _, _, err := measure(ctx, run.Peer, run.Peer, l); err != nil {
					return nil, err
				}
			}
			wall, processor, err := measure(ctx, run.Peer, run.Peer, l)
			return []float64{wall.Seconds() * 1000, processor.Seconds() * 1000}, err
		},
	}
}

func measure(ctx context.Context, clientKind, serverKind string, l load) (wall, processor time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	server, err := newHost(serverKind, nil)
	if err != nil {
		return 0, 0, err
	}
	defer server.Close()
	client, err := newHost(clientKind, nil)
	if err != nil {
		return 0, 0, err
	}
	defer client.Close()
	err = l(ctx, client, server, func(move func() error) error {
		if err := client.Connect(ctx, peer.AddrInfo{ID: server.ID(), Addrs: server.Addrs()}); err != nil {
			return err
		}
		runtime.GC()
		before, errBefore := cpu.Time()
		start := time.Now()
		err := move()
		wall = time.Since(start)
		after, errAfter := cpu.Time()
		processor = after - before
		return errors.Join(err, errBefore, errAfter)
	})
	return wall, processor, err
}
