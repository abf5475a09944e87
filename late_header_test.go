package missive_test

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/quic"
)

// A stallingTransport dials connections whose next stream, once stall is set, pauses for a
// minute after its first byte.
type stallingTransport struct {
	route.Transport
	stall atomic.Bool
}

func (t *stallingTransport) Dial(ctx context.Context, addr ma.Multiaddr, r route.Receiver) (*message.Context, error) {
	return t.Transport.Dial(ctx, addr, stallingReceiver{r, &t.stall})
}

type stallingReceiver struct {
	route.Receiver
	stall *atomic.Bool
}

func (r stallingReceiver) Notify(e route.Event) {
	if e.Kind == route.Opened {
		muxer, _ := route.MuxerKey.Get(e.Context)
		route.MuxerKey.Set(e.Context, stallingMuxer{muxer, r.stall})
	}
	r.Receiver.Notify(e)
}

type stallingMuxer struct {
	route.Muxer
	stall *atomic.Bool
}

func (m stallingMuxer) OpenStream(ctx context.Context) (route.Stream, error) {
	s, err := m.Muxer.OpenStream(ctx)
	if err == nil && m.stall.Swap(false) {
		s = stalledStream{s}
	}
	return s, err
}

type stalledStream struct{ route.Stream }

func (s stalledStream) Write(b []byte) (int, error) {
	if _, err := s.Stream.Write(b[:1]); err != nil {
		return 0, err
	}
	time.Sleep(time.Minute)
	n, err := s.Stream.Write(b[1:])
	return 1 + n, err
}

func TestAStreamWhoseHeaderIsLateFailsAlone(t *testing.T) {
	transport := new(stallingTransport)
	simulate(t, "quic-v1", clean, func(p *pair) {
		defer time.Sleep(time.Minute) // for the stalled write
		p.bob.Handle("/echo", echo)
		p.bob.HandleStream(proto, echoStream)
		p.ask()
		time.Sleep(time.Second)
		defer wantNoLoss(p, p.alice, p.bob)()

		transport.stall.Store(true)
		s := p.open()
		defer s.Close()
		must(p, s.SetDeadline(time.Now().Add(30*time.Second)))
		_, err := io.ReadAll(s)
		wantIs(p, err, missive.ErrTimeout)
		wantText(p, err, "gave up waiting for the channel's header")
		p.ask()
	}, func(alice, _ *missive.Config) {
		alice.Key, _, _ = crypto.GenerateEd25519Key(nil)
		transport.Transport = quic.New(quic.Config{Key: alice.Key, Network: alice.Network})
		alice.Transports = []route.Transport{transport}
	})
}
