package udp_test

import (
	"errors"
	"fmt"
	"log"
	"slices"
	"testing"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/internal/test/transporttest"
	"github.com/missive/missive/message"
	"github.com/missive/missive/transport/udp"
)

var must = transporttest.Must

func to(addr ma.Multiaddr, data []byte) *message.Message {
	m := message.New(data)
	m.Context().SetDestination(addr)
	return m
}

func Example() {
	plain, err := manet.ListenPacket(ma.StringCast("/ip4/127.0.0.1/udp/0"))
	if err != nil {
		log.Fatal(err)
	}
	t := udp.New(udp.Config{})
	m := message.New([]byte("just the payload"))
	m.Context().SetDestination(plain.LocalMultiaddr())
	fmt.Println(t.Send(m))

	buf := make([]byte, 100)
	n, _, err := plain.ReadFrom(buf)
	fmt.Println(string(buf[:n]), errors.Join(err, t.Close(), plain.Close()))
	// Output:
	// <nil>
	// just the payload <nil>
}

func TestAPlainSocketSeesJustThePayload(t *testing.T) {
	for _, c := range [][2]string{{"/ip4/127.0.0.1", "/ip4/127.0.0.1"}, {"/ip4/127.0.0.1", "/dns4/localhost"}, {"/ip6/::1", "/ip6/::1"}} {
		t.Run(c[1], func(t *testing.T) {
			plain, err := manet.ListenPacket(ma.StringCast(c[0] + "/udp/0"))
			if err != nil {
				t.Skip(err)
			}
			defer func() { must(t, plain.Close()) }()
			transport := udp.New(udp.Config{})
			r := transporttest.Record(t, transport)
			local, err := transport.Listen(ma.StringCast(c[0]+"/udp/0"), r)
			must(t, err)
			for _, payload := range []string{"hello", ""} {
				must(t, transport.Send(to(slices.Concat(ma.StringCast(c[1]), plain.LocalMultiaddr()[1:]), []byte(payload))))
				buf := make([]byte, 100)
				n, from, err := plain.ReadFrom(buf)
				must(t, err)
				_, err = plain.WriteTo(buf[:n], from)
				must(t, err)
				m := <-r.Messages
				ctx := m.Context()
				if string(m.Data()) != payload || !ctx.Source().Equal(plain.LocalMultiaddr()) || !ctx.Destination().Equal(local) {
					t.Errorf("%q from %v to %v", m.Data(), ctx.Source(), ctx.Destination())
				}
				if shared := ctx.Parent(); ctx.Provided() != 0 || ctx.Conn() != nil || shared.MTU() != 1452 || shared.Source() != nil {
					t.Errorf("flags %v, MTU %d", ctx.Provided(), shared.MTU())
				}
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	transport := udp.New(udp.Config{})
	r := transporttest.Record(t, transport)
	self, err := transport.Listen(ma.StringCast("/ip4/127.0.0.1/udp/0"), r)
	must(t, err)
	for flag := message.Reliable; flag <= message.MergeSplit; flag <<= 1 {
		required, provided := to(self, nil), to(self, nil)
		required.Context().SetRequired(flag)
		provided.Context().SetProvided(flag)
		if !errors.Is(transport.Send(required), udp.ErrFlags) || !errors.Is(transport.Send(provided), udp.ErrFlags) {
			t.Errorf("%v was not refused", flag)
		}
	}
	if err := transport.Send(message.New(nil)); !errors.Is(err, udp.ErrNoDestination) {
		t.Error(err)
	}
	err = transport.Send(to(self, []byte("a")), to(self, make([]byte, 1453)), to(self, make([]byte, 1452)))
	if large, ok := errors.AsType[*message.TooLargeError](err); !ok || large.Limit != 1452 {
		t.Error(err)
	}
	if first, second := <-r.Messages, <-r.Messages; first.Len() != 1 || second.Len() != 1452 {
		t.Errorf("%d and %d bytes arrived", first.Len(), second.Len())
	}
}
