package session

import (
	"cmp"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/layer/conn/multistream"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// contested is the properties whose layers compete by cost.
var contested = Default | message.Acknowledged | route.Proposed

// maxRemembered is for how many peers a node remembers the security protocol.
const maxRemembered = 16384

// A Stack is what a node knows of its layers, from their specs.
type Stack struct {
	specs []route.Spec
	// UpToSecurity, UpToMultiselect and UpToMuxer name the user's connection layers, for the
	// route.Need.With of each of the three steps in which a connection's chain is built.
	UpToSecurity, UpToMultiselect, UpToMuxer []string
	// JumboUDP says that the node's UDP transport is a route.JumboTransport.
	JumboUDP       bool
	usersConnLayer bool
	// proposed names the layers that multistream can propose, the cheapest first.
	proposed []string
	accepted *lru.Cache[peer.ID, int] // which of those a peer took, if not the first
}

// NewStack describes the built-in layers and the user's.
func NewStack(builtIn, users []route.Layer) Stack {
	var s Stack
	s.accepted, _ = lru.New[peer.ID, int](maxRemembered) // fails only for a size below 1
	for i, l := range slices.Concat(users, builtIn) {
		spec := l.Spec()
		s.specs = append(s.specs, spec)
		s.usersConnLayer = s.usersConnLayer || i < len(users) && spec.Depth > route.DepthMuxer
		switch {
		case i >= len(users) || spec.Provides&contested != 0:
		case spec.Depth > route.DepthSecurity:
			s.UpToSecurity = append(s.UpToSecurity, spec.Name)
		case spec.Depth > route.DepthMultiselect:
			s.UpToMultiselect = append(s.UpToMultiselect, spec.Name)
		case spec.Depth > route.DepthMuxer:
			s.UpToMuxer = append(s.UpToMuxer, spec.Name)
		}
	}
	slices.SortStableFunc(s.specs, func(a, b route.Spec) int { return cmp.Compare(a.Cost, b.Cost) })
	s.proposed = s.names(multistream.CanPropose)
	return s
}

func (s *Stack) names(match func(route.Spec) bool) []string {
	var names []string
	for _, spec := range s.specs {
		if match(spec) {
			names = append(names, spec.Name)
		}
	}
	return names
}

func isMuxer(spec route.Spec) bool { return spec.Provides.Has(multiplex.Multiplexed) }

func isPath(spec route.Spec) bool {
	return spec.Provides.Has(message.CongestionControl) && spec.Depth > route.DepthMuxer
}

// Muxer names the layers that speak a muxer's protocol.
func (s *Stack) Muxer(protocol string) []string {
	return s.names(func(spec route.Spec) bool { return isMuxer(spec) && spec.Protocol == protocol })
}

// Paths names the layers that make a connection out of datagrams.
func (s *Stack) Paths() []string { return s.names(isPath) }

// OwnsConnection reports whether the named layer takes the whole connection for its own. It has no
// handshake that would keep it off a channel.
func (s *Stack) OwnsConnection(name string) bool {
	return slices.ContainsFunc(s.specs, func(spec route.Spec) bool { return spec.Name == name && (isPath(spec) || isMuxer(spec)) })
}

// HasUsersConnLayer reports whether any layer of the user's serves whole connections.
func (s *Stack) HasUsersConnLayer() bool { return s.usersConnLayer }

// AllowsEarlyData reports whether the security handshake may carry a connection request. That
// would bypass the layers between the two.
func (s *Stack) AllowsEarlyData() bool { return len(s.UpToMultiselect) == 0 }

// AllowsRequestData reports whether a connection request may carry messages. Those would bypass
// the layers between multiselect and the muxer.
func (s *Stack) AllowsRequestData() bool { return len(s.UpToMuxer) == 0 }
