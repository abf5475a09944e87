// Package route is the data path of a node, and the interface for extending it.
//
// A [Transport] moves messages between addresses. A [Layer] needs some properties below it
// and provides others above it, as its [Spec] says. Given a [Need], the [Router] plans the
// cheapest [Chain] of layers over a transport, and opens a [Stage] of each. A stage passes
// messages on through its [Hop]: down towards the peer, or up towards the application.
//
// A connection has one chain, and if that ends in a muxer, a branch for each channel. All their
// stages run under the connection's lock, one call at a time. So a stage needs no lock,
// goroutine or clock of its own, and must not block. Blocking code can run behind [Hop.Pipe].
//
// Not everything passes every layer. A transport's own streams pass only their channels' layers.
// Traffic with a libp2p peer passes none above the security layer, and the offer that opens a
// single stream none above multiselect.
package route

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/message"
)

// A Spec describes a transport or a layer to the planner.
type Spec struct {
	// Name identifies it in routes and, for a layer, to the peer. The built-in names
	// are single lower-case words. Two layers may share one only if just one of them
	// needs MergeSplit.
	Name string
	// Provides is what it adds to the properties below it.
	Provides message.Props
	// Cost ranks it against others that would do. A chain costs the sum of its
	// layers, each at least 1; addresses are tried in order of their transport's cost.
	Cost int
	// MTU is the largest message that it takes. Zero means no limit for a
	// transport, and for a layer what fits below it, less Overhead.
	MTU int

	// Datagram marks a transport that has no connections.
	Datagram bool
	// Names marks a transport that wants DNS names, which are otherwise resolved for it.
	Names bool

	// Needs is what a layer must have below it. MergeSplit is a permission here: with it the
	// layer lies on byte streams too, and without it only where boundaries are kept.
	Needs message.Props
	// Removes is what stops being true above a layer.
	Removes message.Props
	// Depth orders layers: the deeper, the nearer the wire, and equal ones by name. Zero, the top,
	// sees each whole message of a protocol. The built-in layers lie from [DepthPack] to
	// [DepthMultistream]. In a node, a layer deeper than [DepthMuxer] serves a whole connection;
	// missive.Config.Layers says which.
	Depth int
	// Overhead is the most that a layer adds to a message. It comes off the MTU of those above.
	Overhead int
	// Handshake marks a layer above which nothing opens until its stage calls [Hop.Ready].
	Handshake bool
	// Protocol is the id by which peers agree on the layer, such as "/noise". Multistream proposes
	// and accepts a security layer by it, if the layer needs [Proposed].
	Protocol string
	// Refusal is the bytes that tell a dialer that the listener is full. If the layer lies
	// directly on a transport with connections, the router sends them before it closes a
	// connection that it has no room for. No stage is opened for that.
	Refusal string
}

// A Need says what a chain must provide.
type Need struct {
	Props message.Props
	// Peer, if set, is who must be authenticated at the other end.
	Peer peer.ID
	// Via names layers that the chain must have, and Avoid those that it must not.
	Via, Avoid []string
	// With names layers that the chain has if what lies below their depth gives what they need.
	// Nothing is added for their sake, and no later [Chain.Extend] on the connection or its
	// branches uses them again. They are left off a transport with streams of its own, for the
	// streams would bypass them.
	With []string
	// Options holds typed keys for the layers to read.
	Options *message.Context
}

// A Transport moves messages between addresses. It must be safe for concurrent use.
type Transport interface {
	Spec() Spec
	// Handles reports whether addr is of this transport's kind.
	Handles(addr ma.Multiaddr) bool
	// Listen passes what arrives at addr to r until Close, and returns the bound address.
	Listen(addr ma.Multiaddr, r Receiver) (ma.Multiaddr, error)
	// Dial returns the context that messages to addr must inherit; what comes back
	// goes to r. A transport with connections opens one and reports it to r before
	// returning. A datagram transport only chooses the socket, as the context's
	// source; a socket that exists keeps the receiver it has.
	Dial(ctx context.Context, addr ma.Multiaddr, r Receiver) (*message.Context, error)
	// Send sends messages, in order, to where their contexts point. It may block.
	Send(batch ...*message.Message) error
	// Close releases every socket, and returns when no receiver will be called again.
	Close() error
}

// An Attacher is a Transport that proves its node's identity, or has limits of its own that should be the node's.
type Attacher interface {
	// Attach is called once, before the transport listens or dials. Its error is that of missive.New.
	Attach(Node) error
}

// A Node is what an [Attacher] learns of its node.
type Node struct {
	Key crypto.PrivKey
	// Network is where sockets come from; nil is the operating system.
	Network Network
	// Limits are those in force: none is zero.
	Limits Limits
	// Streams is how many a peer may need to have open on a connection.
	Streams int
	// PeerTimeout bounds a peer's silence.
	PeerTimeout time.Duration
}

// A Renewer is a Transport whose addresses run out, as those do that name a certificate. A node passes
// the addresses of its listeners through it, and those that it announces in their place.
type Renewer interface {
	// Renew returns an address of the transport's kind as peers should be given it now, and when that will change.
	Renew(addr ma.Multiaddr) (current ma.Multiaddr, until time.Time)
}

// A Receiver takes what a transport emits. For one connection, calls come one at a time.
type Receiver interface {
	// Receive borrows the messages. Blocking in it holds back the sender.
	Receive(batch ...*message.Message)
	Notify(Event)
}

// A Dispatcher is a Receiver, such as the router's, that can keep one peer from holding up the
// others whose datagrams come through the same reader.
type Dispatcher interface {
	// Dispatch is Receive, but does not wait for anything slow. It may copy the datagrams, with their
	// addresses and typed keys, and pass them up after it has returned. If too many wait, it drops them.
	Dispatch(batch ...*message.Message)
}

// An Event is what a transport reports besides messages.
type Event struct {
	Kind EventKind
	// Context is that of the connection. For Unreachable it holds only the destination.
	Context *message.Context
	// Err is why a connection closed, which is io.EOF if the peer closed it,
	// or why an address is unreachable.
	Err error
}

// EventKind tells events apart.
type EventKind int

// The kinds of event.
const (
	Opened      EventKind = iota + 1 // before the connection's first message
	Closed                           // after its last
	Unreachable                      // the network refused a datagram
)

// A Layer makes a stage for each chain that it is part of.
type Layer interface {
	Spec() Spec
	// Open may send down h at once.
	Open(h *Hop) (Stage, error)
}

// A Stage is one chain's instance of a layer. It takes messages from both sides and
// hands what it makes of them to its [Hop]. It may also be a [Puller], a [Gate], a
// [Ticker] or a [Closer].
type Stage interface {
	// Down takes a message bound for the peer. A stage that replaces the message
	// with another must carry over its Receipt, its Expires and its context's Values, and
	// below the path its Destination. SetData keeps them all.
	Down(m *message.Message) error
	Endpoint
}

// An Endpoint is the top of a chain. It may also be a [Puller], a [Ticker], a
// [Closer] or a [Confirmer].
type Endpoint interface {
	// Up takes a message from the peer. Any error but [ErrBusy] ends the connection.
	Up(m *message.Message) error
}

// A Puller holds messages back, to batch them or to wait for room. Pull is called
// when the connection is about to write, and must in turn call [Hop.Pull].
type Puller interface{ Pull() }

// A Gate limits how much is sent through it. Room reports whether it would take
// another message with the given needs. It is advice: Down is never refused for it.
type Gate interface {
	Room(need message.Props) bool
}

// A Ticker is called when the time given to [Hop.SetDeadline] has come.
type Ticker interface{ Tick() }

// A Closer is told when its chain ends, from the top down. It may send final frames.
type Closer interface{ Close(cause error) }

// A Confirmer is told when a connection that opened through [Hop.ReadyEarly] is proven.
type Confirmer interface{ Confirm() }

// A Sorter is a layer that tells the connections on a datagram transport apart by something
// other than their address. A router has at most one, and a node's is Noise. Where another layer
// lies below it, connections are found by their addresses instead; see [Hop.Claim].
//
// It may also have a method Find(*message.Message) *Conn, which only looks a datagram's connection
// up, or returns nil. Sort is then called for several sources at once. Without it, the router
// takes a [Dispatcher]'s datagrams as it does any others.
type Sorter interface {
	// Sort returns the connection that m belongs to, or nil if it has dealt with m.
	// No connection's lock is held.
	Sort(p *Port, m *message.Message) *Conn
}
