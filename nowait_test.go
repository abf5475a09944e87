package missive_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
)

// instantly fails the test if call takes any virtual time.
func instantly(t testing.TB, call func() error) error {
	t.Helper()
	start := time.Now()
	err := call()
	if took := time.Since(start); took > 0 {
		t.Fatalf("it waited for %v, and returned %v", took, err)
	}
	return err
}

func (p *pair) sendNow(data []byte, options ...missive.Option) error {
	p.Helper()
	return instantly(p, func() error { return p.alice.Send(p.ctx, p.to, proto, data, append(options, missive.NoWait)...) })
}

// stall has a protocol's handler wait until the returned function is called.
func stall(t testing.TB, n *missive.Node) (s *sink, resume func()) {
	s = &sink{t: t}
	resumed := make(chan struct{})
	n.Handle(proto, func(ctx context.Context, m *missive.Message) error {
		select {
		case <-resumed:
		case <-ctx.Done():
		}
		return s.handle(ctx, m)
	})
	return s, func() { close(resumed) }
}

func TestNoWaitDialsInTheBackground(t *testing.T) {
	onEach(t, clean, func(p *pair) {
		s := collect(p, p.bob, proto)
		wantIs(p, p.sendNow(numbered(7, 8)), missive.ErrWouldBlock)
		time.Sleep(time.Second)
		if got := s.numbers(); len(got) > 0 || len(p.bob.Peers()) != 1 {
			p.Fatalf("handled %v, with peers %v", got, p.bob.Peers())
		}
		must(p, p.sendNow(numbered(0, 8)))
		s.wantAll(1)
	})
}

func TestNoWaitNamesTheLastDialsFailure(t *testing.T) {
	simulate(t, "tcp", clean, func(p *pair) {
		must(p, p.bob.Close())
		var err error
		for range 120 {
			err = p.sendNow(nil)
			time.Sleep(tick)
		}
		wantIs(p, err, missive.ErrWouldBlock)
		wantText(p, err, "refused")
		p.to = missive.AddrOf(p.to.ID())
		wantIs(p, p.sendNow(nil), missive.ErrNoAddress)
	})
}

func TestNoWaitKeepsTheOrderAndSendsNothingThatItRefuses(t *testing.T) {
	onEach(t, clean, func(p *pair) {
		s, resume := stall(p, p.bob)
		p.send(numbered(0, 100))
		n := 1
		for refused := 0; refused < 100; time.Sleep(time.Millisecond) {
			if err := p.sendNow(numbered(n, 100+n%2*2000)); err == nil {
				n++
			} else {
				wantIs(p, err, missive.ErrWouldBlock)
				refused++
			}
		}
		if queued := p.alice.Stats().Conns[0].Queued; queued < 200<<10 || queued > n*1200 {
			p.Errorf("%d bytes are queued, of %d messages", queued, n)
		}
		resume()
		p.send(numbered(n, 8))
		s.wantAll(n + 1)
		p.flush()
		if queued := p.alice.Stats().Conns[0].Queued; queued != 0 {
			p.Errorf("%d bytes are queued after a Flush", queued)
		}
	})
}

func TestNoWaitOnAChannel(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		_, resume := stall(p, p.bob)
		defer resume()
		c, err := p.alice.OpenChannel(p.ctx, p.to, proto, missive.NoWait)
		must(p, err)
		for n := 0; err == nil && n < 1000; n++ {
			err = instantly(p, func() error { return c.Send(p.ctx, numbered(n, 10000)) })
		}
		wantIs(p, err, missive.ErrWouldBlock)
		must(p, c.Err())
		_, err = p.alice.OpenStream(p.ctx, p.to, proto, missive.NoWait)
		wantText(p, err, "NoWait is for messages")
	})
}

func TestSendAllLeavesOutOnlyTheSlow(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		carol, absent := p.net.Host().Node(p, missive.Config{}), p.net.Host().Node(p, missive.Config{})
		_, resume := stall(p, p.alice)
		defer resume()
		quick := collect(p, carol, proto)
		for _, n := range []*missive.Node{p.alice, carol, absent} {
			_, err := n.Ping(p.ctx, p.to)
			must(p, err)
		}
		must(p, absent.Disconnect(p.bob.ID())) // bob knows its address
		time.Sleep(time.Second)
		var missed map[peer.ID]error
		for n := range 300 {
			_ = instantly(p, func() error {
				missed = p.bob.SendAll([]peer.ID{p.alice.ID(), absent.ID(), carol.ID()}, proto, numbered(n, 5000))
				return nil
			})
			time.Sleep(tick)
		}
		quick.wantAll(300)
		wantIs(p, missed[p.alice.ID()], missive.ErrWouldBlock)
		wantIs(p, missed[absent.ID()], missive.ErrNoAddress)
		if len(missed) != 2 || slices.Contains(p.bob.Peers(), absent.ID()) {
			p.Errorf("missed %v, with peers %v", missed, p.bob.Peers())
		}
		wantText(p, p.bob.SendAll([]peer.ID{carol.ID()}, "", nil)[carol.ID()], "a name is 1 to 255 bytes")
	})
}

func TestStoppedPeersWhoFillTheNodesBufferLeaveRoomForOthers(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		s := collect(p, p.alice, proto)
		p.ping(p.alice)
		for range 40 {
			stopped := p.net.Host().Node(p, missive.Config{})
			_, resume := stall(p, stopped)
			defer resume()
			p.ping(stopped)
		}
		var missed map[peer.ID]error
		for n := range 150 {
			missed = p.bob.SendAll(p.bob.Peers(), proto, numbered(n, 3000))
			must(p, missed[p.alice.ID()])
			time.Sleep(tick)
		}
		s.wantAll(150)
		if len(missed) != 40 {
			p.Errorf("%d were missed", len(missed))
		}
	}, func(_, bob *missive.Config) { bob.Limits.NodeBuffer = 4 << 20 })
}
