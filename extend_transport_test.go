package missive_test

// A transport with its own streams, datagrams and authentication, written against the public
// API alone.

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// A tubeTransport connects to one other in memory. Nothing in it is buffered but datagrams,
// and of the optional interfaces it has only those.
type tubeTransport struct {
	key      crypto.PrivKey
	other    *tubeTransport
	provides message.Props
	describe func(link *message.Context) // may change what a connection claims

	receiver  route.Receiver
	running   sync.WaitGroup
	latest    atomic.Pointer[tubeConn]
	datagrams atomic.Int64 // bytes sent in them
	streamed  atomic.Int64 // bytes written to streams
}

var tubeAddr = ma.StringCast("/memory/1")

func (t *tubeTransport) Spec() route.Spec { return route.Spec{Name: "tube", Provides: t.provides} }

func (*tubeTransport) Handles(addr ma.Multiaddr) bool { return addr.Equal(tubeAddr) }

func (t *tubeTransport) Listen(addr ma.Multiaddr, r route.Receiver) (ma.Multiaddr, error) {
	t.receiver = r
	return addr, nil
}

func (t *tubeTransport) Dial(_ context.Context, _ ma.Multiaddr, r route.Receiver) (*message.Context, error) {
	ended, end := context.WithCancel(context.Background())
	ours, theirs := t.newConn(ended, end), t.other.newConn(ended, end)
	ours.other, theirs.other = theirs, ours
	ours.first, theirs.first = ours.newStream()
	if err := errors.Join(ours.authenticate(), theirs.authenticate()); err != nil {
		end()
		return nil, err
	}
	theirs.start(t.other.receiver)
	ours.start(r)
	return &ours.link, nil
}

func (*tubeTransport) Send(batch ...*message.Message) error {
	for _, m := range batch {
		if _, err := m.Context().Conn().(*tubeConn).first.Write(m.Data()); err != nil {
			return err
		}
	}
	return nil
}

func (t *tubeTransport) Close() error {
	if c := t.latest.Load(); c != nil {
		c.Close()
	}
	t.running.Wait()
	return nil
}

type tubeConn struct {
	transport *tubeTransport
	other     *tubeConn
	link      message.Context
	ended     context.Context
	end       func()
	first     *tubeStream
	streams   chan *tubeStream
	datagrams chan []byte
}

func (t *tubeTransport) newConn(ended context.Context, end func()) *tubeConn {
	return &tubeConn{transport: t, ended: ended, end: end, streams: make(chan *tubeStream), datagrams: make(chan []byte, 64)}
}

// authenticate has the other end sign a challenge.
func (c *tubeConn) authenticate() error {
	challenge, key := []byte(rand.Text()), c.other.transport.key
	signature, err := key.Sign(challenge)
	if err != nil {
		return err
	}
	if ok, _ := key.GetPublic().Verify(challenge, signature); !ok {
		return errors.New("tube: bad signature")
	}
	id, err := peer.IDFromPublicKey(key.GetPublic())
	c.link.SetPeer(id)
	return err
}

func (c *tubeConn) start(r route.Receiver) {
	c.link.SetConn(c)
	c.link.SetSource(tubeAddr)
	c.link.SetDestination(tubeAddr)
	route.MuxerKey.Set(&c.link, c)
	c.transport.describe(&c.link)
	c.transport.latest.Store(c)
	r.Notify(route.Event{Kind: route.Opened, Context: &c.link})
	c.transport.running.Go(func() {
		for buf := make([]byte, 4096); ; {
			n, err := c.first.Read(buf)
			if err != nil {
				r.Notify(route.Event{Kind: route.Closed, Context: &c.link, Err: io.EOF})
				return
			}
			m := message.New(buf[:n])
			m.Context().Inherit(&c.link)
			r.Receive(m)
		}
	})
}

func (c *tubeConn) Context() *message.Context { return &c.link }

func (c *tubeConn) Close() error {
	c.end()
	return nil
}

func (c *tubeConn) OpenStream(ctx context.Context) (route.Stream, error) {
	ours, theirs := c.newStream()
	select {
	case c.other.streams <- theirs:
		return ours, nil
	case <-c.ended.Done():
		return nil, io.EOF
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *tubeConn) AcceptStream() (route.Stream, error) {
	select {
	case s := <-c.streams:
		return s, nil
	case <-c.ended.Done():
		return nil, io.EOF
	}
}

func (*tubeConn) Ping(context.Context) (time.Duration, error) { return 0, errors.ErrUnsupported }

func (*tubeConn) RTT() time.Duration { return 0 }

func (c *tubeConn) SendDatagram(data []byte) error {
	c.transport.datagrams.Add(int64(len(data)))
	select {
	case c.other.datagrams <- bytes.Clone(data):
	default:
	}
	return nil
}

func (c *tubeConn) ReceiveDatagram(ctx context.Context) ([]byte, error) {
	select {
	case data := <-c.datagrams:
		return data, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// A tubeStream is a net.Pipe in each direction. To the peer, its Reset looks like Close.
type tubeStream struct {
	in, out net.Conn
	written *atomic.Int64
}

func (c *tubeConn) newStream() (ours, theirs *tubeStream) {
	ours, theirs = &tubeStream{written: &c.transport.streamed}, &tubeStream{written: &c.other.transport.streamed}
	ours.in, theirs.out = net.Pipe()
	ours.out, theirs.in = net.Pipe()
	context.AfterFunc(c.ended, func() { ours.Close() })
	return ours, theirs
}

func (s *tubeStream) Read(b []byte) (int, error) { return s.in.Read(b) }

func (s *tubeStream) Write(b []byte) (int, error) {
	s.written.Add(int64(len(b)))
	return s.out.Write(b)
}

func (s *tubeStream) CloseWrite() error { return s.out.Close() }

func (s *tubeStream) Close() error { return errors.Join(s.in.Close(), s.out.Close()) }

func (s *tubeStream) Reset() error { return s.Close() }

func (s *tubeStream) SetReadDeadline(t time.Time) error { return s.in.SetReadDeadline(t) }

func (s *tubeStream) SetWriteDeadline(t time.Time) error { return s.out.SetWriteDeadline(t) }

func (s *tubeStream) SetDeadline(t time.Time) error {
	return errors.Join(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

// overTubes runs test in virtual time, with alice's transport. Adjust sees both transports.
func overTubes(t *testing.T, adjust func(*tubeTransport), test func(*pair, *tubeTransport)) {
	synctest.Test(t, func(t *testing.T) {
		var alice, bob tubeTransport
		alice.other, bob.other = &bob, &alice
		start := func(tube *tubeTransport, listen ...string) *missive.Node {
			var err error
			tube.key, _, err = crypto.GenerateEd25519Key(nil)
			must(t, err)
			tube.provides = message.Encrypted | message.Reliable | message.Ordered | message.FlowControl | message.CongestionControl | message.MergeSplit
			tube.describe = func(*message.Context) {}
			adjust(tube)
			return newNode(t, missive.Config{Key: tube.key, Listen: listen, Transports: []route.Transport{tube}})
		}
		p := &pair{T: t, ctx: t.Context(), bob: start(&bob, tubeAddr.String()), alice: start(&alice)}
		p.to = p.bob.Addr()
		test(p, &alice)
	})
}

func unchanged(*tubeTransport) {}

func TestOwnStreamsCarryEverything(t *testing.T) {
	overTubes(t, unchanged, func(p *pair, _ *tubeTransport) {
		got := collect(p, p.bob, proto)
		for i := range 100 {
			p.send(numbered(i, 500))
		}
		p.flush()
		synctest.Wait()
		got.wantAll(100)

		p.bob.Handle("/echo/1", func(_ context.Context, m *missive.Message) error {
			if m.Peer() != p.alice.ID() {
				return errors.New("from another peer")
			}
			return m.Reply(m.Data())
		})
		for _, request := range [][]byte{[]byte("hello"), numbered(1, 2<<20)} {
			reply, err := p.alice.Request(p.ctx, p.to, "/echo/1", request)
			if err != nil || !bytes.Equal(reply, request) {
				p.Fatalf("%d bytes of %d came back: %v", len(reply), len(request), err)
			}
		}

		p.bob.HandleStream("/copy/1", func(_ context.Context, s *missive.Stream) error {
			_, err := io.Copy(s, s)
			return err
		})
		s, err := p.alice.OpenStream(p.ctx, p.to, "/copy/1")
		must(p, err)
		defer s.Close()
		_, err = s.Write([]byte("there and back"))
		must(p, errors.Join(err, s.CloseWrite()))
		if back, err := io.ReadAll(s); err != nil || string(back) != "there and back" {
			p.Fatalf("read %q: %v", back, err)
		}

		r, err := p.alice.Route(p.ctx, p.to)
		must(p, err)
		if want := "tube > multiselect > streams > frame > receipt > credit > pack"; r.String() != want {
			p.Fatalf("the route is %q, and not %q", r, want)
		}
	})
}

func TestOwnDatagramsCarryUnreliableMessages(t *testing.T) {
	overTubes(t, unchanged, func(p *pair, tube *tubeTransport) {
		got := collect(p, p.bob, proto, missive.Without(message.Reliable))
		must(p, p.alice.Connect(p.ctx, p.to))
		synctest.Wait()
		before := tube.streamed.Load()
		for i := range 10 {
			p.send(numbered(i, 1000), missive.Unreliable)
			synctest.Wait()
		}
		got.wantAll(10)
		if inDatagrams, onStreams := tube.datagrams.Load(), tube.streamed.Load()-before; inDatagrams < 10*1000 || onStreams >= 1000 {
			p.Fatalf("%d bytes went in datagrams, and %d on streams", inDatagrams, onStreams)
		}
	})
}

func TestOwnStreamsStayOpenUntilClosed(t *testing.T) {
	overTubes(t, unchanged, func(p *pair, tube *tubeTransport) {
		p.bob.Handle(proto, func(ctx context.Context, _ *missive.Message) error {
			<-ctx.Done()
			return nil
		})
		start := time.Now()
		time.AfterFunc(time.Minute, func() { tube.other.latest.Load().Close() })
		_, err := p.alice.Request(p.ctx, p.to, proto, nil)
		if !errors.Is(err, route.ErrPeerClosed) || time.Since(start) != time.Minute {
			p.Fatalf("after %v: %v", time.Since(start), err)
		}
		synctest.Wait()
		if conns := p.alice.Stats().Conns; len(conns) != 0 {
			p.Fatalf("still connected: %v", conns)
		}
	})
}

func TestUnfitTransportIsRefusedByName(t *testing.T) {
	for name, c := range map[string]struct {
		adjust func(*tubeTransport)
		reason string
	}{
		"no peer": {func(tube *tubeTransport) {
			tube.describe = func(link *message.Context) { link.SetPeer("") }
		}, "proved no peer"},
		"no encryption": {func(tube *tubeTransport) { tube.provides &^= message.Encrypted }, "does not encrypt"},
		"libp2p without Flush": {func(tube *tubeTransport) {
			tube.describe = func(link *message.Context) { route.SecurityKey.Set(link, route.Security{Libp2p: true}) }
		}, "route.Flusher"},
	} {
		t.Run(name, func(t *testing.T) {
			overTubes(t, c.adjust, func(p *pair, _ *tubeTransport) {
				err := p.alice.Connect(p.ctx, p.to)
				wantText(p, err, `"tube"`)
				wantText(p, err, c.reason)
			})
		})
	}
}
