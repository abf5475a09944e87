package missive_test

// No peer holds up the others on a socket that they share.

import (
	"context"
	"sync"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
)

// A gate stops whoever comes first, until it is opened.
type gate struct {
	once            sync.Once
	reached, opened chan struct{}
}

func newGate() *gate { return &gate{reached: make(chan struct{}), opened: make(chan struct{})} }

func (g *gate) pass() {
	first := false
	g.once.Do(func() { first = true })
	if first {
		close(g.reached)
		<-g.opened
	}
}

// wantOthersServed has a newcomer ask Bob, while a request of Alice's is stopped at the gate.
func wantOthersServed(p *pair, g *gate, config missive.Config, options ...missive.Option) {
	p.bob.Handle("/echo", echo)
	result := make(chan error, 1)
	go func() {
		_, err := p.alice.Request(p.ctx, p.to, "/echo", nil, options...)
		result <- err
	}()
	select {
	case <-g.reached:
	case err := <-result:
		p.Fatalf("the request did not come to the gate: %v", err)
	}
	func() {
		defer close(g.opened)
		other := *p
		other.alice = newNode(p, config)
		for range 100 {
			other.ask()
		}
	}()
	must(p, <-result)
}

func TestASlowLayerHoldsUpOnlyItsOwnPeer(t *testing.T) {
	for name, hook := range map[string]func(func(*message.Message)) hookLayer{
		"as it receives": func(f func(*message.Message)) hookLayer { return hookLayer{up: f} },
		"as it replies":  func(f func(*message.Message)) hookLayer { return hookLayer{down: f} },
	} {
		t.Run(name, func(t *testing.T) {
			g := newGate()
			p := newPair(t, "udp", nil, func(alice, bob *missive.Config) {
				alice.Layers = hookLayers(hookLayer{}, hookLayer{})
				bob.Layers = hookLayers(hook(func(*message.Message) { g.pass() }), hookLayer{})
			})
			wantOthersServed(p, g, missive.Config{}, throughHooks)
		})
	}
	t.Run("below the security layer", func(t *testing.T) {
		g := newGate()
		var dialer missive.Config
		p := newPair(t, "udp", nil, func(alice, bob *missive.Config) {
			alice.Layers = append(alice.Layers, hookLayer{depth: 950})
			bob.Layers = append(bob.Layers, hookLayer{depth: 950, up: func(*message.Message) { g.pass() }})
			dialer.Layers = alice.Layers
		})
		wantOthersServed(p, g, dialer)
	})
}

func TestASlowHandshakeHoldsUpOnlyItsOwnPeer(t *testing.T) {
	g := newGate()
	p := newPair(t, "noise", nil, func(_, bob *missive.Config) {
		bob.Listen = sharedLoopbackPort(t)
		bob.Admit = func(peer.ID) error {
			g.pass()
			return nil
		}
	})
	wantOthersServed(p, g, missive.Config{})
}

func TestABusyConnectionHoldsUpOnlyItsOwnPeer(t *testing.T) {
	p, g := newPair(t, "udp", nil), newGate()
	p.bob.Handle("/echo", echo)
	p.bob.Handle("/lock", func(_ context.Context, m *missive.Message) error {
		conn := m.Context().Conn().(sync.Locker)
		conn.Lock()
		defer conn.Unlock()
		g.pass()
		return nil
	})
	must(t, p.alice.Send(p.ctx, p.to, "/lock", nil))
	<-g.reached
	wantOthersServed(p, g, missive.Config{})
}
