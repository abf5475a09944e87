package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/bench/internal/report"
	"github.com/missive/missive/bench/internal/stack"
	"github.com/missive/missive/bench/internal/stats"
	"github.com/missive/missive/bench/internal/trial"
	"github.com/missive/missive/examples/compress"
	"github.com/missive/missive/route"
)

const (
	// requestGap is the time from the start of one request to that of the next, if the
	// first is answered by then.
	requestGap = time.Millisecond

	// A real dial gives its handshake slot back, so dials cost the server more key exchanges than
	// bare hellos do. With this many at once, no cookie is asked for.
	dialers = 32
)

// A disturbance is what another peer does to the server meanwhile. With no field but Addr, it is nothing.
type disturbance struct {
	Addr       string
	Hellos     bool
	Handshakes bool
	Compressed int  // the size of each message
	Elsewhere  bool // do it to a second server instead
}

// isolation times one peer's requests to an idle server, to one that is flooded with hellos
// or whole handshakes, and to one that inflates large messages. The server, the disturber and the
// peer that measures are three processes, and each case has a fresh server.
//
// They share the machine's cores. A control floods a second server instead, and so shows
// what the system's scheduler costs a server that is isolated perfectly.
func isolation(messageSize int) trial.Work {
	const title = "p99 of a 64 B request"
	return trial.Work{
		Name: "isolation", Peers: []string{missiveUDP},
		Measures: []report.Measure{
			{Name: "isolation-idle", Title: title + " to an idle server", Unit: "µs", LowerIsBetter: true},
			{Name: "isolation-hellos", Title: title + " beside a flood of hellos", Unit: "µs", LowerIsBetter: true},
			{Name: "isolation-hello-rate", Title: "The hellos of that flood", Unit: "per second", Minor: true},
			{Name: "isolation-handshakes", Title: title + " beside a flood of whole handshakes", Unit: "µs", LowerIsBetter: true},
			{Name: "isolation-dials", Title: "The handshakes of that flood", Unit: "per second", Minor: true},
			{Name: "isolation-control", Title: "Control: " + title + " while another process gets that flood", Unit: "µs", LowerIsBetter: true, Minor: true},
			{Name: "isolation-control-dials", Title: "Control: the handshakes of that flood", Unit: "per second", Minor: true},
			{Name: "isolation-compress", Title: fmt.Sprintf("%s beside compressed messages of %d MiB", title, messageSize>>20), Unit: "µs", LowerIsBetter: true},
			{Name: "isolation-inflated", Title: "Those compressed messages", Unit: "per second", Minor: true},
		},
		Run: func(ctx context.Context, run trial.Run) (all []float64, _ error) {
			for _, d := range []disturbance{{}, {Hellos: true}, {Handshakes: true}, {Handshakes: true, Elsewhere: true}, {Compressed: messageSize}} {
				figures, err := onBareRig(5, d.measure)(ctx, run)
				if err != nil {
					return nil, err
				}
				all = append(all, figures...)
			}
			return all, nil
		},
	}
}

// measure gives the requests' p99 and, if there is a disturber, its rate.
func (d disturbance) measure(r *rig) ([]float64, error) {
	if _, err := r.listenInChild("disturbed"); err != nil {
		return nil, err
	}
	request, err := open(r, stack.Requester.Requests)
	if err == nil {
		err = ask(request) // connects
	}
	if err != nil {
		return nil, err
	}
	var times requestTimes
	if d == (disturbance{}) {
		p99, _, err := times.p99(r, request, times.count.Load)
		return []float64{p99}, err
	}
	if d.Elsewhere {
		if _, err := r.listenInChild("disturbed"); err != nil {
			return nil, err
		}
	}
	disturber, err := r.startChild("disturber")
	if err != nil {
		return nil, err
	}
	d.Addr = r.addrs[len(r.addrs)-1]
	if _, err := query[nothing](disturber, d); err != nil {
		return nil, err
	}
	p99, w, err := times.p99(r, request, r.counterIn(disturber))
	return []float64{p99, w.count() / w.seconds}, err
}

// requestTimes holds the latencies of requests made one after another.
type requestTimes struct {
	count  atomic.Int64
	starts []time.Time
	micros []float64
}

// p99 makes requests for as long as the rig watches counter.
func (t *requestTimes) p99(r *rig, request stack.Request, counter func() int64) (float64, window, error) {
	r.repeat(func() error { return t.time(request) })
	w, err := r.watch(counter)
	if err == nil {
		err = r.stop()
	}
	if err != nil {
		return 0, w, err
	}
	first, _ := slices.BinarySearchFunc(t.starts, w.start, time.Time.Compare)
	return stats.Quantile(t.micros[min(first, len(t.micros)-1):], 0.99), w, nil
}

// time makes a request. A slow one also counts for each request that it kept from
// starting, with the wait that this would have had. Otherwise a server that stalled half
// of the time would yield a few slow samples among thousands, and a fine p99.
func (t *requestTimes) time(request stack.Request) error {
	start := time.Now()
	err := ask(request)
	end := time.Now()
	for due := start; due.Equal(start) || due.Before(end); due = due.Add(requestGap) {
		t.starts = append(t.starts, due)
		t.micros = append(t.micros, float64(end.Sub(due))/float64(time.Microsecond))
	}
	t.count.Add(1)
	time.Sleep(time.Until(start.Add(requestGap)))
	return err
}

var compression = []route.Layer{compress.Layer{}}

func serveDisturbed(string) error {
	if _, err := listenForParent(stack.Missive{Layers: compression}, new(stack.Sink)); err != nil {
		return err
	}
	return answerRest(func(nothing) (nothing, error) { return nothing{}, nil })
}

// disturb starts what its parent first asks for, and then says how many steps of it are done.
func disturb(string) error {
	runtime.GOMAXPROCS(1) // it stands for another machine, and must not take all of this one
	var steps atomic.Int64
	err := answer(func(d disturbance) (nothing, error) { return nothing{}, d.start(&steps) })
	if err != nil {
		return err
	}
	return answerRest(func(nothing) (int64, error) { return steps.Load(), nil })
}

func (d disturbance) start(steps *atomic.Int64) error {
	server, err := missive.ParseAddr(d.Addr)
	if err != nil {
		return err
	}
	if d.Hellos {
		return floodWithHellos(server, steps)
	}
	ctx := context.Background()
	nodes, step := dialers, func(node *missive.Node) error {
		if err := node.Connect(ctx, server); err != nil {
			return err
		}
		return node.Disconnect(server.ID())
	}
	if !d.Handshakes {
		data := text(d.Compressed)
		nodes, step = 1, func(node *missive.Node) error {
			// The empty reply shows that the server has inflated it.
			_, err := node.Request(ctx, server, stack.DiscardProtocol, data, missive.Require(compress.Compressed))
			return err
		}
	}
	for range nodes {
		node, err := missive.New(missive.Config{Layers: compression})
		if err != nil {
			return err
		}
		loopInChild(func() error {
			defer steps.Add(1)
			return step(node)
		})
	}
	return nil
}

// text returns words drawn from a small vocabulary, which deflate about as well as prose.
func text(size int) []byte {
	random := rand.New(rand.NewPCG(1, 1))
	words := make([][]byte, 1024)
	for i := range words {
		for range 2 + random.IntN(8) {
			words[i] = append(words[i], byte('a'+random.IntN(26)))
		}
	}
	var data []byte
	for len(data) < size {
		data = append(append(data, words[random.IntN(len(words))]...), ' ')
	}
	return data[:size]
}
