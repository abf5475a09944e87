package session

// Securing a node's connections, up to the point where it is known what kind of session they need.

import (
	"context"
	"errors"
	"fmt"
	"slices"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/layer/conn/multistream"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// Secured is what every connection of a node starts from. What goes on top depends on what the
// handshake reveals about the peer.
var Secured = route.Need{Props: message.Encrypted | message.MergeSplit}

// Listen accepts the node's connections at addr, and passes them to ready once they are secured.
func (e *Env) Listen(addr ma.Multiaddr, ready route.Ready) (ma.Multiaddr, error) {
	need := Secured
	need.With = e.Stack.UpToSecurity
	return e.Router.Listen(addr, need, func(chain *route.Chain) error {
		if err := checkAuthenticated(chain); err != nil {
			e.Logger.Debug("refused a connection", "remote", chain.Conn().Remote(), "error", err)
			return err
		}
		if !knowsPeerKind(chain) {
			return selectMuxer(chain, ready)
		}
		return ready(chain)
	})
}

// Dial is DialVetted at those of addrs that are dialable.
func (e *Env) Dial(ctx context.Context, addrs []ma.Multiaddr, need route.Need, ready route.Ready) error {
	addrs, err := e.Dialable(need.Peer, addrs)
	if err != nil {
		return err
	}
	return e.DialVetted(ctx, addrs, need, ready)
}

// DialVetted is route.Router.Dial for a connection of the node's, whose need includes Secured. The
// gater has passed the peer and addrs already.
//
// Over a byte stream it proposes the security protocol that the peer took last time, at first the
// cheapest. The proposal leaves with the handshake, so each refusal takes another connection.
func (e *Env) DialVetted(ctx context.Context, addrs []ma.Multiaddr, need route.Need, ready route.Ready) error {
	s := &e.Stack
	need.With = s.UpToSecurity
	first, choices := e.firstProposal(addrs, need), max(len(s.proposed), 1)
	var errs []error
	for i := range choices {
		choice := (first + i) % choices
		err := e.dialOnce(ctx, addrs, s.proposing(choice, need), ready)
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
	if len(s.UpToSecurity) > 0 {
		errs = append(errs, fmt.Errorf("the peer must have the connection layers %q", s.UpToSecurity))
	}
	if len(errs) == 1 {
		return errs[0]
	}
	return errors.Join(errs...)
}

// dialOnce returns when ready has, or will never be called.
func (e *Env) dialOnce(ctx context.Context, addrs []ma.Multiaddr, need route.Need, ready route.Ready) error {
	var outcome chan error // of ready, and of the connection's end
	conn, err := e.Router.Dial(ctx, addrs, need, func(chain *route.Chain) error {
		if err := checkAuthenticated(chain); err != nil {
			return err
		}
		if err := e.checkReached(chain, addrs); err != nil {
			return err
		}
		if knowsPeerKind(chain) {
			return ready(chain)
		}
		outcome = make(chan error, 2)
		chain.Conn().OnClose(func(cause error) { outcome <- cause })
		return selectMuxer(chain, func(chain *route.Chain) error {
			err := ready(chain)
			outcome <- err
			return err
		})
	})
	if err != nil || outcome == nil {
		return err
	}
	return AwaitOutcome(ctx, conn, outcome)
}

// AwaitOutcome waits for a handshake that follows the race of a dial. If ctx ends first, it closes conn.
func AwaitOutcome(ctx context.Context, conn *route.Conn, outcome <-chan error) error {
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return errors.Join(context.Cause(ctx), conn.Close())
	}
}

// knowsPeerKind reports whether a secured chain's route.Security can be trusted to say if the peer
// is a Missive node. Libp2p's streams need a byte stream, so on anything else it is one.
func knowsPeerKind(chain *route.Chain) bool {
	_, reported := route.SecurityKey.Get(chain.Context())
	_, ownStreams := route.MuxerKey.Get(chain.Context())
	return reported || ownStreams || !chain.Context().Provided().Has(message.MergeSplit)
}

// selectMuxer asks the peer what kind it is, and then calls ready.
func selectMuxer(chain *route.Chain, ready route.Ready) error {
	return chain.Extend(route.Need{Props: Secured.Props, Via: []string{multistream.MuxerLayer{}.Spec().Name}}, ready)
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
		if !netaddr.IsNative(addr) {
			return false
		}
		_, err := e.Router.Plan(addr, e.Stack.proposing(choice, need))
		return err != nil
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
