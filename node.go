package missive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/keyfile"
	"github.com/missive/missive/internal/base/keys"
	"github.com/missive/missive/internal/handler"
	"github.com/missive/missive/internal/hostbridge"
	"github.com/missive/missive/internal/peers"
	"github.com/missive/missive/internal/peers/addrbook"
	"github.com/missive/missive/internal/peers/presence"
	"github.com/missive/missive/internal/service/identify"
	"github.com/missive/missive/internal/service/ping"
	"github.com/missive/missive/internal/service/relay"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/session/libp2p"
	"github.com/missive/missive/route"
)

// A Node is one peer. It is safe for concurrent use, also from inside its handlers.
type Node struct {
	id       peer.ID
	key      crypto.PrivKey
	env      session.Env
	peers    *peers.Table
	addrs    addrbook.Own
	events   events
	presence *presence.Registry
	identify *identify.Service
	pinger   ping.Pinger
	nat      traversal
	cancel   context.CancelFunc
	closed   atomic.Bool
	closing  chan struct{} // closed as closed is set
	// hurried ends with the first Close, which cuts a Shutdown short.
	hurried context.Context
	hurry   context.CancelFunc
	watcher atomic.Pointer[hostbridge.Watcher]

	wrap         func(Handler) Handler
	wrapStream   func(StreamHandler) StreamHandler
	closeTimeout time.Duration

	listeners   listeners
	addrsFilter atomic.Pointer[func([]ma.Multiaddr) []ma.Multiaddr]
}

// Listen returns a node with a fresh key that listens on addrs, each "host:port" or
// a multiaddr.
func Listen(addrs ...string) (*Node, error) { return New(Config{Listen: addrs}) }

// New returns a running node, which must be closed.
func New(config Config) (*Node, error) {
	var err error
	config.Limits, err = config.Limits.withDefaults()
	if err != nil {
		return nil, err
	}
	if config.Table < IncompleteTable || config.Table > PrivateTable {
		return nil, fmt.Errorf("unknown kind of table: %d", config.Table)
	}
	if config.Key == nil {
		config.Key, _, err = crypto.GenerateEd25519Key(nil)
	} else {
		err = keys.Check(config.Key)
	}
	if err != nil {
		return nil, err
	}
	n := &Node{key: config.Key, env: session.Env{
		Handlers: &session.Handlers{Disclosure: handler.Disclosure(config.Table)},
		Logger:   cmp.Or(config.Logger, slog.Default()),
		Instance: rand.Uint64() | 1,
		Channels: config.Limits.Channels, Requests: config.Limits.Requests,
		IdleTimeout: config.Limits.IdleTimeout, PeerTimeout: config.Limits.PeerTimeout,
	}}
	config.setAdmission(&n.env.Admission)
	n.closing, n.closeTimeout = make(chan struct{}), config.Limits.CloseTimeout
	n.hurried, n.hurry = context.WithCancel(context.Background())
	n.wrap, n.wrapStream = config.WrapHandler, config.WrapStreamHandler
	n.presence = presence.New(config.Limits.CloseTimeout, backend{n}.Drop)
	n.id, err = peer.IDFromPrivateKey(config.Key)
	if err != nil {
		return nil, fmt.Errorf("key: %w", err)
	}
	n.env.Muxers, err = config.muxers()
	if err != nil {
		return nil, err
	}
	n.env.Self = n.id
	n.env.Context, n.cancel = context.WithCancel(context.Background())
	n.identify = identify.New(backend{n}, config.Key)
	n.nat.relays = relay.NewClient(n.env.Context, backend{n}, config.Limits.IdleTimeout)
	n.env.Router, n.env.Stack, err = newRouter(&config, &n.env, n.nat.relays, &n.listeners.shared)
	if err != nil {
		return nil, err
	}
	n.peers = peers.New(&n.env, peers.Config{
		Addrs: n.addrs.Addrs, Admit: config.Admit, FindPeer: config.FindPeer, CloseTimeout: config.Limits.CloseTimeout,
		OnOpened: n.onOpened, OnClosed: n.onClosed, OnMoved: n.onMoved, OnFinished: n.presence.Finished, OnSingle: n.presence.OpenedSingle,
		DrainCircuits: n.nat.relays.Drain, Ping: n.pinger.Ping,
		Punch:       n.puncher(&config),
		StartLibp2p: libp2p.New(&n.env, config.Limits.PeerTimeout, config.Limits.CloseTimeout).Start,
	})
	n.serveBuiltins(&config)
	if err := n.startTraversal(&config); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	if err := n.startListening(&config); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// LoadOrCreateKey returns the key in a file, which it first creates, readable by its owner alone, if
// there is none. It never overwrites one. These are the files of the missive command: libp2p's protobuf,
// in binary, base64 or hex.
func LoadOrCreateKey(path string) (crypto.PrivKey, error) {
	key, _, err := keyfile.LoadOrCreate(path)
	return key, err
}

// ID returns the node's peer id.
func (n *Node) ID() peer.ID { return n.id }

// Key returns the node's private key, for signing what other peers pass on. Begin
// what is signed with a label of your own, so that it can mean nothing else.
func (n *Node) Key() crypto.PrivKey { return n.key }

// Addr returns the node's address. A wildcard listener appears once for each address that
// the host has now, and each relay that holds a reservation once for each of its own.
func (n *Node) Addr() Addr { return Addr{n.id, n.addrs.Addrs()} }

// Router returns the node's router, with the built-in transports and layers. It can
// dial and listen for connections that need less than a node's own, such as raw TCP.
// Those never reach the node's handlers.
func (n *Node) Router() *route.Router { return n.env.Router }

// Connect makes sure that there is a connection to a peer. It is never needed, for
// every call dials if it must. Like Send it waits for the peer to authenticate, and not
// for its [Config.Admit]; [Node.Ping] does.
func (n *Node) Connect(ctx context.Context, to Addr) error {
	return n.peers.Use(ctx, to.target(), func(session.Session) error { return nil })
}

func (a Addr) target() peer.AddrInfo { return peer.AddrInfo{ID: a.id, Addrs: a.addrs} }

// Send sends a one-way message. It dials if needed, copies data, and waits while the
// queue is full. Nil means queued: [Node.Flush] says whether it arrived. An error means
// that nothing was sent, unless the message is [ReplaySafe].
//
// Messages to one peer, on one protocol and with the same options, are handled one
// at a time and, unless [Unordered], in order. If earlier ones were refused or are
// in doubt, Send sends nothing and returns a [*DeliveryError], once.
func (n *Node) Send(ctx context.Context, to Addr, protocol string, data []byte, options ...Option) error {
	if len(options) == 0 && len(data) <= MaxMessageSize && ctx.Err() == nil { // the usual call needs no settings
		if sender := n.peers.Ready(to.id, protocol); sender != nil {
			if err := (*sender).Send(ctx, data, session.PerMessage{}); err != session.ErrGone { //nolint:errorlint // never wrapped
				return err
			}
		}
	}
	var s settings
	s.set(protocol, options)
	if err := s.check(ctx, data); err != nil {
		return err
	}
	return n.peers.Send(s.waiting(ctx), to.target(), &s.key, data, s.perMessage)
}

// SendAll is Send with [NoWait] to each of some connected peers, so a slow one holds up no other. It
// returns those who have not taken the message, each with why, or nil. It never dials: a peer that is
// not connected has [ErrNoAddress].
func (n *Node) SendAll(to []peer.ID, protocol string, data []byte, options ...Option) (missed map[peer.ID]error) {
	s := newSettings(protocol, options)
	invalid := s.check(context.Background(), data)
	for _, id := range to {
		err := invalid
		if err == nil {
			err = n.peers.Send(session.NoDial, peer.AddrInfo{ID: id}, &s.key, data, s.perMessage)
		}
		if err == nil {
			continue
		}
		if missed == nil {
			missed = map[peer.ID]error{}
		}
		missed[id] = err
	}
	return missed
}

// Request sends a message and returns the reply, or the handler's error as a
// [*RemoteError]. Requests run concurrently, and each starts after earlier Sends
// with its protocol and options. The handler's ctx has ctx's deadline, and ends if ctx does. After an
// error that matches [ErrNotRun] the request is safe to repeat.
//
// From inside a handler, pass on the handler's ctx. Two nodes whose handlers wait for
// each other at [Limits.Requests] then find that out sooner, and refuse with [ErrLimit].
//
// An [Unreliable] request or its reply may be lost, so give ctx a deadline.
func (n *Node) Request(ctx context.Context, to Addr, protocol string, data []byte, options ...Option) ([]byte, error) {
	var s settings
	s.set(protocol, options)
	if err := s.checkRequest(ctx, data); err != nil {
		return nil, err
	}
	reply, err := n.peers.Request(ctx, to.target(), &s.key, data, s.perMessage)
	return reply, session.OwnOutcome(ctx, err)
}

// Flush waits for what has been sent to the given peers, or to all if none is given.
// Nil means that every reliable message accepted so far has reached the peer's node,
// and that every unreliable one has left this one. Otherwise the error holds a
// [*DeliveryError] for each peer and protocol in doubt. A loss is reported once.
func (n *Node) Flush(ctx context.Context, ids ...peer.ID) error { return n.peers.Flush(ctx, ids...) }
