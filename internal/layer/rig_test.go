// These tests run each layer in a real router, over a carrier that the test plays.
package layer_test

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/test/transporttest"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

var (
	must        = transporttest.Must
	here, there = ma.StringCast("/ip4/127.0.0.1/udp/1"), ma.StringCast("/ip4/127.0.0.1/udp/2")
)

// A tray holds copies of messages until the test takes them.
type tray struct {
	mu       sync.Mutex
	messages [][]byte
}

func (t *tray) put(m *message.Message) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.messages = append(t.messages, m.AppendTo(nil))
}

func (t *tray) take() (messages [][]byte) {
	synctest.Wait()
	t.mu.Lock()
	defer t.mu.Unlock()
	messages, t.messages = t.messages, nil
	return messages
}

// A carrier is a transport with one peer, and its own connection to that.
type carrier struct {
	spec     route.Spec
	ctx      message.Context
	receiver route.Receiver
	sent     tray
}

func newCarrier(spec route.Spec) *carrier {
	spec.Name = "carrier"
	c := &carrier{spec: spec}
	c.ctx.SetSource(here)
	c.ctx.SetDestination(there)
	if !spec.Datagram {
		c.ctx.SetConn(c)
	}
	return c
}

func (c *carrier) Spec() route.Spec          { return c.spec }
func (c *carrier) Context() *message.Context { return &c.ctx }
func (*carrier) Handles(ma.Multiaddr) bool   { return true }
func (*carrier) Close() error                { return nil }

func (c *carrier) Listen(addr ma.Multiaddr, r route.Receiver) (ma.Multiaddr, error) {
	c.receiver = r
	return addr, nil
}

func (c *carrier) Dial(_ context.Context, _ ma.Multiaddr, r route.Receiver) (*message.Context, error) {
	c.receiver = r
	c.connect()
	return &c.ctx, nil
}

func (c *carrier) connect() {
	if !c.spec.Datagram {
		c.receiver.Notify(route.Event{Kind: route.Opened, Context: &c.ctx})
	}
}

func (c *carrier) Send(batch ...*message.Message) error {
	for _, m := range batch {
		c.sent.put(m)
	}
	return nil
}

// feed delivers data from the peer, and then overwrites it, because it was only lent.
func (c *carrier) feed(data []byte) {
	lent := append(make([]byte, 0, len(data)), data...)
	m := message.New(lent)
	m.Context().Inherit(&c.ctx)
	m.Context().SetSource(there)
	m.Context().SetDestination(here)
	c.receiver.Receive(m)
	copy(lent, bytes.Repeat([]byte{0xdd}, len(lent)))
	synctest.Wait()
}

// A stack is layers, what they lie on, and what is asked of them.
type stack struct {
	carrier route.Spec
	need    message.Props
	layers  []route.Layer
}

// A rig is a running stack, and its endpoint.
type rig struct {
	*carrier
	router *route.Router
	needs  route.Need
	hop    *route.Hop // nil until the stack is ready
	got    tray
	ended  chan error
}

func (s stack) build(t *testing.T) *rig {
	r := &rig{carrier: newCarrier(s.carrier), needs: route.Need{Props: s.need}, ended: make(chan error, 1)}
	for _, l := range s.layers {
		r.needs.Via = append(r.needs.Via, l.Spec().Name)
	}
	var err error
	r.router, err = route.New(route.Config{Transports: []route.Transport{r.carrier}, Layers: s.layers})
	must(t, err)
	t.Cleanup(func() { must(t, r.router.Close()) })
	return r
}

func (s stack) listen(t *testing.T) *rig {
	r := s.build(t)
	_, err := r.router.Listen(here, r.needs, r.attach)
	must(t, err)
	r.connect()
	return r
}

func (r *rig) attach(c *route.Chain) error {
	r.hop = c.Attach(r)
	return nil
}

func (r *rig) Up(m *message.Message) error {
	r.got.put(m)
	return nil
}

func (r *rig) Close(cause error) { r.ended <- cause }

func (*rig) Settle(uint64, bool) {}

func (r *rig) send(data string) {
	if r.hop == nil {
		return
	}
	r.hop.Conn().Lock()
	if m := message.New([]byte(data)); r.hop.Chain().Err() == nil {
		m.Receipt.To = r
		if err := r.hop.Down(m); err != nil {
			r.hop.Fail(err)
		}
	}
	r.hop.Conn().Unlock()
	synctest.Wait()
}

// A fuzzer's input is frames, each after a byte of length. These lengths are actions instead.
const (
	actSend = 0xff - iota
	actWait
)

func program(frames ...string) (input []byte) {
	for _, frame := range frames {
		input = append(append(input, byte(len(frame))), frame...)
	}
	return input
}

func play(input []byte, feed func([]byte), send func()) {
	for steps := 0; len(input) > 0 && steps < 200; steps++ {
		n := int(input[0])
		input = input[1:]
		switch n {
		case actSend:
			send()
		case actWait:
			time.Sleep(300 * time.Millisecond)
		default:
			n = min(n, len(input))
			feed(input[:n])
			input = input[n:]
		}
	}
}

// fuzz checks that a stack invents no bytes, and that if it ends it blames the peer.
func (s stack) fuzz(f *testing.F, seeds ...[]byte) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		synctest.Test(t, func(t *testing.T) {
			r := s.listen(t)
			play(input, r.feed, func() { r.send("a message that a small packet has no room for") })
			if got := bytes.Join(r.got.take(), nil); len(got) > len(input) || bytes.Contains(got, []byte{0xdd}) && !bytes.Contains(input, []byte{0xdd}) {
				t.Errorf("delivered %x", got)
			}
			select {
			case err := <-r.ended:
				if !errors.Is(err, route.ErrMalformed) && !errors.Is(err, route.ErrLimit) && !errors.Is(err, route.ErrPeerClosed) && !errors.Is(err, route.ErrTimeout) {
					t.Errorf("ended with %v", err)
				}
			default:
			}
		})
	})
}
