package missive_test

// Moves that come at a bad moment.

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/missivetest"
)

// Over TCP an Unordered sender is in order anyway, so the handler takes it. Either end may be the
// first to send on the next path: bob is, if he has credit to grant.
func TestAHandlerThatDemandsOrderGetsNoDisorderAfterAMove(t *testing.T) {
	for name, bobFirst := range map[string]bool{"the sender goes first": false, "the receiver goes first": true} {
		t.Run(name, func(t *testing.T) {
			among(t, clean, []string{"udp", "tcp"}, func(p *pair) {
				const before, after = 60, 50
				got, handling := &sink{t: p}, make(chan struct{})
				p.bob.Handle(proto, func(ctx context.Context, m *missive.Message) error {
					<-handling
					return got.handle(ctx, m)
				}, missive.Require(message.Ordered))
				if !bobFirst {
					close(handling)
				}
				p.bobHost.BlockUDP(true)
				for n := range before {
					p.send(numbered(n, 1000), missive.Unordered)
				}
				p.flush()
				p.bobHost.BlockUDP(false)
				p.awaitPath("udp")
				time.Sleep(2 * time.Second)
				if bobFirst {
					close(handling)
				}
				time.Sleep(time.Second)

				p.net.SetDefaultLink(missivetest.Link{Delay: rtt / 2, Loss: 0.2, Seed: 1})
				var err error
				for n := before; n < before+after && err == nil; n++ {
					err = p.alice.Send(p.ctx, p.to, proto, numbered(n, 1000), missive.Unordered)
				}
				time.Sleep(5 * time.Second)
				got.wantAll(before)
				wantIs(p, errors.Join(err, p.alice.Flush(p.ctx)), missive.ErrGuarantees)
			})
		})
	}
}

// Bob acknowledges packets while his refusal is under way, and discards what they carry.
func TestASessionDoesNotBeginAgainOnceItsDataWasAcknowledged(t *testing.T) {
	const sealed, ackSize = 8, 60
	var admitted atomic.Bool
	among(t, clean, []string{"udp", "tcp"}, func(p *pair) {
		got := collect(p, p.bob, proto)
		p.net.SetFilter(func(packet missivetest.Packet) bool { // the refusal is lost
			return packet.TCP || packet.From.Addr() != p.bobHost.IP() || packet.Data[0] != sealed || len(packet.Data) < ackSize
		})
		p.send(numbered(0, 2000))
		time.Sleep(300 * time.Millisecond)
		p.bobHost.BlockUDP(true)
		admitted.Store(true)
		if err := p.alice.Flush(p.ctx); !errors.Is(err, missive.ErrPeerClosed) {
			p.Errorf("Flush returned %v, and %d messages have arrived", err, len(got.numbers()))
		}
		p.ask()
	}, func(_, bob *missive.Config) {
		bob.Admit = func(peer.ID) error {
			if !admitted.Load() {
				return errors.New("not yet, for a reason that is longer than an acknowledgement")
			}
			return nil
		}
	})
}

// The handshake says that the peer has paths, so alice seeks one while the response is late.
func TestCloseEndsTheSearchForAPeerThatTurnsOutToHaveNoPaths(t *testing.T) {
	var lookUps atomic.Int32
	simulate(t, "tcp", clean, func(p *pair) {
		addr, accept := p.scriptListens()
		must(p, p.alice.Send(p.ctx, addr, proto, nil))
		s := accept()
		time.Sleep(3 * time.Second)
		s.write(delimited(encoded(&pb.ConnectionResponse{Status: pb.ConnectionResponse_OK.Enum(), Muxer: byStatic(1)})))
		time.Sleep(rtt)
		start := time.Now()
		_ = p.alice.Close() // the message is in doubt
		if took := time.Since(start); took > 10*time.Second || lookUps.Load() == 0 {
			p.Errorf("Close took %v, after %d look-ups", took, lookUps.Load())
		}
	}, func(alice, _ *missive.Config) {
		alice.FindPeer = func(ctx context.Context, _ peer.ID) ([]ma.Multiaddr, error) {
			lookUps.Add(1)
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			<-ctx.Done()
			return nil, ctx.Err()
		}
	})
}

// Early data leaves bob with a session that waits to be proven. The proof comes too late.
func TestAStreamOnALateFirstPathIsNotServedTwice(t *testing.T) {
	const sealed = 8
	among(t, clean, []string{"udp", "tcp"}, func(p *pair) {
		var served atomic.Int32
		p.bob.HandleStream(proto, func(context.Context, *missive.Stream) error {
			served.Add(1)
			return nil
		})
		p.bob.Handle("/safe", echo, missive.ReplaySafe)
		p.ask() // alice learns his static key
		must(p, p.alice.Disconnect(p.bob.ID()))
		time.Sleep(time.Second)

		var mu sync.Mutex
		var late missivetest.Packet
		p.net.SetFilter(func(packet missivetest.Packet) bool {
			mu.Lock()
			defer mu.Unlock()
			isSealed := !packet.TCP && packet.Data[0] == sealed
			if isSealed && packet.From.Addr() == p.aliceHost.IP() && len(packet.Data) > len(late.Data) {
				late = packet
				late.Data = slices.Clone(packet.Data)
			}
			return !isSealed
		})
		must(p, p.alice.Send(p.ctx, p.to, "/safe", nil, missive.ReplaySafe))
		s, err := p.alice.OpenStream(p.ctx, p.to, proto)
		must(p, err)
		defer s.Close()
		_, err = s.Write(make([]byte, 500)) // so the largest packet has the stream's header
		must(p, err)
		time.Sleep(2 * time.Second)
		p.awaitPath("tcp")

		p.net.SetFilter(nil)
		p.net.Inject(late.From, late.To, late.Data)
		time.Sleep(time.Second)
		if served.Load() != 1 {
			p.Errorf("it was served %d times", served.Load())
		}
		p.ask()
	})
}

// TCP takes these messages, so only what is kept for resending can make their sender wait.
func TestWhatIsKeptForResendingCountsAgainstThePeerBuffer(t *testing.T) {
	const buffer, size = 256 << 10, 8 << 10
	among(t, clean, []string{"tcp"}, func(p *pair) {
		got, sent := collect(p, p.bob, proto), 0
		for ; sent < 1000; sent++ { // bob's grants of credit grow past the buffer
			p.send(numbered(sent, size))
		}
		p.flush()
		fill := func() (taken int) {
			for ; ; taken, sent = taken+size, sent+1 {
				ctx, cancel := context.WithTimeout(p.ctx, 10*time.Millisecond)
				err := p.alice.Send(ctx, p.to, proto, numbered(sent, size))
				cancel()
				if err != nil {
					wantIs(p, err, context.DeadlineExceeded)
					return taken
				}
				time.Sleep(time.Millisecond)
			}
		}
		p.net.Partition(p.aliceHost, p.bobHost)
		taken := fill()
		p.bobHost.BlockTCP(true)
		p.net.Heal(p.aliceHost, p.bobHost)
		p.aliceHost.ResetTCP()
		time.Sleep(time.Second)
		if paths := p.alice.Stats().Paths; len(paths) != 0 {
			p.Fatalf("it has the paths %+v", paths)
		}
		if more := fill(); taken < buffer/2 || taken+more > buffer+2*size {
			p.Errorf("it took %d bytes, and %d more with no path", taken, more)
		}
		p.bobHost.BlockTCP(false)
		p.send(numbered(sent, size))
		got.wantAll(sent + 1)
	}, func(alice, _ *missive.Config) { alice.Limits.PeerBuffer = buffer })
}

func TestAPeerThatGrantsCreditAndSendsNoReceiptsHoldsOnlyThePeerBuffer(t *testing.T) {
	const buffer, size = 1 << 20, 64 << 10
	simulate(t, "tcp", clean, func(p *pair) {
		addr, accept := p.scriptListens()
		must(p, p.alice.Send(p.ctx, addr, proto, nil))
		s := accept()
		s.write(delimited(encoded(&pb.ConnectionResponse{
			Status: pb.ConnectionResponse_OK.Enum(), Muxer: byStatic(1), Features: new(uint32(15)), Session: new(uint64(1)),
		})))
		s.open(firstLasting, &pb.StreamHeader{Protocol: byName(proto), IsResponse: new(true)})
		s.write(delimited([]byte{1}, multigramFrame(firstLasting, nil, []byte{1, 0x40, 0, 0, 0}))) // a grant of 1 GiB
		go io.Copy(io.Discard, s.conn)
		ctx, cancel := context.WithTimeout(p.ctx, 5*time.Second)
		defer cancel()
		taken := 0
		for taken < 16*buffer && p.alice.Send(ctx, addr, proto, make([]byte, size)) == nil {
			taken += size
		}
		if taken < buffer/2 || taken > buffer+size {
			p.Errorf("it took %d bytes", taken)
		}
	}, func(alice, _ *missive.Config) { alice.Limits.PeerBuffer = buffer })
}
