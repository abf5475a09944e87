package missive_test

// Typed keys, from a transport and layers up to a handler and from a sender down to its
// layers and transport. Only the public API is used.

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/tcp"
	"github.com/missive/missive/transport/udp"
)

// A readStamp says which of a transport's reads brought something, and when.
type readStamp struct {
	serial int64
	at     time.Time
}

// A chunkStamp is what a layer below pack saw, and which read was then under way.
type chunkStamp struct {
	data   []byte
	serial int64
}

var (
	readKey   = message.NewKey[readStamp]("read")
	chunkKey  = message.NewKey[chunkStamp]("chunk")
	recordKey = message.NewKey[int]("record")
	numberKey = message.NewKey[int]("number")
	colourKey = message.NewKey[string]("colour")

	hookedTop, hookedDeep = message.NewProperty("hooked at 0"), message.NewProperty("hooked at 350")
	throughHooks          = missive.Require(hookedTop | hookedDeep)
)

// A stampingTransport is UDP or TCP. It sets readKey on all that it receives, and shows all
// that it sends to a filter.
type stampingTransport struct {
	route.Transport
	reads  atomic.Int64
	filter func(*message.Message) (pass bool)
}

func (s *stampingTransport) install(transport string, config *missive.Config) {
	s.Transport = udp.New(udp.Config{Network: config.Network})
	if transport == "tcp" {
		s.Transport = tcp.New(tcp.Config{Network: config.Network})
	}
	config.Transports = []route.Transport{s}
}

func (s *stampingTransport) Listen(addr ma.Multiaddr, r route.Receiver) (ma.Multiaddr, error) {
	return s.Transport.Listen(addr, stampingReceiver{r, s})
}

func (s *stampingTransport) Send(batch ...*message.Message) error {
	if s.filter != nil {
		batch = slices.DeleteFunc(slices.Clone(batch), func(m *message.Message) bool { return !s.filter(m) })
	}
	return s.Transport.Send(batch...)
}

type stampingReceiver struct {
	route.Receiver
	transport *stampingTransport
}

func (r stampingReceiver) Receive(batch ...*message.Message) {
	for _, m := range batch {
		readKey.Set(m.Context(), readStamp{r.transport.reads.Add(1), time.Now()})
		r.Receiver.Receive(m)
	}
}

// A hookLayer shows each message that passes to a function, which may be nil.
type hookLayer struct {
	depth    int
	provides message.Props
	up, down func(*message.Message)
}

func (l hookLayer) Spec() route.Spec {
	return route.Spec{Name: fmt.Sprint("hook", l.depth), Depth: l.depth, Provides: l.provides}
}

func (l hookLayer) Open(h *route.Hop) (route.Stage, error) { return hookStage{l, h}, nil }

type hookStage struct {
	hookLayer
	hop *route.Hop
}

func (s hookStage) Up(m *message.Message) error {
	if s.up != nil {
		s.up(m)
	}
	return s.hop.Up(m)
}

func (s hookStage) Down(m *message.Message) error {
	if s.down != nil {
		s.down(m)
	}
	return s.hop.Down(m)
}

func hookLayers(top, deep hookLayer) []route.Layer {
	top.provides = hookedTop
	deep.depth, deep.provides = 350, hookedDeep
	return []route.Layer{top, deep}
}

// trailed returns message n, which ends with a mark and its number, so that a layer can
// find that behind any header.
func trailed(n, size int) []byte {
	return binary.BigEndian.AppendUint32(append(make([]byte, size), "mark"...), uint32(n))
}

func trailer(data []byte) (n int, ok bool) {
	if len(data) < 8 || string(data[len(data)-8:][:4]) != "mark" {
		return 0, false
	}
	return int(binary.BigEndian.Uint32(data[len(data)-4:])), true
}

// stampOnTheWayUp has the transport and both layers of a config set their keys.
func stampOnTheWayUp(t *testing.T, transport string, config *missive.Config) {
	wire := new(stampingTransport)
	wire.install(transport, config)
	config.Layers = stampingLayers(t, &wire.reads)
}

// stampingLayers set recordKey and chunkKey. The top one sets its key only on even messages,
// so one that leaks shows on the next.
func stampingLayers(t *testing.T, reads *atomic.Int64) []route.Layer {
	return hookLayers(hookLayer{up: func(m *message.Message) {
		if n, _ := trailer(m.Data()); n%2 == 0 {
			recordKey.Set(m.Context(), n)
		}
	}}, hookLayer{up: func(m *message.Message) {
		if _, leaked := chunkKey.Get(m.Context()); leaked {
			t.Error("a chunk came with the key of an earlier one")
		}
		chunkKey.Set(m.Context(), chunkStamp{bytes.Clone(m.Data()), reads.Load()})
	}})
}

// checkLayersKeys checks the keys that stampingLayers set.
func checkLayersKeys(t *testing.T, m *missive.Message) (n int, chunk chunkStamp) {
	n, _ = trailer(m.Data())
	if record, ok := recordKey.Get(m.Context()); ok != (n%2 == 0) || ok && record != n {
		t.Errorf("message %d: the key from depth 0 is %d, %v", n, record, ok)
	}
	chunk, _ = chunkKey.Get(m.Context())
	if !bytes.Contains(chunk.data, trailed(n, 0)) {
		t.Errorf("message %d: the key from depth 350 is not that of the chunk which ended it", n)
	}
	return n, chunk
}

func TestHandlersReadTheKeysOfTransportAndLayers(t *testing.T) {
	const count = 600
	bad := missivetest.Link{Delay: rtt / 2, Loss: 0.1, Reorder: 0.2, Repeat: 0.05, Seed: 3}
	for _, transport := range []string{"udp", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			simulate(t, transport, bad, func(p *pair) {
				var handled atomic.Int64
				p.bob.Handle(proto, func(_ context.Context, m *missive.Message) error {
					time.Sleep(time.Duration(len(m.Data())) * 20 * time.Microsecond) // the inbox fills meanwhile
					n, chunk := checkLayersKeys(t, m)
					if read, ok := readKey.Get(m.Context()); !ok || read.serial != chunk.serial {
						t.Errorf("message %d came with read %d, and has the key of read %d", n, chunk.serial, read.serial)
					}
					handled.Add(1)
					return nil
				})
				var requests sync.WaitGroup
				for n := range count {
					switch {
					case n >= 300 && n < 308: // split, and so large that some must wait for memory
						p.send(trailed(n, 100_000), throughHooks, missive.WithValue(numberKey, n))
					case n%7 == 0:
						requests.Go(func() {
							if _, err := p.alice.Request(p.ctx, p.to, proto, trailed(n, 50), throughHooks); err != nil {
								t.Error(err)
							}
						})
					default:
						p.send(trailed(n, 50), throughHooks)
					}
					if n%40 == 0 {
						time.Sleep(3 * time.Millisecond)
					}
				}
				requests.Wait()
				eventually(t, func() bool { return handled.Load() == count })
			}, func(alice, bob *missive.Config) {
				alice.Layers = hookLayers(hookLayer{}, hookLayer{})
				bob.Limits.PeerBuffer = 1 << 20
				stampOnTheWayUp(t, transport, bob)
			})
		})
	}
}

func TestLayersKeysReachHandlersOnRealSockets(t *testing.T) {
	for _, transport := range []string{"udp", "tcp", "ws", "quic-v1"} {
		t.Run(transport, func(t *testing.T) {
			p := newPair(t, transport, nil, func(alice, bob *missive.Config) {
				alice.Layers = hookLayers(hookLayer{}, hookLayer{})
				bob.Layers = stampingLayers(t, new(atomic.Int64))
			})
			p.bob.Handle(proto, func(_ context.Context, m *missive.Message) error {
				checkLayersKeys(t, m)
				return nil
			})
			for _, options := range [][]missive.Option{{throughHooks}, {throughHooks, missive.Unreliable}} {
				for n := range 6 {
					_, err := p.alice.Request(p.ctx, p.to, proto, trailed(n, 0), options...)
					must(t, err)
				}
			}
		})
	}
}

func TestAHandlersOwnKeyEndsWithItsMessage(t *testing.T) {
	onBoth(t, func(p *pair) {
		var handled atomic.Int64
		p.bob.Handle(proto, func(_ context.Context, m *missive.Message) error {
			n, _ := trailer(m.Data())
			if earlier, leaked := numberKey.Get(m.Context()); leaked {
				p.Errorf("message %d has the key of message %d", n, earlier)
			}
			numberKey.Set(m.Context(), n)
			handled.Add(1)
			return nil
		})
		for n := range 10 {
			p.send(trailed(n, 0))
		}
		for n := range 3 {
			_, err := p.alice.Request(p.ctx, p.to, proto, trailed(10+n, 0))
			must(p, err)
		}
		eventually(p, func() bool { return handled.Load() == 13 })
	})
}

// With no layer of the user's, a burst of small messages travels as a bundle.
func TestBundledMessagesHaveTheKeyOfTheirOwnRead(t *testing.T) {
	const bursts, perBurst, pause = 5, 20, 10 * time.Millisecond
	for _, transport := range []string{"udp", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			simulate(t, transport, clean, func(p *pair) {
				must(t, p.alice.Connect(p.ctx, p.to))
				time.Sleep(time.Second)
				start := time.Now()
				var handled atomic.Int64
				p.bob.Handle(proto, func(_ context.Context, m *missive.Message) error {
					time.Sleep(pause) // all the later bursts are in the inbox before the first is handled
					n, _ := trailer(m.Data())
					read, _ := readKey.Get(m.Context())
					if got, want := read.at.Sub(start), time.Duration(n/perBurst)*pause+rtt/2; got != want {
						t.Errorf("message %d arrived at %v, and its key says %v", n, want, got)
					}
					handled.Add(1)
					return nil
				})
				time.Sleep(time.Second) // the new table of protocols reaches alice
				start = time.Now()
				for n := range bursts * perBurst {
					p.send(trailed(n, 0))
					if n%perBurst == perBurst-1 {
						time.Sleep(pause)
					}
				}
				eventually(t, func() bool { return handled.Load() == bursts*perBurst })
			}, func(_, bob *missive.Config) { new(stampingTransport).install(transport, bob) })
		})
	}
}

// A keyLog is the values of numberKey that something has seen, in order.
type keyLog struct {
	mu   sync.Mutex
	seen []int
}

// note logs m's number if it has one, and returns how often that has been seen.
func (l *keyLog) note(m *message.Message) (times int) {
	n, ok := numberKey.Get(m.Context())
	if !ok {
		return 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.seen = append(l.seen, n)
	for _, seen := range l.seen {
		if seen == n {
			times++
		}
	}
	return times
}

func (l *keyLog) numbers() []int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.seen)
}

// Every third message has no value, and the rest have two. Over UDP the transport loses
// each datagram whose number it has not seen before.
func TestASendersKeysReachItsLayersAndTransport(t *testing.T) {
	const count = 60
	var want []int
	for n := range count {
		if n%3 != 2 {
			want = append(want, n)
		}
	}
	for _, transport := range []string{"udp", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			var top, deep, wire keyLog
			checked := func(log *keyLog) hookLayer {
				return hookLayer{down: func(m *message.Message) {
					n, isData := trailer(m.AppendTo(nil))
					number, numbered := numberKey.Get(m.Context())
					colour, _ := colourKey.Get(m.Context())
					if numbered != (isData && n%3 != 2) || numbered && (number != n || colour != "red") {
						t.Errorf("message %d (%v) has number %d (%v) and colour %q", n, isData, number, numbered, colour)
					}
					log.note(m)
				}}
			}
			simulate(t, transport, clean, func(p *pair) {
				var got []int
				p.bob.Handle(proto, func(_ context.Context, m *missive.Message) error {
					if _, crossed := numberKey.Get(m.Context()); crossed {
						t.Error("a sender's key reached the peer")
					}
					n, _ := trailer(m.Data())
					got = append(got, n)
					return nil
				})
				for n := range count {
					options := []missive.Option{throughHooks}
					if n%3 != 2 {
						options = append(options, missive.WithValue(numberKey, -1), missive.WithValue(colourKey, "red"), missive.WithValue(numberKey, n))
					}
					if n == count-2 {
						_, err := p.alice.Request(p.ctx, p.to, proto, trailed(n, 0), options...)
						must(t, err)
					} else {
						p.send(trailed(n, 0), options...)
					}
				}
				p.flush()
				must(t, p.bob.Close())
				if !slices.Equal(got, upTo(count)) {
					t.Errorf("handled %v", got)
				}
				if !slices.Equal(top.numbers(), want) || !slices.Equal(deep.numbers(), want) {
					t.Errorf("depth 0 saw %v, and depth 350 saw %v", top.numbers(), deep.numbers())
				}
				sent, wantSent := wire.numbers(), want
				if transport == "udp" {
					sent, wantSent = slices.Sorted(slices.Values(sent)), slices.Sorted(slices.Values(slices.Concat(want, want)))
				}
				if !slices.Equal(sent, wantSent) {
					t.Errorf("the transport saw %v", sent)
				}
			}, func(alice, bob *missive.Config) {
				alice.Layers = hookLayers(checked(&top), checked(&deep))
				bob.Layers = hookLayers(hookLayer{}, hookLayer{})
				lossy := &stampingTransport{filter: func(m *message.Message) bool { return wire.note(m) != 1 || transport == "tcp" }}
				lossy.install(transport, alice)
			})
		})
	}
}

// Message 0 would leave with the handshake if it had no value, and those of a burst would
// share a bundle.
func TestAValueIsNotLostToAHandshakeOrABundle(t *testing.T) {
	for _, transport := range []string{"udp", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			var wire keyLog
			simulate(t, transport, clean, func(p *pair) {
				s := collect(t, p.bob, proto)
				for n := range 10 {
					if n%5 == 0 {
						p.send(numbered(n, 8), missive.WithValue(numberKey, n))
					} else {
						p.send(numbered(n, 8))
					}
				}
				s.wantAll(10)
				c, err := p.alice.OpenChannel(p.ctx, p.to, proto, missive.WithValue(numberKey, 99))
				must(t, err)
				must(t, c.Send(p.ctx, numbered(10, 8)))
				must(t, c.Flush(p.ctx))
				_, err = c.Request(p.ctx, numbered(11, 8))
				must(t, err)
				if got := wire.numbers(); !slices.Equal(got, []int{0, 5, 99, 99}) {
					t.Errorf("the transport saw %v", got)
				}
			}, func(alice, _ *missive.Config) {
				logging := &stampingTransport{filter: func(m *message.Message) bool { return wire.note(m) >= 0 }}
				logging.install(transport, alice)
			})
		})
	}
}

func TestAStreamRefusesAValue(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		_, err := p.alice.OpenStream(p.ctx, p.to, proto, missive.WithValue(numberKey, 1))
		wantText(t, err, "WithValue")
	})
}

// docs/extending.md says so: a muxer's stream is bytes, and keys do not pass it either way.
func TestKeysStopAtAMuxersStream(t *testing.T) {
	for name, muxer := range map[string]missive.Muxer{"yamux": missive.Yamux, "mplex": missive.Mplex} {
		t.Run(name, func(t *testing.T) {
			var deep, wire keyLog
			simulate(t, "tcp", clean, func(p *pair) {
				p.bob.Handle(proto, func(_ context.Context, m *missive.Message) error {
					checkLayersKeys(t, m)
					if _, ok := readKey.Get(m.Context()); ok {
						t.Error("the transport's key passed the muxer")
					}
					return nil
				})
				for n := range 4 {
					_, err := p.alice.Request(p.ctx, p.to, proto, trailed(n, 0), throughHooks, missive.WithValue(numberKey, n))
					must(t, err)
				}
				if !slices.Equal(deep.numbers(), upTo(4)) || len(wire.numbers()) != 0 {
					t.Errorf("depth 350 saw %v, and the transport %v", deep.numbers(), wire.numbers())
				}
			}, func(alice, bob *missive.Config) {
				alice.Muxers, bob.Muxers = []missive.Muxer{muxer}, []missive.Muxer{muxer}
				alice.Layers = hookLayers(hookLayer{}, hookLayer{down: func(m *message.Message) { deep.note(m) }})
				logging := &stampingTransport{filter: func(m *message.Message) bool { return wire.note(m) >= 0 }}
				logging.install("tcp", alice)
				stampOnTheWayUp(t, "tcp", bob)
			})
		})
	}
}
