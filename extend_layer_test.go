package missive_test

// Layers for a whole connection, written outside the project with the public API alone.

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
)

var scrambled = message.NewProperty("scrambled")

// scrambleMark goes before each message that a scrambler sends.
var scrambleMark = []byte("this is sixty bytes of overhead, all of which must be counted")[:60]

// A scrambler inverts every byte, and marks each message. It works on any carrier.
type scrambler struct {
	spec   route.Spec
	copies int // how many more times it sends each message
	seen   *scrambleLog
}

type scrambleLog struct {
	opened, bytes atomic.Int64
	rtt           atomic.Int64 // the latest that a stage has read
}

func newScrambler(depth int) scrambler {
	spec := route.Spec{Name: fmt.Sprint("x", depth), Needs: message.MergeSplit, Provides: scrambled, Depth: depth, Overhead: len(scrambleMark)}
	return scrambler{spec: spec, seen: new(scrambleLog)}
}

func (l scrambler) Spec() route.Spec { return l.spec }

func (l scrambler) Open(h *route.Hop) (route.Stage, error) {
	l.seen.opened.Add(1)
	s := &scrambleStage{scrambler: l, records: newRecords(h), waiting: l.spec.Handshake}
	if s.waiting && h.Conn().Outbound() {
		return s, s.Down(message.New(nil))
	}
	return s, nil
}

type scrambleStage struct {
	scrambler
	records
	waiting bool // for the handshake, which is an empty message each way
}

func invert(data []byte) []byte {
	for i := range data {
		data[i] ^= 0xff
	}
	return data
}

func (s *scrambleStage) Down(m *message.Message) error {
	s.seen.bytes.Add(int64(m.Len()))
	s.seen.rtt.Store(int64(s.hop.RTT()))
	for range s.copies {
		if err := s.send(message.New(slices.Concat(scrambleMark, invert(m.AppendTo(nil))))); err != nil {
			return err
		}
	}
	m.SetData(invert(m.AppendTo(s.hop.Buffer(m.Len()))))
	copy(m.Push(len(scrambleMark)), scrambleMark)
	return s.send(m)
}

func (s *scrambleStage) Up(m *message.Message) error {
	return s.each(m, func(m *message.Message) error {
		if mark, _ := m.Pop(len(scrambleMark)); !bytes.Equal(mark, scrambleMark) {
			return errors.New("not scrambled")
		}
		if !s.waiting {
			invert(m.Data())
			return s.hop.Up(m)
		}
		s.waiting = false
		if !s.hop.Conn().Outbound() {
			return errors.Join(s.Down(message.New(nil)), s.hop.Ready())
		}
		return s.hop.Ready()
	})
}

func withLayers(layers ...route.Layer) func(alice, bob *missive.Config) {
	return func(alice, bob *missive.Config) { alice.Layers, bob.Layers = layers, layers }
}

func withOnlyMuxer(muxer missive.Muxer) func(alice, bob *missive.Config) {
	return func(alice, bob *missive.Config) {
		alice.Muxers, bob.Muxers = []missive.Muxer{muxer}, []missive.Muxer{muxer}
	}
}

var scramblerDepths = []int{1100, 950, 850, 750, 525}

func TestAConnectionLayerSitsWhereItsDepthSays(t *testing.T) {
	for _, c := range []struct {
		transport string
		muxer     missive.Muxer
		route     string
	}{
		{"udp", missive.Multigram, "udp x1100 x950 noise x850 path x750 multiselect x525 multigram retransmit order credit pack"},
		{"tcp", missive.Multigram, "tcp x1100 multistream x950 noise x850 x750 multiselect frame receipt x525 multigram credit pack"},
		{"tcp", missive.Yamux, "tcp x1100 multistream x950 noise x850 x750 multiselect x525 yamux"},
	} {
		for _, depth := range scramblerDepths {
			for _, handshake := range []bool{false, true} {
				l := newScrambler(depth)
				l.spec.Handshake = handshake
				steps := slices.DeleteFunc(strings.Fields(c.route), func(name string) bool { return name[0] == 'x' && name != l.spec.Name })
				t.Run(fmt.Sprint(c.transport, c.muxer, " ", depth, " ", handshake), func(t *testing.T) {
					simulate(t, c.transport, clean, func(p *pair) {
						p.wantNativeSession()
						p.wantRoute(strings.Join(steps, " > "))
						if passed := l.seen.bytes.Load(); passed < 600_000 {
							p.Errorf("only %d bytes passed through the layer", passed)
						}
					}, withLayers(l), withOnlyMuxer(c.muxer))
				})
			}
		}
	}
}

// recordWire drops the packets that are larger than mtu, and keeps all for stop to return.
func (p *pair) recordWire(mtu int) (stop func() []missivetest.Packet) {
	var mu sync.Mutex
	var packets []missivetest.Packet
	p.net.SetFilter(func(packet missivetest.Packet) bool {
		mu.Lock()
		defer mu.Unlock()
		kept := packet
		kept.Data = bytes.Clone(packet.Data) // the receiver may alter it
		packets = append(packets, kept)
		return len(packet.Data) <= mtu
	})
	return func() []missivetest.Packet {
		p.net.SetFilter(nil)
		mu.Lock()
		defer mu.Unlock()
		return packets
	}
}

func TestALayerBelowMultistreamHidesIt(t *testing.T) {
	simulate(t, "tcp", clean, func(p *pair) {
		stop := p.recordWire(message.Unlimited)
		p.bob.Handle("/echo", echo)
		p.ask()
		var wire []byte
		for _, packet := range stop() {
			wire = append(wire, packet.Data...)
		}
		const header = "/multistream/1.0.0"
		if bytes.Contains(wire, []byte(header)) || bytes.Count(wire, invert([]byte(header))) != 2 {
			p.Errorf("the wire had %.200q", wire)
		}
	}, withLayers(newScrambler(1100)))
}

func TestOverheadCountsInTheMTU(t *testing.T) {
	for _, mtu := range []int{1200, 1400} {
		simulate(t, "udp", clean, func(p *pair) {
			stop, largest := p.recordWire(mtu), 0
			p.wantNativeSession()
			time.Sleep(10 * time.Second) // for the search
			for _, packet := range stop() {
				if !bytes.HasPrefix(packet.Data, scrambleMark) {
					p.Errorf("a datagram begins % x", packet.Data[:8])
				}
				if len(packet.Data) <= mtu {
					largest = max(largest, len(packet.Data))
				}
			}
			if got := p.alice.Stats().Conns[0]; got.MTU != largest || got.MTU < max(mtu-16, 1200) || got.Lost > 0 {
				p.Errorf("a link of %d carried %d bytes; the node says %d, and lost %d", mtu, largest, got.MTU, got.Lost)
			}
		}, withLayers(newScrambler(1100), newScrambler(850)))
	}
}

func TestAConnectionRequestLeavesRoomForOverhead(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		got := collect(p, p.bob, proto)
		p.send(numbered(0, 1000))
		got.wantAll(1)
	}, withLayers(newScrambler(1100), newScrambler(950), newScrambler(850), newScrambler(750)))
}

func TestAnOfferThatNoLongerFitsAPacketIsRefusedAlone(t *testing.T) {
	simulate(t, "udp", missivetest.Link{Delay: time.Millisecond, MTU: 1200}, func(p *pair) {
		p.bob.Handle("/echo", echo)
		p.ask()
		events := p.alice.Events(p.ctx)
		for range 3 { // more than there are slots
			_, err := p.alice.OpenStreams(p.ctx, p.to, []missive.Offer{{Protocol: "/big", Payload: make([]byte, 1000)}})
			if _, ok := errors.AsType[*missive.TooLargeError](err); !ok {
				p.Fatal(err)
			}
		}
		p.ask()
		p.flush()
		must(p, p.alice.Close())
		for e := range events {
			if !errors.Is(e.Err, missive.ErrClosed) {
				p.Errorf("the connection did not last: %+v", e)
			}
		}
	}, withLayers(newScrambler(950), newScrambler(940), newScrambler(850), newScrambler(840)), func(alice, _ *missive.Config) {
		alice.Limits.Channels = 2
	})
}

// A Flush pings while receipts are on their way, and those must not pass for its answer.
func TestALayerReadsTheRoundTripOverTCP(t *testing.T) {
	l := newScrambler(525)
	simulate(t, "tcp", clean, func(p *pair) {
		collect(p, p.bob, proto)
		for i := range 10 {
			p.send(numbered(i, 10))
			if got := time.Duration(l.seen.rtt.Load()); i > 1 && (got < rtt || got > rtt+6*time.Millisecond) {
				p.Errorf("before message %d it read %v", i, got)
			}
			time.Sleep(rtt * 9 / 10)
			p.flush()
		}
	}, withLayers(l))
}

func TestLayersAroundThePathReadTheRoundTrip(t *testing.T) {
	below, above := newScrambler(850), newScrambler(750)
	simulate(t, "udp", clean, func(p *pair) {
		p.bob.Handle("/echo", echo)
		p.ask()
		p.net.SetDefaultLink(missivetest.Link{Delay: 3 * rtt / 2}) // so that the handshake's will not do
		for range 40 {
			p.ask()
		}
		for _, l := range []scrambler{below, above} {
			if got := time.Duration(l.seen.rtt.Load()); got < 3*rtt*9/10 || got > 3*rtt*11/10 {
				p.Errorf("%s read %v", l.spec.Name, got)
			}
		}
	}, withLayers(below, above))
}

func TestEvenTheFirstMessagePassesAConnectionLayer(t *testing.T) {
	for _, depth := range []int{850, 525} {
		l := newScrambler(depth)
		simulate(t, "udp", clean, func(p *pair) {
			passed := make(chan int64, 1)
			p.bob.Handle(proto, func(context.Context, *missive.Message) error { passed <- l.seen.bytes.Load(); return nil }, missive.ReplaySafe)
			for range 2 { // the second could travel with the hello
				start := time.Now()
				l.seen.bytes.Store(0)
				p.send(make([]byte, 700), missive.ReplaySafe)
				if n := <-passed; n < 700 || time.Since(start) < rtt {
					p.Errorf("%s: the message came after %v, when %d bytes had passed", l.spec.Name, time.Since(start), n)
				}
				must(p, p.alice.Disconnect(p.bob.ID()))
			}
		}, withLayers(l))
	}
}

func TestAConnectionLayerNeverLandsOnAChannel(t *testing.T) {
	l := newScrambler(525)
	l.spec.Needs = message.Reliable // as on a channel over UDP, but not on its connection
	simulate(t, "tcp", clean, func(p *pair) {
		p.bob.Handle("/echo", echo, missive.Require(scrambled))
		p.ask(missive.Require(scrambled))
		p.ask()
		if n := l.seen.opened.Load(); n != 2 {
			p.Errorf("%d stages for one connection", n)
		}
	}, withLayers(l))

	l = newScrambler(850)
	l.spec.Needs = message.Acknowledged // as on a channel, but not below the path
	simulate(t, "udp", clean, func(p *pair) {
		p.bob.Handle("/echo", echo)
		p.ask(missive.Prefer(scrambled))
		wantText(p, p.alice.Send(p.ctx, p.to, "/echo", nil, missive.Require(scrambled)), "need scrambled")
	}, withLayers(l))

	// The dialer has a layer of the same name for channels, and names it in a header.
	forChannels := newScrambler(0)
	forChannels.spec.Name = l.spec.Name
	simulate(t, "udp", clean, func(p *pair) {
		p.bob.Handle("/echo", echo)
		_, err := p.alice.Request(p.ctx, p.to, "/echo", nil, missive.Require(scrambled))
		wantText(p, err, l.spec.Name)
	}, func(alice, bob *missive.Config) {
		alice.Layers, bob.Layers = []route.Layer{forChannels}, []route.Layer{l}
	})
	if n := l.seen.opened.Load(); n != 0 {
		t.Errorf("%d stages where the connection does not give what they need", n)
	}
}

func TestALayerThatGivesAGuaranteeCompetesByCost(t *testing.T) {
	l := newScrambler(850)
	l.spec.Provides, l.spec.Cost = message.Ordered, 50
	onBoth(t, func(p *pair) {
		p.bob.Handle("/echo", echo)
		p.ask()
	}, withLayers(l))
	if n := l.seen.opened.Load(); n != 0 {
		t.Errorf("%d stages of a layer that costs more than the built-in one", n)
	}
}

func TestAConnectionLayerIsLeftOffWhereDataWouldBypassIt(t *testing.T) {
	deep, shallow := newScrambler(1100), newScrambler(850)
	p := newPair(t, "quic-v1", nil, withLayers(deep, shallow))
	p.bob.Handle("/echo", echo)
	p.ask()
	p.wantRoute("quic > multiselect > streams")
	wantText(t, p.alice.Send(p.ctx, p.to, "/echo", nil, missive.Require(scrambled)), "need scrambled")

	host, err := libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"), libp2p.DisableRelay(), libp2p.DisableMetrics())
	must(t, err)
	defer host.Close()
	p.alice, p.to = newNode(t, missive.Config{Layers: []route.Layer{shallow}}), missive.AddrOf(host.ID(), host.Addrs()...)
	_, err = p.alice.Ping(p.ctx, p.to)
	must(t, err)
	p.wantRoute("tcp > multistream > noise > yamux")
	if n := deep.seen.opened.Load() + shallow.seen.opened.Load(); n != 0 {
		t.Errorf("%d stages", n)
	}
}

func TestConnectionLayersRunThroughARelay(t *testing.T) {
	var layers []route.Layer
	for _, depth := range scramblerDepths {
		layers = append(layers, newScrambler(depth))
	}
	simulate(t, "tcp", clean, func(p *pair) {
		relay := p.net.Host().Node(p, missive.Config{Layers: layers, ServeRelay: &missive.RelayLimits{}})
		must(p, p.bob.Reserve(p.ctx, over("tcp", relay.Addr())))
		p.to = over("p2p-circuit", p.bob.Addr())
		p.bob.Handle("/echo", echo)
		p.ask()
		p.wantRoute("relay > x1100 > multistream > x950 > noise > x850 > x750 > multiselect > frame > receipt > x525 > multigram")
	}, withLayers(layers...), func(alice, bob *missive.Config) { alice.NoHolePunching, bob.NoHolePunching = true, true })
}

func TestADialFailsWithAConnectionLayersHandshake(t *testing.T) {
	for _, depth := range []int{850, 525} {
		l := newScrambler(depth)
		l.spec.Handshake = true
		simulate(t, "tcp", clean, func(p *pair) {
			start := time.Now()
			_, err := p.alice.OpenSingleStream(p.ctx, p.to, missive.Offer{Protocol: proto})
			if err == nil || p.alice.Connect(p.ctx, p.to) == nil || time.Since(start) > 30*time.Second {
				p.Errorf("%s: %v after %v", l.spec.Name, err, time.Since(start))
			}
		}, func(alice, _ *missive.Config) { alice.Layers = []route.Layer{l} })
	}
}

func TestTheRoutersOwnConnectionsGetNoConnectionLayer(t *testing.T) {
	l := newScrambler(1100)
	onBoth(t, func(p *pair) {
		need, accepted := route.Need{Props: message.Encrypted | message.MergeSplit}, make(chan net.Conn, 1)
		transport := p.to.Multiaddrs()[0][1].Protocol().Name
		addr, err := p.bob.Router().Listen(ma.StringCast("/ip4/127.0.0.1/"+transport+"/0"), need,
			func(c *route.Chain) error { accepted <- c.Pipe(); return nil })
		must(p, err)
		var conn net.Conn
		_, err = p.alice.Router().Dial(p.ctx, []ma.Multiaddr{addr}, need, func(c *route.Chain) error { conn = c.Pipe(); return nil })
		must(p, err)
		_, err = (<-accepted).Write([]byte("x"))
		must(p, err)
		_, err = conn.Read(make([]byte, 1))
		must(p, err)
	}, withLayers(l), bothListen)
	if n := l.seen.opened.Load(); n != 0 {
		t.Errorf("%d stages", n)
	}
}

// belowNoise runs test over UDP, with nodes that both listen, at fixed addresses and with fixed keys.
// Restart kills a node, and starts another in its place.
func belowNoise(t *testing.T, l route.Layer, test func(p *pair, restart func(**missive.Node))) {
	var configs []*missive.Config
	simulate(t, "udp", clean, func(p *pair) {
		p.alice.Handle("/echo", echo)
		p.bob.Handle("/echo", echo)
		test(p, func(n **missive.Node) {
			host, config := p.aliceHost, *configs[0]
			if *n == p.bob {
				host, config = p.bobHost, *configs[1]
			}
			host.Kill()
			*n = host.Node(p, config)
			(*n).Handle("/echo", echo)
		})
	}, withLayers(l), func(alice, bob *missive.Config) {
		configs = []*missive.Config{alice, bob}
		for _, c := range configs {
			c.Key, _, _ = crypto.GenerateEd25519Key(nil)
			c.Listen = []string{"/ip4/127.0.0.1/udp/4001/noise"}
		}
	})
}

func TestRediallingBelowNoise(t *testing.T) {
	for name, end := range map[string]func(*pair, func(**missive.Node)){
		"the dialer closes":   func(p *pair, _ func(**missive.Node)) { must(p, p.alice.Disconnect(p.bob.ID())) },
		"the listener closes": func(p *pair, _ func(**missive.Node)) { must(p, p.bob.Disconnect(p.alice.ID())); time.Sleep(rtt) },
		"the goodbye is lost": func(p *pair, _ func(**missive.Node)) {
			p.net.Partition(p.aliceHost, p.bobHost)
			_ = p.alice.Disconnect(p.bob.ID())
			time.Sleep(rtt)
			p.net.Heal(p.aliceHost, p.bobHost)
		},
		"the dialer restarts": func(p *pair, restart func(**missive.Node)) { restart(&p.alice) },
		"the listener restarts": func(p *pair, restart func(**missive.Node)) {
			restart(&p.bob)
			start := time.Now()
			if _, err := p.alice.Request(p.ctx, p.to, "/echo", nil); !errors.Is(err, route.ErrPeerClosed) || time.Since(start) > rtt {
				p.Errorf("want a reset within a round trip, got %v after %v", err, time.Since(start))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			belowNoise(t, newScrambler(950), func(p *pair, restart func(**missive.Node)) {
				for range 3 {
					if took := p.ask(); took > 3*rtt {
						p.Errorf("the dial and the request took %v", took)
					}
					time.Sleep(time.Second)
					end(p, restart)
				}
			})
		})
	}
}

// A doubler corrects errors in the simplest way: it numbers each datagram, and sends it twice.
type doubler struct{ depth int }

func (l doubler) Spec() route.Spec { return route.Spec{Name: "doubler", Depth: l.depth, Overhead: 4} }

func (doubler) Open(h *route.Hop) (route.Stage, error) {
	return &doublerStage{hop: h, seen: map[string]bool{}}, nil
}

type doublerStage struct {
	hop  *route.Hop
	next uint32
	seen map[string]bool
}

func (s *doublerStage) Down(m *message.Message) error {
	binary.BigEndian.PutUint32(m.Push(4), s.next)
	s.next++
	return errors.Join(s.hop.Down(m.Clone()), s.hop.Down(m))
}

func (s *doublerStage) Up(m *message.Message) error {
	number, _ := m.Pop(4)
	if s.seen[string(number)] {
		return nil
	}
	s.seen[string(number)] = true
	return s.hop.Up(m)
}

func TestErrorCorrectionHidesLossFromThePath(t *testing.T) {
	for _, depth := range []int{950, 850} {
		simulate(t, "udp", clean, func(p *pair) {
			var sent atomic.Int64
			p.net.SetFilter(func(packet missivetest.Packet) bool {
				return packet.From.Addr() == p.bobHost.IP() || sent.Add(1)%5 != 0
			})
			p.wantNativeSession()
			if got := p.alice.Stats().Conns[0]; got.Lost > 0 || sent.Load() < 500 {
				p.Errorf("at depth %d, the path lost %d packets of %d", depth, got.Lost, got.Sent)
			}
		}, withLayers(doubler{depth}))
	}
	simulate(t, "tcp", clean, func(p *pair) { p.wantRoute("tcp > multistream > noise > multiselect") }, withLayers(doubler{850}))
}

// The old connection's layer takes the new hello for a repeat, so Noise never sees it there.
func TestRediallingPastALayerThatKeepsState(t *testing.T) {
	belowNoise(t, doubler{950}, func(p *pair, restart func(**missive.Node)) {
		for range 10 {
			p.ask()
		}
		restart(&p.alice)
		if took := p.ask(); took > 1500*time.Millisecond {
			p.Errorf("the dial and the request took %v", took)
		}
	})
}

func TestAbandonedDialsDoNotShutAPeerOutBelowNoise(t *testing.T) {
	belowNoise(t, newScrambler(950), func(p *pair, _ func(**missive.Node)) {
		for range 10 {
			ctx, cancel := context.WithTimeout(p.ctx, rtt/4)
			_ = p.alice.Connect(ctx, p.to)
			cancel()
			time.Sleep(rtt / 4)
		}
		if took := p.ask(); took > 3*rtt {
			p.Errorf("the dial and the request took %v", took)
		}
	})
}

func TestANodeThatOnlyDialsNeverBypassesItsLayer(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		p.bob.Handle("/echo", echo)
		stop := p.recordWire(message.Unlimited)
		p.ask()
		hello := stop()[0]
		stop = p.recordWire(message.Unlimited)
		p.net.Inject(netip.AddrPortFrom(hello.To.Addr(), 9), hello.From, append([]byte{8}, make([]byte, 59)...))
		time.Sleep(rtt)
		for _, packet := range stop() {
			if packet.From == hello.From && !bytes.HasPrefix(packet.Data, scrambleMark) {
				p.Errorf("it sent % x", packet.Data)
			}
		}
	}, withLayers(newScrambler(950)))
}

func TestAFailedDialNamesTheLayersThatThePeerNeeds(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		wantText(p, p.alice.Connect(p.ctx, p.to), `connection layers ["x950"]`)
	}, func(alice, _ *missive.Config) { alice.Layers = []route.Layer{newScrambler(950)} })
}

func TestDiallingBothWaysBelowNoise(t *testing.T) {
	for _, lead := range []time.Duration{0, rtt / 4, rtt * 3 / 4} {
		belowNoise(t, newScrambler(950), func(p *pair, _ func(**missive.Node)) {
			back := &pair{T: p.T, ctx: p.ctx, alice: p.bob, to: p.alice.Addr()}
			var both sync.WaitGroup
			for _, from := range []*pair{p, back} {
				both.Go(func() {
					if took := from.ask(); took > 3*rtt {
						p.Errorf("with a lead of %v, a request took %v", lead, took)
					}
				})
				time.Sleep(lead)
			}
			both.Wait()
			time.Sleep(time.Minute)
			if a, b := p.alice.Stats(), p.bob.Stats(); len(a.Conns) != 1 || len(b.Conns) != 1 || a.Drops["handshake_failed"]+b.Drops["handshake_failed"] > 1 {
				p.Errorf("with a lead of %v: %+v and %+v", lead, a, b)
			}
		})
	}
}

func TestAmplificationIsLimitedOnTheWire(t *testing.T) {
	l := newScrambler(950)
	l.copies = 30
	belowNoise(t, l, func(p *pair, _ func(**missive.Node)) {
		stop := p.recordWire(0)
		ctx, cancel := context.WithTimeout(p.ctx, rtt)
		defer cancel()
		wantText(p, p.alice.Connect(ctx, p.to), "deadline")
		first := stop()[0]
		hello, answered := first.Data, 0
		stop = p.recordWire(0)
		p.net.Inject(first.From, first.To, hello)
		time.Sleep(time.Minute)
		for _, packet := range stop() {
			answered += len(packet.Data)
		}
		if answered == 0 || answered > 3*len(hello) || p.bob.Stats().Drops["unproven_address"] == 0 {
			p.Errorf("a hello of %d bytes drew %d", len(hello), answered)
		}
		p.ask()
	})
}
