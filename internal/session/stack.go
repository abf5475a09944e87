package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/layer/conn/multistream"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// Secured is what every connection of a node starts from. What goes on top depends on what the
// handshake reveals about the peer.
var Secured = route.Need{Props: message.Encrypted | message.MergeSplit}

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

// AllowsEarlyData reports whether the security handshake may carry a connection request. That
// would bypass the layers between the two.
func (s *Stack) AllowsEarlyData() bool { return len(s.UpToMultiselect) == 0 }

// AllowsRequestData reports whether a connection request may carry messages. Those would bypass
// the layers between multiselect and the muxer.
func (s *Stack) AllowsRequestData() bool { return len(s.UpToMuxer) == 0 }

// Listen accepts the node's connections at addr, and passes them to ready once they are secured.
func (e *Env) Listen(addr ma.Multiaddr, ready route.Ready) (ma.Multiaddr, error) {
	need := Secured
	need.With = e.Stack.UpToSecurity
	return e.Router.Listen(addr, need, func(chain *route.Chain) error {
		if err := checkAuthenticated(chain); err != nil {
			e.Logger.Debug("refused a connection", "remote", chain.Conn().Remote(), "error", err)
			return err
		}
		return ready(chain)
	})
}

// Dial is route.Router.Dial for a connection of the node's, whose need includes Secured.
//
// Over a byte stream it proposes the security protocol that the peer took last time, at first the
// cheapest. The proposal leaves with the handshake, so each refusal takes another connection.
func (e *Env) Dial(ctx context.Context, addrs []ma.Multiaddr, need route.Need, ready route.Ready) error {
	s := &e.Stack
	need.With = s.UpToSecurity
	secured := func(chain *route.Chain) error {
		if err := checkAuthenticated(chain); err != nil {
			return err
		}
		return ready(chain)
	}
	first, choices := e.firstProposal(addrs, need), max(len(s.proposed), 1)
	var errs []error
	for i := range choices {
		choice := (first + i) % choices
		_, err := e.Router.Dial(ctx, addrs, s.proposing(choice, need), secured)
		if err == nil {
			if i > 0 {
				s.accepted.Add(need.Peer, choice)
			}
			return nil
		}
		errs = append(errs, err)
		if !errors.Is(err, multistream.ErrRefused) {
			break
		}
	}
	return errors.Join(errs...)
}

// proposing returns need without the security layers that are cheaper than s.proposed[choice].
func (s *Stack) proposing(choice int, need route.Need) route.Need {
	need.Avoid = slices.Concat(need.Avoid, s.proposed[:choice])
	return need
}

// firstProposal returns what the peer took last time, unless insisting on that would leave a UDP
// address with no security layer.
func (e *Env) firstProposal(addrs []ma.Multiaddr, need route.Need) int {
	if len(e.Stack.proposed) == 0 {
		return 0
	}
	choice, known := e.Stack.accepted.Get(need.Peer)
	ruledOut := func(addr ma.Multiaddr) bool {
		_, err := e.Router.Plan(addr, e.Stack.proposing(choice, need))
		return err != nil && netaddr.IsNative(addr)
	}
	if !known || slices.ContainsFunc(addrs, ruledOut) {
		return 0
	}
	return choice
}

// checkAuthenticated refuses a chain that is encrypted, but not to anyone in particular. The
// router allows that, for a program may use it apart from the node.
func checkAuthenticated(chain *route.Chain) error {
	if id := chain.Conn().Context().Peer(); id != "" && id == chain.Context().Peer() {
		return nil
	}
	steps := chain.Steps()
	i := slices.IndexFunc(steps, func(step route.Step) bool { return step.Adds.Has(message.Encrypted) })
	if i <= 0 {
		return fmt.Errorf("transport %q provides encryption but proved no peer: it must set the peer in the connection's context", steps[0].Name)
	}
	return fmt.Errorf("layer %q provides encryption but proved no peer: it must call Hop.Authenticated before Hop.Ready", steps[i].Name)
}
