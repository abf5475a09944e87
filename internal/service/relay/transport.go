package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/socket/netconn"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/delimited"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// A ClientHost is what a Client needs of its node.
type ClientHost interface {
	ID() peer.ID
	HandshakeTimeout() time.Duration
	IsClosing() bool
	// Use calls do with a session to a peer, which it dials if need be.
	Use(ctx context.Context, to peer.AddrInfo, do func(session.Session) error) error
	// DialAnother dials a peer even though it is connected, unless it has a session that would do.
	DialAnother(ctx context.Context, to peer.AddrInfo, wouldDo func(session.Session) bool) error
	// IsUsable reports whether a session takes new work.
	IsUsable(session.Session) bool
	Ping(context.Context, session.Session) (time.Duration, error)
	// HandleBuiltin starts serving a protocol.
	HandleBuiltin(protocol string, serve func(context.Context, session.Stream) error)
	// SetRelayedAddrs replaces the addresses through relays that the node announces.
	SetRelayedAddrs([]ma.Multiaddr)
	// ReservationChanged is called when a relay has given a reservation, and with a cause when it has not.
	ReservationChanged(relay peer.ID, cause error)
}

// A Client is the route.Transport for addresses such as
// /ip4/192.0.2.1/tcp/4001/p2p/RELAY/p2p-circuit. A circuit is handed to the router as
// a bare byte stream. It inherits nothing from the connection to the relay, so it is
// secured again, end to end, and the peer id that the relay names is ignored.
type Client struct {
	*netconn.Set
	host        ClientHost
	ctx         context.Context
	idleTimeout time.Duration
	keeping     sync.WaitGroup

	mu        sync.Mutex
	receiver  route.Receiver
	keepers   []*keeper
	trusts    func(relay peer.ID) bool // see AcceptFrom
	shortlist shortlist                // the last that ReserveNearest was given
	reported  wait.Cond                // a reservation has come or gone, or the shortlist has changed
	circuits  map[*circuit]struct{}
	ended     wait.Cond
}

// NewClient returns a client with no circuits and no reservations. It keeps reservations until
// ctx ends, and uses their connections often enough that they do not reach idleTimeout.
func NewClient(ctx context.Context, host ClientHost, idleTimeout time.Duration) *Client {
	return &Client{Set: netconn.NewSet(), host: host, ctx: ctx, idleTimeout: idleTimeout, circuits: map[*circuit]struct{}{}}
}

// Spec implements route.Transport. A relay is the last resort.
func (*Client) Spec() route.Spec {
	return route.Spec{Name: "relay", Provides: netconn.Props, Cost: 100, Names: true}
}

// Handles implements route.Transport.
func (*Client) Handles(addr ma.Multiaddr) bool { return netaddr.IsRelayed(addr) }

// Listen implements route.Transport. There is one listener, for all relays.
func (c *Client) Listen(addr ma.Multiaddr, r route.Receiver) (ma.Multiaddr, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !addr.Equal(circuitPart) || c.receiver != nil {
		return nil, errors.New("a relay is not listened on: make a reservation there")
	}
	c.receiver = r
	return addr, nil
}

// Dial implements route.Transport. The address ends in the peer to reach.
func (c *Client) Dial(ctx context.Context, addr ma.Multiaddr, r route.Receiver) (*message.Context, error) {
	via, target := peer.SplitAddr(addr)
	relay, at := netaddr.RelayOf(via)
	if relay == "" || target == "" || relay == target || !via.Equal(netaddr.Circuit(at, relay)) {
		return nil, errors.New("an address through a relay looks like ADDRESS/p2p/RELAY-ID/p2p-circuit/p2p/PEER-ID")
	}
	to := peer.AddrInfo{ID: relay}
	if len(at) > 0 {
		to.Addrs = []ma.Multiaddr{at}
	}
	stream, answer, err := c.hop(ctx, to, &Hop{Type: Hop_CONNECT.Enum(), Peer: &Peer{Id: []byte(target)}})
	if err != nil {
		return nil, err
	}
	return c.adopt(c.newCircuit(stream, answer.GetLimit(), answer.GetPeer()), r)
}

// hop makes a request of a relay, and returns the stream if that agrees.
func (c *Client) hop(ctx context.Context, to peer.AddrInfo, request *Hop) (stream session.Stream, answer *Hop, err error) {
	answer = new(Hop)
	err = c.host.Use(ctx, to, func(s session.Session) (err error) {
		if netaddr.IsRelayed(s.Identity().Remote) {
			return errIsRelayed
		}
		stream, err = ask(ctx, s, wire.RelayHop, request, answer)
		return err
	})
	if err == nil {
		err = answer.GetStatus().err()
		if err == nil {
			return stream, answer, nil
		}
		_ = stream.Close() // the relay has finished with it
	}
	return nil, nil, fmt.Errorf("relay %s: %w", to.ID, err)
}

// AcceptFrom has the client take circuits from the relays that trusts passes, where somebody else has
// reserved. Trusts must be quick.
func (c *Client) AcceptFrom(trusts func(relay peer.ID) bool) {
	c.mu.Lock()
	c.trusts = trusts
	c.mu.Unlock()
	c.host.HandleBuiltin(wire.RelayStop, c.serveStop)
}

// serveStop takes a circuit from a relay, if that has been asked for a reservation.
func (c *Client) serveStop(ctx context.Context, stream session.Stream) error {
	var request Stop
	_ = stream.SetDeadline(time.Now().Add(c.host.HandshakeTimeout())) // the read reports a failure
	if err := delimited.Read(stream, &request); err != nil {
		return err
	}
	from := stream.Session().Identity()
	c.mu.Lock()
	status, receiver := Status_OK, c.receiver
	switch {
	case c.keeperOf(from.Peer) == nil && (c.trusts == nil || !c.trusts(from.Peer)), netaddr.IsRelayed(from.Remote):
		status = Status_PERMISSION_DENIED
	case request.GetType() != Stop_CONNECT:
		status = Status_UNEXPECTED_MESSAGE
	}
	c.mu.Unlock()
	if err := delimited.Write(stream, &Stop{Type: Stop_STATUS.Enum(), Status: &status}); err != nil || status != Status_OK {
		return err
	}
	_ = stream.SetDeadline(time.Time{}) // as above
	circuit := c.newCircuit(stream, request.GetLimit(), request.GetPeer())
	if _, err := c.adopt(circuit, receiver); err != nil {
		return err
	}
	<-circuit.done // returning would close the stream
	return nil
}

func (c *Client) adopt(circuit *circuit, r route.Receiver) (*message.Context, error) {
	outer := circuit.Session().Identity()
	return c.Adopt(circuit, circuitPart, netaddr.Circuit(netaddr.Spell(outer.Remote), outer.Peer), r)
}

// SharedIP returns the IP address that a relay sees both this node and a peer come from, if it has
// said so of a circuit that is open. Reserved says whether this node has asked it for a reservation.
func (c *Client) SharedIP(relay, id peer.ID) (ip netip.Addr, reserved bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for circuit := range c.circuits {
		if circuit.sharedIP.IsValid() && circuit.far == id && circuit.Session().Identity().Peer == relay {
			ip = circuit.sharedIP
		}
	}
	return ip, c.keeperOf(relay) != nil
}

// Drain gives circuits whose connections have ended a moment to pass on their final frames.
func (c *Client) Drain(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.circuits) > 0 && ctx.Err() == nil {
		_ = c.ended.Wait(ctx, &c.mu) // the loop looks at ctx
	}
}

// A circuit is a stream through a relay. Its errors name the relay, and the limit if
// that is why it ended: the protocol has no message for that.
type circuit struct {
	session.Stream
	limit         *Limit
	far           peer.ID // as the relay names it
	sharedIP      netip.Addr
	began         time.Time
	read, written atomic.Uint64
	done          chan struct{}
	finish        func()
}

func (c *Client) newCircuit(stream session.Stream, limit *Limit, far *Peer) *circuit {
	made := &circuit{Stream: stream, limit: limit, far: peer.ID(far.GetId()), began: time.Now(), done: make(chan struct{})}
	// A libp2p relay may use the field for whatever it knows of the peer.
	if addrs := far.GetAddrs(); len(addrs) == 1 && !stream.Session().Identity().Libp2p {
		addr, _ := ma.NewMultiaddrBytes(addrs[0]) // a malformed one has no IP address
		made.sharedIP, _ = netaddr.IP(addr)
	}
	made.finish = sync.OnceFunc(func() {
		close(made.done)
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.circuits, made)
		c.ended.Broadcast()
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.circuits[made] = struct{}{}
	return made
}

// Describe implements netconn.Describer.
func (c *circuit) Describe(ctx *message.Context) {
	limit := session.RelayLimit{Duration: time.Duration(c.limit.GetDuration()) * time.Second, Bytes: c.limit.GetData()}
	if limit != (session.RelayLimit{}) {
		session.RelayLimitKey.Set(ctx, &limit)
	}
}

func (c *circuit) Read(b []byte) (int, error) {
	n, err := c.Stream.Read(b)
	c.read.Add(uint64(n))
	return n, c.explain(err)
}

func (c *circuit) Write(b []byte) (int, error) {
	c.written.Add(uint64(len(b)))
	n, err := chunkWriter{c.Stream}.Write(b)
	return n, c.explain(err)
}

func (c *circuit) Close() error {
	defer c.finish()
	return c.Stream.Close()
}

func (c *circuit) explain(err error) error {
	if err == nil {
		return nil
	}
	relay := c.Session().Identity().Peer
	data, life := c.limit.GetData(), time.Duration(c.limit.GetDuration())*time.Second
	switch {
	case data > 0 && max(c.read.Load(), c.written.Load()) >= data:
		return fmt.Errorf("relay %s: %w: a circuit carries %d bytes each way", relay, route.ErrLimit, data)
	case life > 0 && time.Since(c.began) >= life-min(life/4, time.Second): // the relay's clock began first
		return fmt.Errorf("relay %s: %w: a circuit lasts %v", relay, route.ErrLimit, life)
	case errors.Is(err, io.EOF):
		return err
	}
	return fault.OfCarrier(fmt.Errorf("relay %s: %w", relay, err))
}
