package chaos

import (
	"fmt"
	"testing"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

// simulated is a network of missivetest's.
type simulated struct {
	t       *testing.T
	plan    plan
	network *missivetest.Network
	hosts   [2]*missivetest.Host
}

func newSimulated(t *testing.T, p plan) network {
	n := missivetest.NewNetwork(p.link)
	return &simulated{t, p, n, [2]*missivetest.Host{n.Host(), n.Host()}}
}

func (s *simulated) addrs(side int) []string {
	var addrs []string
	for _, format := range s.plan.transport.listen {
		addrs = append(addrs, fmt.Sprintf("/ip4/%v"+format, s.hosts[side].IP(), 4001))
	}
	return addrs
}

// start relies on virtual time: a handshake takes some, and serve takes none.
func (s *simulated) start(side int, config missive.Config, serve func(*missive.Node, []string)) {
	config.Listen = s.addrs(side)
	serve(s.hosts[side].Node(s.t, config), s.addrs(1-side))
}

func (s *simulated) crash(side int) { s.hosts[side].Kill() }

func (s *simulated) partition(cut bool) {
	if cut {
		s.network.Partition(s.hosts[0], s.hosts[1])
	} else {
		s.network.Heal(s.hosts[0], s.hosts[1])
	}
}

func (s *simulated) setLoss(share float64) {
	link := s.plan.link
	link.Loss = share
	s.network.SetDefaultLink(link)
}

func (*simulated) stopped(int) {}

func (*simulated) close() {}
