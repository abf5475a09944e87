package missive

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/service/punch"
	"github.com/missive/missive/internal/service/relay"
	"github.com/missive/missive/internal/socket/osnet"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/route"
)

// RelayLimits bound what a relay spends on others; see [Config.ServeRelay]. A peer that
// meets one gets [ErrLimit], and the relay counts it in [Stats].
type RelayLimits struct {
	// Reservations and ReservationsPerSource bound the peers that can be reached
	// through the relay. Zero means 1,024 and 32.
	Reservations, ReservationsPerSource int
	// Circuits and CircuitsPerPeer bound the connections that it carries. Zero means 1,024 and 64.
	Circuits, CircuitsPerPeer int
	// Duration, in whole seconds, and Bytes, in each direction, end a circuit. Zero means
	// no limit. Go-libp2p uses a circuit that has either for little but hole punching.
	Duration time.Duration
	Bytes    int64
}

// traversal is what a node has for getting past NATs.
type traversal struct {
	relays  *relay.Client
	service *relay.Service // nil unless the node is a relay
	holes   *punch.Service // nil if the node punches none
	network route.Network

	mu          sync.Mutex
	unannounced []ma.Multiaddr // listeners that are only for punching
}

// Reserve asks a relay to pass on connections to this node, and returns its
// answer. Whatever that is, until it closes the node renews the reservation, and tries
// again whenever it has none. While one holds, [Node.Addr] includes addresses through
// the relay. Reserve at several, so that another serves when one fails.
//
// A hole needs a socket that accepts: unless [Config.NoHolePunching] is set, a node
// that has none for UDP beyond loopback opens one, and does not announce it.
func (n *Node) Reserve(ctx context.Context, at Addr) error {
	if err := n.listenForHoles(at); err != nil {
		return err
	}
	return n.nat.relays.Reserve(ctx, at.target())
}

// ReserveNearest is [Node.Reserve] at the count relays, of up to 64, that have the shortest round trips and
// grant a reservation. It fails if none does. From then on, whenever fewer hold for some seconds, the node
// adds the next nearest. It goes on asking a relay that it has lost, since addresses given out name that.
// A later call replaces the list.
func (n *Node) ReserveNearest(ctx context.Context, count int, relays ...Addr) error {
	var list []peer.AddrInfo
	for _, at := range relays {
		if i := slices.IndexFunc(list, func(other peer.AddrInfo) bool { return other.ID == at.id }); i >= 0 {
			list[i] = AddrOf(at.id, slices.Concat(list[i].Addrs, at.addrs)...).target()
		} else {
			list = append(list, at.target())
		}
	}
	if err := n.listenForHoles(relays...); err != nil {
		return err
	}
	return n.nat.relays.ReserveNearest(ctx, count, list)
}

// AskRelays returns a [Config.FindPeer] that looks for a peer at the given relays, which may be libp2p's. A
// peer that has a reservation at one of them is then reached by its id alone, and directly if a hole can be punched.
func AskRelays(relays ...Addr) func(context.Context, peer.ID) ([]ma.Multiaddr, error) {
	relays = slices.Clone(relays)
	return func(_ context.Context, id peer.ID) ([]ma.Multiaddr, error) {
		if i := slices.IndexFunc(relays, func(at Addr) bool { return at.id == id }); i >= 0 {
			return relays[i].Multiaddrs(), nil
		}
		var circuits []ma.Multiaddr
		for _, at := range relays {
			if at.id == "" || len(at.addrs) == 0 {
				return nil, fmt.Errorf("the relay %q has no address", at)
			}
			for _, addr := range at.addrs {
				circuits = append(circuits, netaddr.Circuit(addr, at.id))
			}
		}
		return circuits, nil
	}
}

// ConnectDirect makes sure of a connection to a peer that goes through no relay, or
// says why there can be none. The node tries this by itself, and between Missive nodes
// what is under way then moves; call it to wait for that, or to try again at once.
func (n *Node) ConnectDirect(ctx context.Context, to Addr) error {
	var err error
	if n.nat.holes != nil {
		err = n.nat.holes.Connect(ctx, to.target())
	} else {
		err = n.Connect(ctx, to)
		if err == nil && n.peers.Direct(to.id) == nil {
			err = errors.New("this node does not punch holes")
		}
	}
	if err != nil {
		return fmt.Errorf("no direct connection to %s: %w", to.id, err)
	}
	return nil
}

func (n *Node) startTraversal(config *Config) error {
	n.nat.network = osnet.Or(config.Network)
	if !config.NoHolePunching {
		n.nat.holes = punch.New(n.env.Context, backend{n})
		n.env.Handlers.Builtin(wire.Punch, n.nat.holes.Serve)
	}
	if _, err := n.env.Listen(ma.StringCast("/p2p-circuit"), n.peers.Accept); err != nil {
		return err
	}
	if config.ServeRelay == nil {
		return nil
	}
	service, err := relay.NewService(backend{n}, config.Key, relay.Limits(*config.ServeRelay))
	if err != nil {
		return err
	}
	n.nat.service = service
	n.env.Handlers.Builtin(wire.RelayHop, service.Serve)
	return nil
}

// puncher returns what retries a hole punch, or nil if the node punches none.
func (n *Node) puncher(config *Config) func(context.Context, peer.AddrInfo) error {
	if config.NoHolePunching {
		return nil
	}
	return func(ctx context.Context, to peer.AddrInfo) error { return n.nat.holes.Retry(ctx, to) }
}

func (t *traversal) wait() {
	t.relays.Wait()
	if t.holes != nil {
		t.holes.Wait()
	}
}

func (b backend) SetRelayedAddrs(addrs []ma.Multiaddr) { b.n.addrs.SetRelayed(addrs) }

func (b backend) KeepOnlyRelays(relays []peer.ID) { b.n.nat.relays.KeepOnly(relays) }

func (b backend) ReservationChanged(at peer.ID, cause error) {
	n := b.n
	e := Event{Kind: Reserved, Peer: at, Err: cause}
	if cause != nil {
		e.Kind = Unreserved
	}
	n.env.Logger.Debug(e.Kind.String(), "relay", at, "error", cause)
	n.publish(e)
	n.announceChange()
}

func (b backend) ListenAddrs() []ma.Multiaddr {
	n := b.n
	n.nat.mu.Lock()
	defer n.nat.mu.Unlock()
	return slices.Concat(n.addrs.Known(), n.nat.unannounced)
}

func (b backend) SharedIP(relay, id peer.ID) (netip.Addr, bool) {
	return b.n.nat.relays.SharedIP(relay, id)
}

func (b backend) Network() route.Network { return b.n.nat.network }

func mayBeRemote(a Addr) bool { return !netaddr.AllLoopback(a.addrs) }

// listenForHoles opens a UDP listener for hole punching, if the node needs one and has none.
func (n *Node) listenForHoles(relays ...Addr) error {
	accepts := func(addr ma.Multiaddr) bool {
		return len(addr) == 3 && addr[2].Code() == ma.P_NOISE && !manet.IsIPLoopback(addr)
	}
	n.nat.mu.Lock()
	defer n.nat.mu.Unlock()
	if n.nat.holes == nil || len(n.nat.unannounced) > 0 || slices.ContainsFunc(n.addrs.Known(), accepts) {
		return nil
	}
	at := ma.StringCast("/ip4/0.0.0.0/udp/0")
	if !slices.ContainsFunc(relays, mayBeRemote) {
		at = ma.StringCast("/ip4/127.0.0.1/udp/0")
	}
	bound, err := n.env.Listen(at, n.peers.Accept)
	if err != nil {
		return fmt.Errorf("listen for hole punching: %w", err)
	}
	n.nat.unannounced = []ma.Multiaddr{netaddr.Spell(bound)}
	keepWildcard(n.nat.network, at, n.nat.unannounced)
	return nil
}
