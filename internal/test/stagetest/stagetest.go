// Package stagetest runs one layer's stage on a real router, with the test in place of the
// layers above and below it. Use it inside a synctest bubble.
package stagetest

import (
	"context"
	"testing"
	"testing/synctest"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// A Harness holds the stage under test. Each of its methods returns once the work that it
// caused is done.
type Harness struct {
	conn         *route.Conn
	above, below *route.Hop

	sent, delivered []*message.Message

	// OnDeliver, if set, is called with each message that the stage passes up.
	OnDeliver func(*message.Message)
}

// New opens layer on a connection whose MTU is mtu, and closes it when the test ends.
func New(t *testing.T, layer route.Layer, mtu int) *Harness {
	t.Helper()
	h, spec := new(Harness), layer.Spec()
	router, err := route.New(route.Config{
		Transports: []route.Transport{transport{Name: "none", Datagram: true, Provides: spec.Needs, MTU: mtu}},
		Layers:     []route.Layer{(*bottom)(h), layer},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = router.Close() }) // the transport's Close cannot fail
	addrs := []ma.Multiaddr{ma.StringCast("/ip4/127.0.0.1/udp/2")}
	h.conn, err = router.Dial(t.Context(), addrs, route.Need{Via: []string{bottomName, spec.Name}}, func(c *route.Chain) error {
		h.above = c.Attach((*top)(h))
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	synctest.Wait()
	return h
}

// Do calls f under the connection's lock, with the hop above the stage.
func (h *Harness) Do(f func(above *route.Hop)) {
	h.conn.Lock()
	f(h.above)
	h.conn.Unlock()
	synctest.Wait()
}

// Down hands the stage messages from above, all before it is next pulled. It stops at an error.
func (h *Harness) Down(messages ...*message.Message) (err error) {
	h.Do(func(above *route.Hop) {
		for i := 0; i < len(messages) && err == nil; i++ {
			err = above.Down(messages[i])
		}
	})
	return err
}

// Up hands the stage a message from below.
func (h *Harness) Up(m *message.Message) (err error) {
	h.Do(func(*route.Hop) { err = h.below.Up(m) })
	return err
}

// Sent returns copies of what the stage has sent down since the last call, with their receipts.
func (h *Harness) Sent() []*message.Message { return h.take(&h.sent) }

// Delivered returns copies of what the stage has passed up since the last call.
func (h *Harness) Delivered() []*message.Message { return h.take(&h.delivered) }

func (h *Harness) take(list *[]*message.Message) (taken []*message.Message) {
	h.Do(func(*route.Hop) { taken, *list = *list, nil })
	return taken
}

// top is the endpoint above the stage.
type top Harness

func (t *top) Up(m *message.Message) error {
	t.delivered = append(t.delivered, m.Clone())
	if t.OnDeliver != nil {
		t.OnDeliver(m)
	}
	return nil
}

const bottomName = "bottom"

// bottom is the layer below the stage. Nothing gets past it to the transport.
type bottom Harness

func (*bottom) Spec() route.Spec {
	return route.Spec{Name: bottomName, Depth: route.DepthMultistream + 1}
}

func (b *bottom) Open(h *route.Hop) (route.Stage, error) {
	b.below = h
	return b, nil
}

func (b *bottom) Up(m *message.Message) error { return b.below.Up(m) }

func (b *bottom) Down(m *message.Message) error {
	clone := message.New(m.AppendTo(nil))
	clone.Receipt, clone.Expires = m.Receipt, m.Expires
	clone.Context().SetValues(m.Context().Values())
	b.sent = append(b.sent, clone)
	return nil
}

// transport gives the connection its addresses, its MTU and its properties.
type transport route.Spec

func (t transport) Spec() route.Spec             { return route.Spec(t) }
func (transport) Handles(ma.Multiaddr) bool      { return true }
func (transport) Send(...*message.Message) error { return nil }
func (transport) Close() error                   { return nil }

func (transport) Listen(addr ma.Multiaddr, _ route.Receiver) (ma.Multiaddr, error) { return addr, nil }

func (transport) Dial(_ context.Context, addr ma.Multiaddr, _ route.Receiver) (*message.Context, error) {
	link := new(message.Context)
	link.SetSource(ma.StringCast("/ip4/127.0.0.1/udp/1"))
	link.SetDestination(addr)
	return link, nil
}
