package missive

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/hostbridge"
	"github.com/missive/missive/internal/service/identify"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/session/native"
)

// A backend is a node as its services and libp2phost see it. Each of them declares an interface
// with the methods that it uses, and documents them there. They are not Node's own methods
// because those are public.
type backend struct{ n *Node }

func init() {
	hostbridge.Of = func(node interface{ ID() peer.ID }) hostbridge.Node { return backend{node.(*Node)} }
}

// The node itself.

func (b backend) ID() peer.ID                     { return b.n.id }
func (b backend) Addrs() []ma.Multiaddr           { return b.n.addrs.Addrs() }
func (b backend) IsClosing() bool                 { return b.n.env.Closing.Load() }
func (b backend) Closing() <-chan struct{}        { return b.n.closing }
func (b backend) HandshakeTimeout() time.Duration { return b.n.env.Router.Limits().HandshakeTimeout }
func (b backend) Drop(reason string)              { b.n.env.Router.Drop(reason) }
func (b backend) Logger() *slog.Logger            { return b.n.env.Logger }

func (b backend) Watch(w *hostbridge.Watcher) bool {
	isFirst := b.n.watcher.CompareAndSwap(nil, w)
	if isFirst {
		b.n.env.Policy.Store(&w.Policy)
	}
	return isFirst
}

func (b backend) AcceptCircuits(via func(peer.ID) bool) { b.n.nat.relays.AcceptFrom(via) }

func (b backend) SetVersions(agent, protocol string) { b.n.identify.SetVersions(agent, protocol) }

func (b backend) DirectAddrs() ([]ma.Multiaddr, <-chan struct{}) { return b.n.addrs.Direct() }

func (b backend) SetExternalAddrs(source string, addrs []ma.Multiaddr) {
	b.n.onAddrsChanged(b.n.addrs.SetExternal(source, addrs))
}

// Its sessions.

func (b backend) Sessions(ids ...peer.ID) []session.Session { return b.n.peers.Sessions(ids...) }
func (b backend) Direct(id peer.ID) session.Session         { return b.n.peers.Direct(id) }

func (b backend) Newest(id peer.ID) session.Session { return b.n.peers.Newest(id) }

func (b backend) IsUsable(s session.Session) bool {
	return slices.Contains(b.Sessions(s.Identity().Peer), s)
}

func (b backend) AwaitDirect(ctx context.Context, id peer.ID) (session.Session, error) {
	return b.n.peers.AwaitDirect(ctx, id)
}

func (b backend) Ping(ctx context.Context, s session.Session) (time.Duration, error) {
	return b.n.pinger.Ping(ctx, s)
}

func (b backend) Identify(ctx context.Context, s session.Session) (identify.Info, error) {
	return b.n.identify.Ask(ctx, s)
}

// Dialling.

func (b backend) Use(ctx context.Context, to peer.AddrInfo, do func(session.Session) error) error {
	return b.n.peers.Use(ctx, to, do)
}

func (b backend) ConnectAt(ctx context.Context, to peer.AddrInfo) (session.Session, error) {
	return b.n.peers.ConnectAt(ctx, to)
}

func (b backend) DialAnother(ctx context.Context, to peer.AddrInfo, wouldDo func(session.Session) bool) error {
	return b.n.peers.DialAnother(ctx, to, wouldDo)
}

func (b backend) DialSingle(ctx context.Context, to peer.AddrInfo, offer session.Offer) (session.Stream, error) {
	return native.DialSingle(ctx, &b.n.env, to.ID, to.Addrs, offer)
}

func (b backend) CanDial(addr ma.Multiaddr) bool {
	_, err := b.n.env.Router.Plan(addr, session.Secured)
	return err == nil
}

func (b backend) MayDial(id peer.ID, addr ma.Multiaddr) bool {
	_, err := b.n.env.Dialable(id, []ma.Multiaddr{addr})
	return err == nil
}

// Its handlers.

func (b backend) Protocols() []string { return b.n.env.Handlers.Disclosed() }

func (b backend) Handle(protocol string, h *session.Handler) {
	b.n.register(protocol, b.n.wrapped(h), nil)
}

func (b backend) HandleBuiltin(protocol string, serve func(context.Context, session.Stream) error) {
	b.n.env.Handlers.Builtin(protocol, serve)
}

func (b backend) SetFallback(match func(protocol string) *session.Handler) {
	b.n.env.Handlers.Match.Store(new(func(protocol string) *session.Handler { return b.n.wrapped(match(protocol)) }))
}

func (b backend) CallHandler(ctx context.Context, h *session.Handler, s session.Stream) error {
	return b.n.env.HandleStream(ctx, h, s)
}
