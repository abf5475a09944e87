// Package punch turns a relayed connection into a direct one, by libp2p's DCUtR.
//
// Through the relay, the initiator sends its addresses, times the answer, and says
// when to begin. Then both ends dial each other at once, from the ports that they
// listen on. Each dial opens its own NAT for the other's, so it does not matter which
// gets through, nor if one end accepts nothing.
package punch

//go:generate go run github.com/missive/missive/internal/tools/protogen punch.proto

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/service/identify"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/socket/netconn"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/route"
)

const (
	attempts = 3
	// An attempt lasts this long, and four round trips through the relay up to as long again.
	attemptTime = 2 * time.Second
	// libp2pStartTimeout is how long a libp2p peer is given to begin. It may try a plain dial first.
	libp2pStartTimeout = 15 * time.Second
	maxRunning         = 64
)

// The exchange is timed, so it must not wait behind bulk data.
var terms = session.Terms{Require: session.Default, Priority: 1}

var (
	errNoHole      = errors.New("nothing got through")
	errNoAddress   = errors.New("the peer named no address that may be dialled")
	errNoPunch     = errors.New("the peer does not punch holes")
	errNoCircuit   = errors.New("the peer is not connected, and no address of it leads through a relay")
	errLost        = errors.New("the direct connection was lost as soon as it was made")
	errBusy        = fmt.Errorf("%w: %d holes are being punched", route.ErrLimit, maxRunning)
	errRateLimited = fmt.Errorf("%w: the peer's host was dialled in vain %d times in %v", route.ErrLimit, maxMisses, missWindow)
)

// A Host is what a Service needs of its node.
type Host interface {
	// Sessions returns the sessions of the given peers that take new work.
	Sessions(ids ...peer.ID) []session.Session
	// Direct returns one of those that goes through no relay, or nil. AwaitDirect waits for one.
	Direct(peer.ID) session.Session
	AwaitDirect(context.Context, peer.ID) (session.Session, error)
	// Use calls do with a session to a peer, which it dials if need be.
	Use(ctx context.Context, to peer.AddrInfo, do func(session.Session) error) error
	// DialAnother dials just the given addresses, unless a session is open that would do.
	DialAnother(ctx context.Context, to peer.AddrInfo, wouldDo func(session.Session) bool) error
	// DialSingle dials a connection that carries one stream.
	DialSingle(context.Context, peer.AddrInfo, session.Offer) (session.Stream, error)
	// Identify asks the peer of a session about itself, and where it sees us.
	Identify(context.Context, session.Session) (identify.Info, error)
	// ListenAddrs returns the addresses that the node listens on, announced or not.
	ListenAddrs() []ma.Multiaddr
	// FilterAddrs returns what the program lets peers be told in place of some addresses. No lock may be held.
	FilterAddrs([]ma.Multiaddr) []ma.Multiaddr
	// SharedIP returns the IP address that a relay says it sees both this node and a peer at, if it
	// does, and whether this node has reserved there.
	SharedIP(relay, id peer.ID) (ip netip.Addr, reserved bool)
	Network() route.Network
	HandshakeTimeout() time.Duration
	IsClosing() bool
	// Drop counts an attempt that a limit has prevented.
	Drop(reason string)
	Logger() *slog.Logger
}

// A Service punches holes for a node.
type Service struct {
	host    Host
	ctx     context.Context
	working sync.WaitGroup

	mu       sync.Mutex
	running  int // in the background
	efforts  map[peer.ID]*effort
	misses   *simplelru.LRU[netip.Prefix, *misses]
	failures *simplelru.LRU[peer.ID, error] // of the last attempt that a peer began
}

// New returns a service, whose background work stops when ctx ends.
func New(ctx context.Context, host Host) *Service {
	v := &Service{host: host, ctx: ctx, efforts: map[peer.ID]*effort{}}
	v.misses, _ = simplelru.NewLRU[netip.Prefix, *misses](maxHosts, nil) // fails only for a size below 1
	v.failures, _ = simplelru.NewLRU[peer.ID, error](maxRunning, nil)
	return v
}

// Opened must be called for each new session. The end that accepts a relayed one starts the exchange.
func (v *Service) Opened(s session.Session) {
	id := s.Identity()
	if !netaddr.IsRelayed(id.Remote) || id.Outbound && !id.Libp2p {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	_ = v.start(id.Peer, func(ctx context.Context) error { // start counts a refusal
		if v.dialAnnounced(ctx, s) || id.Outbound {
			return nil
		}
		return v.initiate(ctx, peer.AddrInfo{ID: id.Peer}, openerOn(s), attempts)
	})
}

// dialAnnounced is DCUtR's first step: a plain dial of what a libp2p peer announces, which needs no
// help from the peer. It reports whether that is reached directly. A Missive peer is left alone: it
// names the same addresses in the exchange, or else has asked to stay on the relay.
func (v *Service) dialAnnounced(ctx context.Context, s session.Session) bool {
	id := s.Identity()
	if id.Libp2p && v.host.Direct(id.Peer) == nil {
		asking, cancel := context.WithTimeout(ctx, v.host.HandshakeTimeout())
		defer cancel()
		info, _ := v.host.Identify(asking, s) // it is empty after a failure
		p := plan{meeting: v.meet(id), rtt: s.Stats().RTT}
		p.theirs = p.choose(info.ListenAddrs, false)
		// A peer that we dialled is about to punch if it can, and a second dial would get in the way.
		willPunch := id.Outbound && slices.Contains(info.Protocols, wire.Punch)
		if len(p.theirs) > 0 && !willPunch {
			_ = v.attempt(ctx, peer.AddrInfo{ID: id.Peer}, p) // the outcome is looked up below
		}
	}
	return v.host.Direct(id.Peer) != nil
}

// An opener opens a stream for the exchange.
type opener func(context.Context) (session.Stream, error)

func openerOn(s session.Session) opener {
	return func(ctx context.Context) (session.Stream, error) {
		return s.OpenStream(ctx, session.Offer{Protocol: wire.Punch}, terms)
	}
}

// openerThrough opens a connection for just the exchange, through the circuits among a peer's addresses.
func (v *Service) openerThrough(to peer.AddrInfo) opener {
	to.Addrs = slices.DeleteFunc(slices.Clone(to.Addrs), func(addr ma.Multiaddr) bool { return !netaddr.IsRelayed(addr) })
	return func(ctx context.Context) (session.Stream, error) {
		if len(to.Addrs) == 0 {
			return nil, errNoCircuit
		}
		return v.host.DialSingle(ctx, to, session.Offer{Protocol: wire.Punch})
	}
}

// Retry makes one attempt on a Missive peer that is reached through a relay: on its session, or if it
// has none through the circuits among its addresses. If a punch to the peer is under way, in either
// role, it waits for the outcome of that instead. It returns nil if the peer is reached directly.
func (v *Service) Retry(ctx context.Context, to peer.AddrInfo) error {
	e, err := v.startOrJoin(to.ID, func(service context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(service, cancel)()
		open := v.openerThrough(to)
		if sessions := v.host.Sessions(to.ID); len(sessions) > 0 {
			open = openerOn(sessions[len(sessions)-1])
		}
		return v.initiate(ctx, to, open, 1)
	})
	if err != nil {
		return err
	}
	select {
	case <-e.done:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if v.host.Direct(to.ID) != nil {
		return nil
	}
	return cmp.Or(e.err, errLost)
}

// Connect is Node.ConnectDirect.
func (v *Service) Connect(ctx context.Context, to peer.AddrInfo) error {
	initiate := func(open opener) error {
		return v.track(to.ID, func() error { return v.initiate(ctx, to, open, attempts) })
	}
	if slices.ContainsFunc(to.Addrs, netaddr.IsRelayed) && len(v.host.Sessions(to.ID)) == 0 {
		err := initiate(v.openerThrough(to))
		// Otherwise it may be a libp2p peer, or have an address that needs no relay.
		if err == nil || errors.Is(err, errNoHole) || ctx.Err() != nil {
			return err
		}
	}
	return v.host.Use(ctx, to, func(s session.Session) error {
		if v.dialAnnounced(ctx, s) {
			return nil
		}
		if id := s.Identity(); id.Libp2p && id.Outbound {
			return v.await(ctx, to.ID)
		}
		return initiate(openerOn(s))
	})
}

// await waits for a libp2p peer to punch: it would refuse if the dialer began.
func (v *Service) await(ctx context.Context, id peer.ID) error {
	ctx, cancel := context.WithTimeoutCause(ctx, libp2pStartTimeout, errNoPunch)
	defer cancel()
	_, err := v.host.AwaitDirect(ctx, id)
	v.mu.Lock()
	defer v.mu.Unlock()
	if failure, _ := v.failures.Get(id); failure != nil && errors.Is(err, errNoPunch) {
		return failure
	}
	return err
}

// A plan is what an exchange has agreed on.
type plan struct {
	meeting
	theirs []ma.Multiaddr
	rtt    time.Duration
	role   netconn.Role
}

func (v *Service) initiate(ctx context.Context, to peer.AddrInfo, open opener, tries int) (err error) {
	for i := range tries {
		if v.host.Direct(to.ID) != nil {
			return nil
		}
		var p plan
		p, err = v.propose(ctx, open)
		if err != nil {
			break
		}
		if i == attempts-1 { // as go-libp2p does, in case the peer's listener took the connection
			p.role = netconn.Active
		}
		select {
		case <-time.After(p.rtt / 2): // when SYNC reaches the peer
		case <-ctx.Done():
		}
		err = v.attempt(ctx, to, p)
		if !errors.Is(err, errNoHole) {
			break
		}
	}
	if v.host.Direct(to.ID) != nil { // the peer's own attempt may have ended ours
		return nil
	}
	return err
}

// attempt dials, and waits for either end to get through. One that fails takes its
// whole time, so the peer learns nothing of what is at the addresses it named.
func (v *Service) attempt(ctx context.Context, to peer.AddrInfo, p plan) error {
	addrs, refund := v.rateLimit(p.theirs, p.believed)
	failure := fmt.Errorf("dialled %v, and %w: %s", addrs, errNoHole, p.explain(p.theirs))
	if len(p.theirs) == 0 {
		failure = errNoAddress
	} else if len(addrs) == 0 {
		failure = errRateLimited
		v.host.Drop(drop.PunchLimit)
	}
	for _, given := range to.Addrs {
		if !netaddr.IsRelayed(given) && !slices.ContainsFunc(addrs, given.Equal) {
			addrs = append(addrs, given)
		}
	}
	limit := attemptTime + min(4*p.rtt, attemptTime)
	stopDial := v.dial(ctx, peer.AddrInfo{ID: to.ID, Addrs: addrs}, p.role, limit, failure)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, failure)
	defer cancel()
	s, err := v.host.AwaitDirect(ctx, to.ID)
	if err == nil {
		refund(s.Identity().Remote)
	}
	if err != nil || !s.Identity().Libp2p { // which may have taken ours into use before it is done here
		stopDial()
	}
	return err
}

// dial dials in the background, for up to limit. Stop ends that, and waits for it.
func (v *Service) dial(ctx context.Context, to peer.AddrInfo, role netconn.Role, limit time.Duration, failure error) (stop func()) {
	if len(to.Addrs) == 0 {
		return func() {}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, failure)
	var dialing sync.WaitGroup
	dialing.Go(func() {
		defer cancel()
		if err := v.host.DialAnother(netconn.Punching(ctx, role), to, isDirect); err != nil {
			v.host.Logger().Debug("a direct dial failed", "peer", to.ID, "error", err)
		}
	})
	return func() {
		cancel()
		dialing.Wait()
	}
}
