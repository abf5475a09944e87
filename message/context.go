package message

import (
	"math"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
)

// Unlimited is the MTU of a route that takes messages of any size.
const Unlimited = math.MaxInt32

// A Conn is a connection, as far as a message knows it.
type Conn interface {
	// Context returns the context that the connection's messages inherit.
	Context() *Context
	Close() error
}

// A Context says how a message travels. What it does not hold itself it
// inherits: a message's context from its connection's, and that from its
// transport's. The zero value is empty and inherits nothing.
//
// The MTU and the values of a [Key] may change while others read. Set the rest
// before sharing a context.
type Context struct {
	parent              *Context
	ties                *ties // nil in most
	source, destination ma.Multiaddr
	provided, required  Props
	providedSet         bool
	mtu                 atomic.Int32
	values              atomic.Pointer[value]
}

// ties is what only the contexts near a connection's own hold. It is replaced, and never changed.
type ties struct {
	conn Conn
	peer peer.ID
}

func (c *Context) copyTies() *ties {
	own := new(ties)
	if c.ties != nil {
		*own = *c.ties
	}
	return own
}

// Inherit makes c look in parent for whatever it does not hold itself.
func (c *Context) Inherit(parent *Context) { c.parent = parent }

// Parent returns the context that c inherits from, or nil.
func (c *Context) Parent() *Context { return c.parent }

// Conn returns the connection that the message is part of, or nil.
func (c *Context) Conn() Conn {
	for ; c != nil; c = c.parent {
		if c.ties != nil && c.ties.conn != nil {
			return c.ties.conn
		}
	}
	return nil
}

// SetConn names the connection.
func (c *Context) SetConn(conn Conn) {
	own := c.copyTies()
	own.conn = conn
	c.ties = own
}

// Source returns the address that the message comes from, or nil. In a
// connection's own context it is the local address.
func (c *Context) Source() ma.Multiaddr {
	for ; c != nil; c = c.parent {
		if c.source != nil {
			return c.source
		}
	}
	return nil
}

// SetSource names the source address.
func (c *Context) SetSource(addr ma.Multiaddr) { c.source = addr }

// Destination returns the address that the message goes to, or nil. In a
// connection's own context it is the remote address.
func (c *Context) Destination() ma.Multiaddr {
	for ; c != nil; c = c.parent {
		if c.destination != nil {
			return c.destination
		}
	}
	return nil
}

// SetDestination names the destination address.
func (c *Context) SetDestination(addr ma.Multiaddr) { c.destination = addr }

// Peer returns the authenticated peer at the other end, or "".
func (c *Context) Peer() peer.ID {
	for ; c != nil; c = c.parent {
		if c.ties != nil && c.ties.peer != "" {
			return c.ties.peer
		}
	}
	return ""
}

// SetPeer names the authenticated peer.
func (c *Context) SetPeer(id peer.ID) {
	own := c.copyTies()
	own.peer = id
	c.ties = own
}

// MTU returns the size of the largest message, which is [Unlimited] if nothing sets one.
func (c *Context) MTU() int {
	for ; c != nil; c = c.parent {
		if mtu := c.mtu.Load(); mtu != 0 {
			return int(mtu)
		}
	}
	return Unlimited
}

// SetMTU sets the size of the largest message.
func (c *Context) SetMTU(mtu int) { c.mtu.Store(int32(min(mtu, Unlimited))) }

// Provided returns the properties that the route gives.
func (c *Context) Provided() Props {
	for ; c != nil; c = c.parent {
		if c.providedSet {
			return c.provided
		}
	}
	return 0
}

// SetProvided replaces the inherited properties, so it can also clear them.
func (c *Context) SetProvided(p Props) { c.provided, c.providedSet = p, true }

// Required returns the properties that this context, or any it inherits from, asks for.
func (c *Context) Required() Props {
	var p Props
	for ; c != nil; c = c.parent {
		p |= c.required
	}
	return p
}

// SetRequired sets what this context asks for.
func (c *Context) SetRequired(p Props) { c.required = p }

// copyFrom makes c hold and inherit what other does.
func (c *Context) copyFrom(other *Context) {
	c.parent, c.ties = other.parent, other.ties
	c.source, c.destination = other.source, other.destination
	c.provided, c.providedSet, c.required = other.provided, other.providedSet, other.required
	// Atomic stores are slow, and these seldom differ.
	if mtu := other.mtu.Load(); mtu != c.mtu.Load() {
		c.mtu.Store(mtu)
	}
	if values := other.values.Load(); values != c.values.Load() {
		c.values.Store(values)
	}
}
