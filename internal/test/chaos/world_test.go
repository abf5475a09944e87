package chaos

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/goleak"

	"github.com/missive/missive"
)

// A network joins the two sides, and has the faults.
type network interface {
	// start starts a side's next node, and returns it with the multiaddrs at which it
	// finds the other side. Nothing reaches the node until serve has returned.
	start(side int, config missive.Config, serve func(n *missive.Node, peer []string))
	// stopped says that a side's node has been closed.
	stopped(side int)
	// crash cuts a side's node off for good, with no goodbye.
	crash(side int)
	partition(cut bool)
	setLoss(share float64)
	close()
}

// timing is how long things may take, on one kind of clock.
type timing struct {
	slack, grace time.Duration // see history
	// requestTimeout is the deadline of a request on the healed network.
	requestTimeout time.Duration
	// quiet is how long stragglers are waited for, when nothing seems to be running.
	quiet time.Duration
}

// A world is one run of a plan.
type world struct {
	plan
	timing
	t        *testing.T
	network  network
	recorder *recorder
	keys     [2]crypto.PrivKey

	stormy    context.Context // ends when the callers and the faults are to stop
	dialTime  atomic.Int64
	current   [2]atomic.Pointer[process]
	processes []*process
	group     sync.WaitGroup
}

// A process is a running node.
type process struct {
	*world
	*missive.Node
	node     node
	peerAddr atomic.Pointer[missive.Addr]
}

func (p *process) peer() missive.Addr { return *p.peerAddr.Load() }

// play follows a plan, and returns what happened.
func play(t *testing.T, p plan, clock timing, newNetwork func(*testing.T, plan) network) *history {
	before := goleak.IgnoreCurrent()
	w := &world{plan: p, timing: clock, t: t, network: newNetwork(t, p), recorder: &recorder{start: time.Now()}}
	for side := range w.keys {
		key, _, err := crypto.GenerateEd25519Key(rand.NewChaCha8([32]byte{byte(side), byte(p.seed)}))
		if err != nil {
			t.Fatal(err)
		}
		w.keys[side] = key
	}
	w.storm()
	healed := time.Since(w.recorder.start)
	w.recorder.note("the network has healed")
	w.probe()
	w.finish()
	w.network.close()

	leftOver := goleak.Find(before)
	if leftOver != nil {
		time.Sleep(w.grace)
		leftOver = goleak.Find(before)
	}
	h := w.recorder.snapshot()
	h.healed, h.slack, h.grace = healed, w.slack, w.grace
	h.seamless = p.style == roaming
	if leftOver != nil {
		h.goroutines = fmt.Sprintf("%.4000s", leftOver)
	}
	for _, p := range w.processes {
		h.closingDrops[p.node.side] += int(p.Stats().Drops["closing"])
	}
	return h
}

func (w *world) start(side int) {
	p := &process{world: w, node: node{side: side}}
	if old := w.current[side].Load(); old != nil {
		p.node.life = old.node.life + 1
	}
	brief := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey || a.Key == slog.LevelKey || a.Key == "peer" {
			return slog.Attr{}
		}
		return a
	}
	log := slog.NewTextHandler(nodeLog{w.recorder, p.node}, &slog.HandlerOptions{Level: slog.LevelDebug, ReplaceAttr: brief})
	config := missive.Config{Key: w.keys[side], Limits: w.limits, Muxers: w.transport.muxers, Logger: slog.New(log)}
	w.recorder.note("%v starts", p.node)
	w.network.start(side, config, func(n *missive.Node, addrs []string) {
		p.Node = n
		p.peerAddr.Store(new(w.addr(1-side, addrs)))
		for _, protocol := range protocols {
			p.handle(protocol)
		}
		n.HandleStream(streamProtocol, p.serveStream)
	})
	w.processes = append(w.processes, p)
	w.current[side].Store(p)
}

func (w *world) addr(side int, multiaddrs []string) missive.Addr {
	id, err := peer.IDFromPrivateKey(w.keys[side])
	if err != nil {
		w.t.Fatal(err)
	}
	suffix := "/p2p/" + id.String()
	addr, err := missive.ParseAddr(strings.Join(multiaddrs, suffix+",") + suffix)
	if err != nil {
		w.t.Fatal(err)
	}
	return addr
}

// pause sleeps, but no longer than the storm lasts, or ctx.
func (w *world) pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-w.stormy.Done():
	case <-ctx.Done():
	}
}

// join waits for the group. It gives up on those that hang, which the history shows.
func (w *world) join() {
	done := make(chan struct{})
	go func() {
		w.group.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(w.duration + 2*w.requestTimeout):
	}
}

// storm runs the callers among the faults, and leaves a healed network.
func (w *world) storm() {
	var stop context.CancelFunc
	w.stormy, stop = context.WithTimeout(context.Background(), w.duration)
	defer stop()
	w.dialTime.Store(int64(time.Millisecond + 2*w.link.Delay))
	w.start(0)
	w.start(1)
	switch first, callersDial := w.current[0].Load(), w.seed%2 == 0; {
	case !callersDial:
		first.timeDial(context.Background())
	case w.style != roaming: // where a Disconnect is no fault to have
		first.timeDial(context.Background())
		first.disconnect()
	}
	for side, callers := range w.callers {
		for i := range callers {
			w.group.Go(func() { w.work(side, newDice(w.seed, uint64(2+2*i+side))) })
		}
	}
	r := newDice(w.seed, 1)
	if w.style == roaming {
		w.roam(r)
	}
	for len(w.faults) > 0 && w.stormy.Err() == nil {
		w.pause(w.stormy, r.upTo(w.duration/4))
		w.inflict(pick(r, w.faults...), r)
	}
	w.join()
	w.network.setLoss(0)
}

// inflict returns when the fault is over.
func (w *world) inflict(f fault, r dice) {
	length := pick(r, w.timeout(r), r.upTo(w.duration/4), r.upTo(2*w.limits.PeerTimeout))
	side, downtime := r.IntN(2), pick(r, 0, length/4)
	victim := w.current[side].Load()
	switch f {
	case lossy:
		share := pick(r, 0.05, 0.2, 0.5)
		w.recorder.note("the network loses %v of all packets", share)
		w.network.setLoss(share)
		w.pause(w.stormy, length)
		w.network.setLoss(w.link.Loss)
		w.recorder.note("the loss is over")
	case partition:
		w.recorder.note("the network is cut")
		w.network.partition(true)
		w.pause(w.stormy, length)
		w.network.partition(false)
		w.recorder.note("the cut is over")
	case upsets:
		w.upset(w.upsets, max(length, 0), r)
	case restart:
		victim.close()
		w.network.stopped(side)
		w.pause(w.stormy, downtime)
		w.start(side)
	case crash:
		// It goes on to handle what it has acknowledged, so the history shows what arrived.
		w.recorder.note("%v crashes", victim.node)
		w.network.crash(side)
		w.group.Go(victim.close)
		w.pause(w.stormy, downtime)
		w.start(side)
	}
}

// awaitHandlers waits for the handlers to end, or for long enough to show that they will not.
func (w *world) awaitHandlers() {
	time.Sleep(w.quiet)
	for start := time.Now(); !w.recorder.idle() && time.Since(start) <= w.grace; {
		time.Sleep(w.quiet)
	}
}

// probe sees whether the peers still answer: each protocol alone, and then many
// requests at once that call back, and back again.
func (w *world) probe() {
	ctx := context.Background()
	w.awaitHandlers()
	for side := range w.current {
		p := w.current[side].Load()
		for _, protocol := range protocols {
			// The first tries may find a connection that the storm has killed.
			for _, n := range []need{"", "", needReply} {
				o := p.request(ctx, call{protocol: protocol, size: idSize, need: n}, w.requestTimeout)
				if o.err == "" {
					break
				}
				if n == needReply {
					return
				}
			}
		}
	}
	p := w.current[0].Load()
	for range w.nested {
		w.group.Go(func() {
			p.request(ctx, call{protocol: protocols[0], size: idSize, task: callBack, depth: 2, need: needOutcome}, w.requestTimeout)
		})
	}
	w.join()
	w.awaitHandlers()
}

func (w *world) finish() {
	for side := range w.current {
		p := w.current[side].Load()
		w.group.Go(func() {
			if w.seed%3 != 0 { // otherwise the report is Close's to give
				p.flush(context.Background(), w.requestTimeout, true)
			}
			p.close()
		})
	}
	w.join()
}
