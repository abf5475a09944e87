package missive_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/missivetest"
)

var sealed = message.NewProperty("sealed")

// The peer's table lists these protocols, and yet neither takes the offer.
func TestARefusedOneWayOfferShowsAtFlush(t *testing.T) {
	for name, c := range map[string]struct {
		serve func(*missive.Node)
		want  error
	}{
		"it takes messages": {func(n *missive.Node) { n.Handle(proto, echo) }, missive.ErrUnsupported},
		"it demands more":   {func(n *missive.Node) { n.HandleStream(proto, echoStream, missive.Require(sealed)) }, missive.ErrGuarantees},
	} {
		test := func(p *pair) {
			c.serve(p.bob)
			for range 2 { // with the handshake, and after it
				_, err := p.alice.OpenStreams(p.ctx, p.to, []missive.Offer{{Protocol: proto, Payload: []byte("news"), OneWay: true}})
				must(p, err)
				wantIs(p, p.alice.Flush(p.ctx), c.want)
			}
		}
		t.Run(name, func(t *testing.T) {
			onBoth(t, test)
			simulate(t, "tcp", clean, test, muxers(nil, []missive.Muxer{missive.Yamux}))
			simulate(t, "quic-v1", clean, test)
		})
	}
}

// resume leaves alice with no connection, and with what she needs for early data on the next.
func (p *pair) resume() {
	p.bob.Handle("/echo", echo, missive.ReplaySafe)
	p.ask()
	must(p, p.alice.Disconnect(p.bob.ID()))
	time.Sleep(time.Second)
}

func TestAOneWayOfferInEarlyDataIsAcknowledgedOnceItRuns(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		p.bob.HandleStream(proto, func(context.Context, *missive.Stream) error { p.Error("it ran on early data"); return nil })
		p.resume()
		time.AfterFunc(rtt/4, func() { p.net.SetOneWayLink(p.aliceHost, p.bobHost, missivetest.Link{Loss: 1}) })
		_, err := p.alice.OpenStreams(p.ctx, p.to, []missive.Offer{{Protocol: proto, Payload: []byte("news"), OneWay: true}}, missive.ReplaySafe)
		must(p, err)
		if _, inDoubt := errors.AsType[*missive.DeliveryError](p.alice.Flush(p.ctx)); !inDoubt {
			p.Error("Flush returned nil for an offer that never ran")
		}
	})
}

// A complete table that lacked the protocol would fail its calls for as long as the connection lasts.
func TestAHandlerAddedDuringTheNegotiationIsPushed(t *testing.T) {
	complete := func(alice, bob *missive.Config) {
		alice.Table, bob.Table = missive.CompleteTable, missive.CompleteTable
	}
	wantServed := func(p *pair, caller, server *missive.Node) {
		p.Helper()
		time.Sleep(time.Second)
		_, err := caller.Request(p.ctx, missive.AddrOf(server.ID()), proto, nil)
		must(p, err)
	}
	t.Run("between request and response", func(t *testing.T) {
		simulate(t, "tcp", clean, func(p *pair) {
			time.AfterFunc(2*rtt+rtt/2, func() { p.alice.Handle(proto, echo) })
			must(p, p.alice.Connect(p.ctx, p.to))
			wantServed(p, p.bob, p.alice)
		}, complete, muxers(nil, []missive.Muxer{missive.Yamux}))
	})
	t.Run("between early data and its confirmation", func(t *testing.T) {
		simulate(t, "udp", clean, func(p *pair) {
			p.resume()
			time.AfterFunc(rtt, func() { p.bob.Handle(proto, echo) })
			if took := p.ask(missive.ReplaySafe); took != rtt {
				p.Fatalf("early data took %v", took)
			}
			wantServed(p, p.alice, p.bob)
		}, complete)
	})
}

func TestSingleStreamNegotiation(t *testing.T) {
	read := func(p *pair, to missive.Addr) ([]byte, error) {
		s, err := p.alice.OpenSingleStream(p.ctx, to, missive.Offer{Protocol: proto})
		must(p, err)
		defer s.Close()
		return io.ReadAll(s)
	}
	onWire(t, "not admitted", func(p *pair) {
		_, err := read(p, p.to)
		wantIs(p, err, missive.ErrNotAdmitted)
	}, func(_, bob *missive.Config) { bob.Admit = missive.AllowOnly() })
	for name, sent := range map[string][]byte{"no response": nil, "no header": {2, 0x18, 1}} {
		onWire(t, name, func(p *pair) {
			to, accept := p.scriptListens()
			go func() { accept().conn.Write(sent) }()
			start := time.Now()
			_, err := read(p, to)
			wantIs(p, err, missive.ErrTimeout)
			if time.Since(start) > 10*time.Second+2*rtt {
				p.Errorf("it took %v", time.Since(start))
			}
		})
	}
	onWire(t, "a slow handler is no stall", func(p *pair) {
		p.bob.HandleStream(proto, func(ctx context.Context, s *missive.Stream) error {
			time.Sleep(time.Minute)
			return answer("late")(ctx, s)
		})
		if data, err := read(p, p.to); string(data) != "late" || err != nil {
			p.Errorf("got %q, %v", data, err)
		}
	})
	unnoticed(t, "no stream request", func(s *script) {
		response := s.exchange(&pb.ConnectionRequest{IsInitiator: new(true), ConnType: pb.ConnectionType_SINGLE_STREAM.Enum()})
		s.wantProto(response, &pb.ConnectionResponse{Status: pb.ConnectionResponse_OK.Enum()})
		s.wantHex(s.block(), "")
	})
}

// The last of the protocols that a connection holds, on the wire.
func TestAThousandProtocolsInUseCostTwoBytesOfID(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		var last string
		send := func() {
			must(p, p.alice.Send(p.ctx, p.to, last, numbered(0, 100), missive.Unreliable, missive.Unordered, missive.Without(message.FlowControl)))
		}
		for i := range 1000 {
			collect(p, p.bob, fmt.Sprint("/", i))
		}
		for i := range 1000 {
			last = fmt.Sprint("/", i)
			send()
		}
		time.Sleep(3 * time.Second)
		sizes := make(chan int, 100)
		p.net.SetFilter(func(packet missivetest.Packet) bool { sizes <- len(packet.Data); return true })
		send()
		time.Sleep(rtt)
		p.net.SetFilter(nil)
		const noise, path, id, record = 33, 7, 2, 2
		if size := <-sizes; size != noise+path+id+record+100 {
			p.Errorf("a packet of %d bytes", size)
		}
	})
}

// The acknowledgement goes on a stream that may still be opening. On UDP a reset can overtake it,
// and the offer is then reported as in doubt.
func TestAOneWayOfferIsAcknowledgedByANodeThatThenCloses(t *testing.T) {
	test := func(p *pair) {
		closed := make(chan error, 1)
		p.bob.HandleStream(proto, func(context.Context, *missive.Stream) error {
			go func() { closed <- p.bob.Close() }()
			return nil
		})
		_, err := p.alice.OpenStreams(p.ctx, p.to, []missive.Offer{{Protocol: proto, Payload: []byte("stop"), OneWay: true}})
		must(p, errors.Join(err, p.alice.Flush(p.ctx), <-closed))
	}
	t.Run("quic", func(t *testing.T) { simulate(t, "quic-v1", clean, test) })
	for _, muxer := range []missive.Muxer{missive.Multigram, missive.Yamux, missive.Mplex} {
		only := []missive.Muxer{muxer}
		t.Run(string(muxer), func(t *testing.T) { simulate(t, "tcp", clean, test, muxers(only, only)) })
	}
}
