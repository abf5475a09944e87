// Package link compares Missive with quic-go and kcp-go through one simulated link:
// a round trip of 40 ms, 100 Mbit/s, and a buffer of one bandwidth-delay product. The
// work long-link has 100 ms and 1 Gbit/s.
//
// It runs in virtual time, so its figures do not depend on the machine. Only a
// test can have virtual time, so the command is:
//
//	go test ./link -v -runs 3 -time 10s
//
// It takes the same flags as the loopback suite. Without them it runs each work
// for too short a time to judge it.
package link

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/missive/missive/bench/internal/trial"
	"github.com/missive/missive/missivetest"
)

const (
	roundTrip     = 40 * time.Millisecond
	bitsPerSecond = 100e6
	maxDatagram   = 1452
)

func newLink(rate int, rtt time.Duration, loss float64) missivetest.Link {
	return missivetest.Link{
		Delay:         rtt / 2,
		BitsPerSecond: rate,
		Buffer:        int(float64(rate) / 8 * rtt.Seconds()),
		MTU:           maxDatagram,
		Loss:          loss,
	}
}

// A flow is a client and a server of one stack. It connects when first used.
type flow interface {
	io.Closer
	stream(ctx context.Context) (io.Writer, error)

	// send sends a reliable, ordered message of smallSize bytes.
	send(ctx context.Context, data []byte) error

	// request has the server echo data, as urgently as the stack can.
	request(ctx context.Context, data []byte) error
}

func checkEcho(request, reply []byte, err error) error {
	if err == nil && !bytes.Equal(request, reply) {
		return fmt.Errorf("the reply %q is not the request", reply)
	}
	return err
}

// A receiver is told what reaches a flow's server.
type receiver struct {
	stream  io.Writer
	message func(data []byte)
}

// A scene is one run: two hosts, the link between them, and what runs there.
type scene struct {
	trial.Run
	ctx      context.Context // ends, with the cause, when anything fails
	fail     context.CancelCauseFunc
	network  *missivetest.Network
	from, to *missivetest.Host
	flows    []flow
	workers  sync.WaitGroup
}

// A Clock runs functions in virtual time, as testing/synctest does.
type Clock struct {
	// Fresh gives each function a bubble of its own, and fails if it leaves a goroutine.
	Fresh func(func())

	// Lasting runs them all in one bubble that never ends. kcp-go needs that: its
	// first session starts workers that send for the whole process and cannot stop.
	Lasting func(func())
}

// scene makes a work's Run. The round seeds the link.
func (virtual Clock) scene(link missivetest.Link, play func(*scene) ([]float64, error)) func(context.Context, trial.Run) ([]float64, error) {
	return func(_ context.Context, run trial.Run) (figures []float64, err error) {
		inBubble := virtual.Fresh
		if slices.Contains(kcpPeers, run.Peer) {
			inBubble = virtual.Lasting
		}
		inBubble(func() {
			ctx, cancel := context.WithTimeoutCause(context.Background(), 10*run.Time+time.Minute,
				errors.New("stuck: the run outlasted its time limit"))
			defer cancel()
			link.Seed = uint64(run.Round)
			network := missivetest.NewNetwork(link)
			s := &scene{Run: run, network: network, from: network.Host(), to: network.Host()}
			s.ctx, s.fail = context.WithCancelCause(ctx)

			figures, err = play(s)
			if s.ctx.Err() != nil {
				err = context.Cause(s.ctx)
			}
			s.fail(nil)
			for _, f := range s.flows {
				_ = f.Close() // it reports the transfers that are cut short here on purpose
			}
			s.workers.Wait()
		})
		return figures, err
	}
}

func (s *scene) open(peer string, r receiver) (flow, error) {
	f, err := stacks[peer](s.ctx, s.from, s.to, r)
	if err == nil {
		s.flows = append(s.flows, f)
	}
	return f, err
}

// start runs work beside the scene, which fails if it does.
func (s *scene) start(work func() error) {
	s.workers.Go(func() {
		if err := work(); err != nil {
			s.fail(err)
		}
	})
}
