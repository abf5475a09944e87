package native_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/handler"
	"github.com/missive/missive/internal/layer/bond"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/session/native"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/message"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
)

// delay is one way. The tests look at both ends between one flight and the next.
const delay = 100 * time.Millisecond

var key = session.Key{Protocol: "/p", Terms: session.Terms{Require: session.Default}}

// An end is one session, and its host.
type end struct {
	*native.Session
	env    session.Env
	opened chan session.Session
	doubts atomic.Int32
}

type host struct{ e *end }

func (host) Admit(peer.ID) error                             { return nil }
func (host) ServeSingle(session.Session, func(error)) func() { return func() {} }
func (host) PeerIsClosing(peer.ID)                           {}
func (host) Stays(peer.ID) bool                              { return false }
func (host) Addrs() []ma.Multiaddr                           { return nil }
func (host) Learn(session.Session, []ma.Multiaddr)           {}
func (h host) Opened(s session.Session) error                { h.e.opened <- s; return nil }
func (host) Retiring(session.Session)                        {}
func (host) Closed(session.Session, error)                   {}
func (host) Finished(session.Session)                        {}
func (h host) Doubt(*fault.DeliveryError)                    { h.e.doubts.Add(1) }
func (host) Ended(peer.ID, session.Key, session.Sender)      {}

func (host) AwaitsResponse(peer.ID) bool                       { return false }
func (host) Resumable(peer.ID, uint64) (session.Mobile, error) { return nil, nil }
func (host) Moved(session.Session, session.Identity, error)    {}
func (host) Seek(session.Mobile, bond.Want) bool               { return false }
func (host) Failed(peer.ID, bond.Info)                         {}
func (host) Failures(peer.ID, bond.Info) int                   { return 0 }

func newEnd(t *testing.T, node *missive.Node) *end {
	e := &end{opened: make(chan session.Session, 1), env: session.Env{
		Self: node.ID(), Router: node.Router(), Handlers: new(session.Handlers), Logger: slog.New(slog.DiscardHandler),
		Channels: 8, Requests: 8, IdleTimeout: time.Hour, PeerTimeout: 20 * time.Second, Context: t.Context(),
	}}
	e.env.Host = host{e}
	t.Cleanup(e.env.Workers.Close)
	return e
}

type pair struct {
	*testing.T
	alice, bob *end
}

// withPair runs test on two sessions over simulated UDP, with no table of peers above them.
func withPair(t *testing.T, test func(pair)) {
	synctest.Test(t, func(t *testing.T) {
		network := missivetest.NewNetwork(missivetest.Link{Delay: delay})
		bobHost := network.Host()
		p := pair{t, newEnd(t, network.Host().Node(t, missive.Config{})), newEnd(t, bobHost.Node(t, missive.Config{}))}
		need := route.Need{Props: message.Encrypted | message.MergeSplit}
		addr, err := p.bob.env.Router.Listen(ma.StringCast("/ip4/"+bobHost.IP().String()+"/udp/7"), need, func(chain *route.Chain) error {
			return native.Accept(&p.bob.env, chain)
		})
		p.must(err)
		_, err = p.alice.env.Router.Dial(t.Context(), []ma.Multiaddr{addr}, need, func(chain *route.Chain) error {
			return native.Dial(&p.alice.env, chain, false, nil, nil, func(err error) { t.Error(err) })
		})
		p.must(err)
		p.alice.Session, p.bob.Session = (<-p.alice.opened).(*native.Session), (<-p.bob.opened).(*native.Session)
		time.Sleep(10 * time.Second)
		test(p)
	})
}

func (p pair) must(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

// want waits for so many flights, and checks the state of the one channel at each end. A
// released channel is not there.
func (p pair) want(flights int, alice, bob string) {
	p.Helper()
	time.Sleep(time.Duration(flights) * (delay + delay/3))
	ours, _ := p.alice.ChannelStates()
	theirs, incoming := p.bob.ChannelStates()
	if strings.Join(ours, "") != alice || strings.Join(theirs, "") != bob || incoming != len(theirs) {
		p.Fatalf("the opener has %q, and the acceptor %q, of which it counts %d; want %q and %q", ours, theirs, incoming, alice, bob)
	}
}

// send opens a private channel to a handler that waits for proceed, and sends one message.
func (p pair) send(proceed <-chan struct{}) session.Sender {
	if proceed != nil {
		p.bob.env.Handlers.Set(key.Protocol, &session.Handler{Message: func(context.Context, *handler.Message) error {
			<-proceed
			return nil
		}})
	}
	sender, err := p.alice.Private(p.Context(), key)
	p.must(err)
	p.must(sender.Send(p.Context(), []byte("hi"), session.PerMessage{}))
	return sender
}

func TestAClosedChannelKeepsItsSlotUntilItIsHandled(t *testing.T) {
	withPair(t, func(p pair) {
		proceed := make(chan struct{})
		sender := p.send(proceed)
		p.want(0, "open", "")
		sender.Close()
		p.want(1, "flushing", "open")
		p.want(1, "resetSent", "open")
		p.want(10, "resetSent", "ended")
		close(proceed)
		p.want(1, "", "")
		if err := sender.Flush(p.Context()); err != nil || !errors.Is(sender.Err(), route.ErrClosed) {
			p.Errorf("Flush: %v; Err: %v", err, sender.Err())
		}
	})
}

func TestARefusedChannelIsReleasedAndInDoubt(t *testing.T) {
	withPair(t, func(p pair) {
		sender := p.send(nil)
		p.want(1, "open", "")
		p.want(1, "", "")
		if err := sender.Err(); !errors.Is(err, fault.ErrUnsupported) || p.alice.doubts.Load() != 1 {
			p.Errorf("%v, and %d doubts", err, p.alice.doubts.Load())
		}
	})
}

func TestChannelsEndWithTheirConnection(t *testing.T) {
	withPair(t, func(p pair) {
		sender := p.send(nil)
		p.alice.Conn.Close()
		p.want(0, "ended", "")
		if _, lost := errors.AsType[*fault.DeliveryError](sender.Err()); !lost || p.alice.State() != session.Finished {
			p.Errorf("%v, in state %d", sender.Err(), p.alice.State())
		}
	})
}

func TestAResetStreamWaitsForThePeersReset(t *testing.T) {
	withPair(t, func(p pair) {
		proceed := make(chan struct{})
		p.bob.env.Handlers.Set(key.Protocol, &session.Handler{Stream: func(ctx context.Context, _ session.Stream) error {
			<-ctx.Done()
			<-proceed
			return nil
		}})
		stream, err := p.alice.OpenStream(p.Context(), session.Offer{Protocol: key.Protocol}, key.Terms)
		p.must(err)
		p.want(2, "open", "open")
		stream.Reset()
		p.want(10, "resetSent", "ended")
		close(proceed)
		p.want(1, "", "")
	})
}

func TestARetiringSessionOutlastsItsPrivateChannels(t *testing.T) {
	withPair(t, func(p pair) {
		proceed := make(chan struct{})
		close(proceed)
		sender := p.send(proceed)
		p.alice.Retire()
		p.want(10, "open", "open")
		if _, err := p.bob.Sender(p.Context(), key); !errors.Is(err, session.ErrGone) || sender.Err() != nil {
			p.Errorf("a new channel: %v; the old one: %v", err, sender.Err())
		}
		sender.Close()
		p.want(10, "", "")
		if p.alice.State() != session.Finished || p.bob.State() != session.Finished {
			p.Errorf("states %d and %d", p.alice.State(), p.bob.State())
		}
	})
}
