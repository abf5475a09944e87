package udp_test

// Linux answers at all of 127.0.0.0/8, and left to itself sends from 127.0.0.1.

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"golang.org/x/net/ipv4"

	"github.com/missive/missive/internal/test/transporttest"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/udp"
)

// A wildcard is a listener on 0.0.0.0, and a plain socket that talks to it.
type wildcard struct {
	testing.TB
	transport route.Transport
	arrivals  chan *message.Message
	bound     ma.Multiaddr
	plain     *net.UDPConn
}

func newWildcard(t testing.TB, transport route.Transport) *wildcard {
	r := transporttest.Record(t, transport)
	bound, err := transport.Listen(ma.StringCast("/ip4/0.0.0.0/udp/0"), r)
	must(t, err)
	plain, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	t.Cleanup(func() { plain.Close() })
	plain.SetDeadline(time.Now().Add(time.Minute))
	return &wildcard{t, transport, r.Messages, bound, plain}
}

// call sends a datagram to the listener at ip, and returns it as it arrives.
func (w *wildcard) call(ip string) *message.Context {
	local, err := manet.ToNetAddr(w.bound)
	must(w, err)
	_, err = w.plain.WriteToUDPAddrPort([]byte("?"), netip.AddrPortFrom(netip.MustParseAddr(ip), local.(*net.UDPAddr).AddrPort().Port()))
	must(w, err)
	return (<-w.arrivals).Context()
}

// answers returns n datagrams, which lie end to end and so can be offloaded.
func answers(call *message.Context, n int) (batch []*message.Message) {
	data := make([]byte, n*1000)
	for i := range n {
		m := to(call.Source(), data[i*1000:(i+1)*1000])
		m.Context().SetSource(call.Destination())
		batch = append(batch, m)
	}
	return batch
}

func (w *wildcard) wantFrom(ips ...string) {
	w.Helper()
	for _, ip := range ips {
		_, from, err := w.plain.ReadFromUDPAddrPort(make([]byte, 2000))
		if err != nil || from.Addr().String() != ip {
			w.Fatalf("an answer from %v, not %s; error %v", from, ip, err)
		}
	}
}

func TestAWildcardAnswersFromTheAddressThatWasDialled(t *testing.T) {
	for name, transport := range map[string]route.Transport{
		"offloaded":     udp.New(udp.Config{}),
		"not offloaded": udp.New(udp.Config{NoGSO: true, NoGRO: true}),
		"not batched":   udp.New(udp.Config{Network: unbatched{}}),
	} {
		t.Run(name, func(t *testing.T) {
			w := newWildcard(t, transport)
			second, third := w.call("127.0.0.2"), w.call("127.0.0.3")
			if !second.Destination().Equal(w.bound) {
				t.Errorf("it came to %v, and the socket is known as %v", second.Destination(), w.bound)
			}
			oversize := answers(third, 1)
			route.OversizeKey.Set(oversize[0].Context(), true)
			must(t, transport.Send(slices.Concat(answers(second, 2), answers(third, 2))...))
			must(t, transport.Send(oversize...))
			w.wantFrom("127.0.0.2", "127.0.0.2", "127.0.0.3", "127.0.0.3", "127.0.0.3")

			// What the socket dials is not an answer, whoever has called.
			link, err := transport.Dial(context.Background(), second.Source(), nil)
			must(t, err)
			m := message.New([]byte("!"))
			m.Context().Inherit(link)
			must(t, transport.Send(m))
			w.wantFrom("127.0.0.1")
		})
	}
}

func TestAWildcardForgetsTheAddressesThatAreLeastUsed(t *testing.T) {
	w := newWildcard(t, udp.New(udp.Config{}))
	idle, busy := w.call("127.0.0.2"), w.call("127.0.0.3")
	for i := range 1100 {
		w.call(fmt.Sprintf("127.1.%d.%d", i/200, 1+i%200))
		if i%500 == 0 {
			w.call("127.0.0.3")
		}
	}
	must(t, w.transport.Send(slices.Concat(answers(idle, 1), answers(busy, 1))...))
	w.wantFrom("127.0.0.1", "127.0.0.3")
}

// counter is a receiver that only tells of each datagram.
type counter chan struct{}

func (c counter) Receive(batch ...*message.Message) {
	for range batch {
		c <- struct{}{}
	}
}

func (counter) Notify(route.Event) {}

// exchange returns a function that has one wildcard answer another with n datagrams.
func exchange(t testing.TB, n int) func() {
	w, peer, arrived := newWildcard(t, udp.New(udp.Config{})), udp.New(udp.Config{}), make(counter, n)
	t.Cleanup(func() { peer.Close() })
	_, err := peer.Listen(ma.StringCast("/ip4/0.0.0.0/udp/0"), arrived)
	must(t, err)
	must(t, peer.Send(to(slices.Concat(ma.StringCast("/ip4/127.0.0.2"), w.bound[1:]), nil)))
	batch := answers((<-w.arrivals).Context(), n)
	return func() {
		must(t, w.transport.Send(batch...))
		for range n {
			<-arrived
		}
	}
}

func BenchmarkAnswers(b *testing.B) {
	for _, n := range []int{1, 40} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			run := exchange(b, n)
			b.ReportAllocs()
			for b.Loop() {
				run()
			}
		})
	}
}

// unbatched hands out sockets that are driven as on other systems, one datagram at a time.
type unbatched struct{ route.Network }

func (unbatched) ListenPacket(_ context.Context, network, address string) (net.PacketConn, error) {
	conn, err := net.ListenUDP(network, net.UDPAddrFromAddrPort(netip.MustParseAddrPort(address)))
	if err != nil {
		return nil, err
	}
	return noDescriptor{conn}, ipv4.NewPacketConn(conn).SetControlMessage(ipv4.FlagDst, true)
}

type noDescriptor struct{ *net.UDPConn }

func (noDescriptor) SyscallConn() (syscall.RawConn, error) { return nil, errors.ErrUnsupported }
