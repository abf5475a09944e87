package chaos

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

const port = 4001

// A layout is what lies between the two sides of a simulated network.
type layout struct {
	relay bool                    // at which both reserve
	nats  [2]*missivetest.NATKind // nil for none
	// hidesChanges leaves the nodes to find out for themselves what has become of their interfaces.
	hidesChanges bool
}

func (l layout) String() (text string) {
	if l.relay {
		text += ", a relay"
	}
	for side, kind := range l.nats {
		if kind != nil {
			text += fmt.Sprintf(", %c behind a NAT of kind %d", 'A'+side, *kind)
		}
	}
	if l.hidesChanges {
		text += ", changes hidden"
	}
	return text
}

// simulated is a network of missivetest's.
type simulated struct {
	t       *testing.T
	plan    plan
	network *missivetest.Network

	relay       *missive.Node // nil if the layout has none
	relayHost   *missivetest.Host
	relayAddr   missive.Addr
	relayConfig missive.Config
	oldRelays   sync.WaitGroup

	mu    sync.Mutex // for the nodes' look-ups; only the storm changes sides
	sides [2][]*uplink
}

// An uplink is one of a side's interfaces.
type uplink struct {
	*missivetest.Host
	nat *missivetest.NAT // or nil
}

func newSimulated(t *testing.T, p plan) network {
	s := &simulated{t: t, plan: p, network: missivetest.NewNetwork(p.link)}
	for side := range s.sides {
		first := &uplink{nat: s.newNAT(side)}
		if first.nat != nil {
			first.Host = first.nat.Host()
		} else {
			first.Host = s.network.Host()
		}
		first.HideChanges(p.layout.hidesChanges)
		s.sides[side] = []*uplink{first}
	}
	if p.layout.relay {
		s.relayHost = s.network.Host()
		s.relayConfig = missive.Config{Listen: []string{fmt.Sprint("0.0.0.0:", port)}, ServeRelay: &missive.RelayLimits{}}
		s.relayConfig.Limits = missive.Limits{PeerTimeout: p.limits.PeerTimeout, HandshakeTimeout: p.limits.HandshakeTimeout}
		s.relay = s.relayHost.Node(t, s.relayConfig)
		s.relayAddr, s.relayConfig.Key = s.relay.Addr(), s.relay.Key()
	}
	return s
}

// newNAT returns nil for a side that is on the open network.
func (s *simulated) newNAT(side int) *missivetest.NAT {
	if kind := s.plan.layout.nats[side]; kind != nil {
		return s.network.NAT(*kind)
	}
	return nil
}

func (s *simulated) listenAddrs(ip string) []string {
	var addrs []string
	for _, format := range s.plan.transport.listen {
		addrs = append(addrs, fmt.Sprintf("/ip4/%s"+format, ip, port))
	}
	return addrs
}

// addrs returns where a side is now. Those behind a NAT lead nowhere.
func (s *simulated) addrs(side int) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var addrs []string
	for _, u := range s.sides[side] {
		addrs = append(addrs, s.listenAddrs(u.IP().String())...)
	}
	if s.relayHost != nil {
		for _, format := range []string{"/udp/%d/noise", "/tcp/%d"} {
			addrs = append(addrs, fmt.Sprintf("/ip4/%v"+format+"/p2p/%v/p2p-circuit", s.relayHost.IP(), port, s.relayAddr.ID()))
		}
	}
	return addrs
}

// start relies on virtual time: a handshake takes some, and serve takes none.
func (s *simulated) start(side int, config missive.Config, serve func(*missive.Node, []string)) {
	config.Listen = s.listenAddrs("0.0.0.0")
	if slices.Contains(s.plan.upsets, move) { // if both sides move at once, neither knows where the other is
		config.FindPeer = func(_ context.Context, id peer.ID) (found []ma.Multiaddr, _ error) {
			if id != s.relayAddr.ID() {
				for _, addr := range s.addrs(1 - side) {
					found = append(found, ma.StringCast(addr))
				}
			}
			return found, nil
		}
	}
	n := s.sides[side][0].Node(s.t, config)
	serve(n, s.addrs(1-side))
	if s.relayHost != nil {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		_ = n.Reserve(ctx, s.relayAddr) // it keeps trying
	}
}

func (s *simulated) crash(side int) { s.sides[side][0].Kill() }

// between calls do with each interface of a side, and each of the other side's.
func (s *simulated) between(side int, do func(own, other *missivetest.Host)) {
	for _, own := range s.sides[side] {
		for _, other := range s.sides[1-side] {
			do(own.Host, other.Host)
		}
	}
}

// partition leaves the way through the relay.
func (s *simulated) partition(cut bool) {
	if cut {
		s.between(0, s.network.Partition)
	} else {
		s.between(0, s.network.Heal)
	}
}

func (s *simulated) setLoss(share float64) {
	link := s.plan.link
	link.Loss = share
	s.network.SetDefaultLink(link)
	s.between(0, func(a, b *missivetest.Host) { s.network.SetLink(a, b, link) }) // which an upset may have set
}

func (*simulated) stopped(int) {}

func (s *simulated) close() {
	if s.relay != nil {
		_ = s.relay.Close() // it promises nothing
	}
	s.oldRelays.Wait()
}
