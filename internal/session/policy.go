package session

import (
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/route"
)

// A Policy has a say in all of a node's connections. It is given to a node that is running
// already. Its functions may be called under a connection's lock.
type Policy struct {
	// Gater may be nil.
	Gater Gater
	// Admit is asked as a session is about to open, and is given its chain. Undo is called if it does
	// not open after all, and as a single stream's connection ends. An error that matches route.ErrLimit may not be met again.
	Admit func(Session, []route.Step) (undo func(), err error)
	// Keeps reports whether a session that we dialled stays open while unused.
	Keeps func(Session) bool
}

// A Gater is asked at each step of a connection, also if that is to be a further path of a session.
type Gater interface {
	CheckPeer(peer.ID) error
	CheckAddr(peer.ID, ma.Multiaddr) error
	CheckAccepted(local, remote ma.Multiaddr) error
	CheckSecured(Identity) error
}

// gater returns the policy's, or nil.
func (a *Admission) gater() Gater {
	if p := a.Policy.Load(); p != nil {
		return p.Gater
	}
	return nil
}

// CheckAccepted says why a connection that a listener has accepted may not go on.
func (a *Admission) CheckAccepted(local, remote ma.Multiaddr) error {
	if g := a.gater(); g != nil {
		return g.CheckAccepted(local, remote)
	}
	return nil
}

// CheckPath says why a secured connection may not be used.
func (e *Env) CheckPath(id Identity) error {
	if g := e.gater(); g != nil {
		return e.countRefusal(g.CheckSecured(id))
	}
	return nil
}

func (e *Env) countRefusal(err error) error {
	if err != nil {
		e.Router.Drop(drop.Gated)
	}
	return err
}

// Dialable returns those of a peer's addresses that may be dialled, or why there is none.
func (e *Env) Dialable(id peer.ID, addrs []ma.Multiaddr) ([]ma.Multiaddr, error) {
	g := e.gater()
	if g == nil {
		return addrs, nil
	}
	if err := e.countRefusal(g.CheckPeer(id)); err != nil {
		return nil, forbidden(err)
	}
	var refusals []error
	addrs = slices.DeleteFunc(slices.Clone(addrs), func(addr ma.Multiaddr) bool {
		err := e.countRefusal(g.CheckAddr(id, addr))
		if err != nil {
			refusals = append(refusals, fmt.Errorf("%v: %w", addr, err))
		}
		return err != nil
	})
	if len(addrs) == 0 && len(refusals) > 0 {
		return nil, forbidden(errors.Join(refusals...))
	}
	return addrs, nil
}

// checkReached is CheckPath for a chain that we have dialled at one of addrs. A name is also judged by
// where it has led.
func (e *Env) checkReached(chain *route.Chain, addrs []ma.Multiaddr) error {
	g := e.gater()
	if g == nil {
		return nil
	}
	id := IdentityOf(chain)
	ip, _ := netaddr.IP(id.Remote)
	wasGiven := slices.ContainsFunc(addrs, func(addr ma.Multiaddr) bool {
		given, _ := netaddr.IP(addr)
		return given == ip
	})
	if !wasGiven && !netaddr.IsRelayed(id.Remote) { // the connection to a relay has been judged itself
		if err := e.countRefusal(g.CheckAddr(id.Peer, netaddr.Spell(id.Remote))); err != nil {
			return forbidden(err)
		}
	}
	return forbidden(e.CheckPath(id))
}

// ServesUnproven reports whether a handler may run on a connection that is not proven, and so has not
// been admitted.
func (a *Admission) ServesUnproven() bool { return a.gater() == nil }

// Admit asks the policy whether a session, or the connection of a single stream, may open.
func (e *Env) Admit(s Kind) (undo func(), err error) {
	p := e.Policy.Load()
	if p == nil {
		return func() {}, nil
	}
	undo, err = p.Admit(s, s.Steps())
	if errors.Is(err, route.ErrLimit) {
		e.Router.Drop(drop.ConnLimit)
		return nil, err
	}
	return undo, forbidden(e.countRefusal(err))
}

// IsExpected reports whether a session is wanted even while unused: because it is the only way to our
// handlers, or because the program has asked for that.
func (c *Core) IsExpected() bool {
	e := c.Env
	return len(e.Host.Addrs()) == 0 && e.Handlers.Count() > 0 || e.Host.Stays(c.identity.Peer)
}

// KeepsIdle reports whether a connection that we dialled stays open while unused.
func (c *Core) KeepsIdle() bool {
	p := c.Env.Policy.Load()
	return c.IsExpected() || p != nil && p.Keeps(c.self)
}
