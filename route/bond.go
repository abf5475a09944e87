package route

// Bonds, for state that outlives a connection. A bond is a Conn with no transport.

import "github.com/missive/missive/message"

// Bond makes a connection that has no transport and inherits c's context, and returns the hop of
// its endpoint, e. The two connections share their lock, their memory and their place under [Limits.Conns], which the bond keeps
// while it has any connection. It ends only when its chain is closed.
//
// Nothing can be sent on the bond's own chain. The base of each of its branches passes messages
// to other connections, and has a method MTU() int that says how large they may be now.
func (c *Chain) Bond(e Endpoint) *Hop {
	first := c.conn
	bond := &Conn{router: first.router, link: first.link, outbound: first.outbound, memory: first.memory, founder: first}
	bond.ctx.Inherit(c.Context())
	bond.ctx.SetSource(first.ctx.Source())
	bond.ctx.SetDestination(first.ctx.Destination())
	bond.with = first.with
	bond.initChain(&endpointSpec)
	hop := bond.root.bottom
	hop.set(e)
	hop.down = closedEntrance{}
	first.group.Load().add(bond)
	first.heir = bond
	return hop
}

type closedEntrance struct{}

func (closedEntrance) Down(*message.Message) error { return ErrClosed }

// A sizer is the base of a bond's branch.
type sizer interface{ MTU() int }

// Join has c run under a bond's lock from now on. The caller holds c's lock, and afterwards the
// bond's in its place. C stops counting against the limits on connections, so the bond's owner
// must bound how many join it.
func (c *Conn) Join(bond *Conn) {
	from := c.group.Load()
	bond.Lock()
	to := bond.group.Load()
	to.ended = append(to.ended, from.ended...)
	for reason, n := range from.drops {
		to.countDrops(reason, n)
	}
	to.add(c)
	from.members, from.ended = nil, nil
	from.mu.Unlock()
	c.router.uncount(c)
	c.router.setDetached(bond.founder, false)
}

// leaveBond follows the end of a connection, which may have been its bond's last.
func (c *Conn) leaveBond() {
	var bond *Conn
	for member := c.group.Load().members; member != nil; member = member.nextMember {
		if member.founder != nil {
			bond = member
		} else if !member.finished {
			return
		}
	}
	if bond != nil {
		c.router.setDetached(bond.founder, true)
	}
}

// Lost reports whether the connection has ended because its transport failed or was closed by the
// peer, and not because a stage ended it. It needs the lock.
func (c *Conn) Lost() bool { return c.wasLost }

// finishBond follows the teardown of a bond's chain.
func (c *Conn) finishBond() {
	if c.timer != nil {
		c.timer.Stop()
	}
	c.group.Load().remove(c)
	c.founder.heir = nil
	if c.founder.finished {
		c.router.uncount(c.founder)
	}
}
