package punch_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/hostbridge"
	"github.com/missive/missive/internal/service/punch"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/missivetest"
)

// A puncher is the service of a node that has none of its own, so that nothing starts by itself.
type puncher struct {
	*punch.Service
	answered atomic.Int32 // exchanges that the peer began
}

func (w *world) puncher(n *missive.Node) *puncher {
	host := hostbridge.Of(n).(interface {
		punch.Host
		HandleBuiltin(string, func(context.Context, session.Stream) error)
	})
	p := &puncher{Service: punch.New(w.ctx, host)}
	host.HandleBuiltin(wire.Punch, func(ctx context.Context, stream session.Stream) error {
		p.answered.Add(1)
		return p.Serve(ctx, stream)
	})
	return p
}

func byHand(kind missivetest.NATKind) setup {
	config := missive.Config{NoHolePunching: true}
	return setup{link: clean, aliceNAT: kind, bobNAT: kind, alice: config, bob: config}
}

func (w *world) target() peer.AddrInfo { return peer.AddrInfo{ID: w.to.ID(), Addrs: w.to.Multiaddrs()} }

func TestRetryPunches(t *testing.T) {
	for _, connected := range []bool{false, true} {
		t.Run(fmt.Sprint("connected ", connected), func(t *testing.T) {
			simulate(t, byHand(missivetest.PortRestricted), func(w *world) {
				alice, to := w.puncher(w.alice), w.target()
				w.puncher(w.bob)
				if connected {
					must(w, w.alice.Connect(w.ctx, w.to))
					to.Addrs = nil
				}
				must(w, alice.Retry(w.ctx, to))
				time.Sleep(5 * time.Second)
				w.wantOn("udp")
			})
		})
	}
}

func TestRetriesInBothRolesShareOneAttempt(t *testing.T) {
	simulate(t, byHand(missivetest.Symmetric), func(w *world) {
		alice, bob := w.puncher(w.alice), w.puncher(w.bob)
		must(w, w.alice.Connect(w.ctx, w.to))
		var calls sync.WaitGroup
		retry := func(p *puncher, id peer.ID) {
			calls.Go(func() {
				if err := p.Retry(w.ctx, peer.AddrInfo{ID: id}); err == nil || !strings.Contains(err.Error(), "nothing got through") {
					w.Errorf("the outcome is %v", err)
				}
			})
		}
		retry(alice, w.bob.ID())
		time.Sleep(time.Second)
		retry(alice, w.bob.ID())
		retry(bob, w.alice.ID())
		calls.Wait()
		if a, b := alice.answered.Load(), bob.answered.Load(); a != 0 || b != 1 {
			w.Errorf("alice answered %d exchanges and bob %d, want 0 and 1", a, b)
		}
	})
}

func TestRetriesAreLimited(t *testing.T) {
	simulate(t, byHand(missivetest.Symmetric), func(w *world) {
		alice := w.puncher(w.alice)
		w.net.SetFilter(func(missivetest.Packet) bool { return false })
		ctx, cancel := context.WithCancel(w.ctx)
		var calls sync.WaitGroup
		for range 64 {
			id := w.net.Host().Node(w, missive.Config{}).ID()
			calls.Go(func() { alice.Retry(ctx, peer.AddrInfo{ID: id, Addrs: w.to.Multiaddrs()}) })
		}
		time.Sleep(time.Millisecond)
		if err := alice.Retry(ctx, w.target()); !errors.Is(err, missive.ErrLimit) {
			w.Errorf("the 65th gave %v", err)
		}
		cancel()
		calls.Wait()
	})
}
