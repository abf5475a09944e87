// Package hostbridge is what the packages above the root need of a node beyond its public API:
// chiefly its sessions, one by one.
package hostbridge

import (
	"context"
	"log/slog"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/service/identify"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/route"
)

// ProtocolsPerOffer is how many protocols one session.Offer holds, however long their names.
const ProtocolsPerOffer = min(1+session.MaxAlternatives, session.MaxOffer/wire.MaxProtocol)

// A Node is a *missive.Node, as a host sees it.
type Node interface {
	Addresses

	// Watch sets the node's one watcher. It reports false if there is one already.
	Watch(*Watcher) bool

	// Sessions returns the sessions that take new work: of the given peers, or of all if none
	// is given. A peer's preferred session comes after its others.
	Sessions(ids ...peer.ID) []session.Session
	// Direct returns a peer's session that goes through no relay, or nil.
	Direct(peer.ID) session.Session
	// Newest returns a peer's latest session, even if that has ended and only its handlers still run, or nil.
	Newest(peer.ID) session.Session
	// IsUsable reports whether a session takes new work.
	IsUsable(session.Session) bool
	// ConnectAt returns a session to a peer. If there is one that has no path, it waits for that to
	// get one or to end. If it must dial, it tries only the given addresses, about which the
	// caller has asked the gater.
	ConnectAt(context.Context, peer.AddrInfo) (session.Session, error)
	// DialAnother dials the given addresses though the peer is connected, unless it has a session that would do.
	DialAnother(ctx context.Context, to peer.AddrInfo, wouldDo func(session.Session) bool) error
	// AwaitDirect waits until Direct has a session to return.
	AwaitDirect(context.Context, peer.ID) (session.Session, error)
	// AcceptCircuits has the node take connections through the relays that via passes, besides those at
	// which it has reserved itself.
	AcceptCircuits(via func(relay peer.ID) bool)
	// CanDial reports whether the node has a transport and layers for an address.
	CanDial(ma.Multiaddr) bool
	// MayDial reports whether the gater passes a peer and an address, and counts a refusal.
	MayDial(peer.ID, ma.Multiaddr) bool
	// Identify asks the peer of a session about itself. The watcher gets the answer too.
	Identify(context.Context, session.Session) (identify.Info, error)
	// SetVersions sets the agent and the protocol version that identify gives, and pushes them. An
	// empty string stands for the default.
	SetVersions(agent, protocol string)

	// Handle sets a protocol's handler, or removes it if that is nil.
	Handle(protocol string, h *session.Handler)
	// SetFallback sets what finds the handler of a protocol that has none under its own name.
	SetFallback(func(protocol string) *session.Handler)
	// Protocols returns the protocols that identify lists.
	Protocols() []string
	// CallHandler calls a stream's handler, and logs and counts its error or panic.
	CallHandler(context.Context, *session.Handler, session.Stream) error

	// DirectAddrs returns where the node listens, or says that it does, with wildcards expanded. The
	// channel is closed when that next changes.
	DirectAddrs() (addrs []ma.Multiaddr, changed <-chan struct{})
	// SetExternalAddrs replaces what one source, such as a gateway, adds to the node's addresses.
	SetExternalAddrs(source string, addrs []ma.Multiaddr)

	// Drop counts something that was discarded, in the node's statistics.
	Drop(reason string)
	Logger() *slog.Logger
	// Closing returns a channel that is closed once the node begins to close.
	Closing() <-chan struct{}
	// Network is where the node's sockets come from.
	Network() route.Network
}

// A Watcher gets all of a node's events, with none dropped, and takes over identifying
// its peers. Its functions may be called under a connection's lock, and must not block.
type Watcher struct {
	// Policy takes effect a moment after the rest, so a session may open that it has not admitted.
	Policy session.Policy

	Opened, Closed func(session.Session)
	// Moved is called when a session has taken another path into use, or lost its last.
	Moved      func(session.Session)
	Identified func(session.Session, identify.Info)
	// Changed is called when the node's own protocols or addresses are different.
	Changed func()
}

// Of returns the bridge to a *missive.Node. The root package sets it, so that it need export nothing.
var Of func(node interface{ ID() peer.ID }) Node
