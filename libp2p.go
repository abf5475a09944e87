package missive

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/record"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/service/identify"
	"github.com/missive/missive/internal/service/perf"
	"github.com/missive/missive/internal/service/ping"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
)

// PeerInfo is what a peer claims about itself through libp2p's identify. Only the key and
// the record's signature are checked. A field that is malformed, or that a push leaves out, keeps
// the value that it had on the same connection, if any.
type PeerInfo struct {
	// Agent names the peer's software.
	Agent string
	// Protocols is what it serves, sorted.
	Protocols   []string
	ListenAddrs []ma.Multiaddr
	// ObservedAddr is where it sees our end of the connection, or nil.
	ObservedAddr ma.Multiaddr
	// PublicKey is nil if neither the connection's security layer nor the peer has given it.
	PublicKey crypto.PubKey
	// SignedRecord holds a *peer.PeerRecord of its addresses, or is nil.
	SignedRecord *record.Envelope
	// ProtocolVersion names its family of protocols, such as "ipfs/0.1.0".
	ProtocolVersion string
}

// Ping returns how long a peer takes to answer libp2p's ping. It dials if needed, and
// does not count that. Calls made together may share one ping.
func (n *Node) Ping(ctx context.Context, to Addr) (rtt time.Duration, err error) {
	err = n.peers.Use(ctx, to.target(), func(s session.Session) (err error) {
		rtt, err = n.pinger.Ping(ctx, s)
		return err
	})
	return rtt, err
}

// Identify asks a peer about itself, dialling if needed. No other call waits for this.
func (n *Node) Identify(ctx context.Context, to Addr) (PeerInfo, error) {
	var info identify.Info
	err := n.peers.Use(ctx, to.target(), func(s session.Session) (err error) {
		info, err = n.identify.Ask(ctx, s)
		return err
	})
	return PeerInfo(info), err
}

// serveBuiltins registers the protocols that libp2p peers expect of every node.
func (n *Node) serveBuiltins(config *Config) {
	handlers := n.env.Handlers
	handlers.Builtin(wire.Identify, n.identify.Serve)
	handlers.Builtin(wire.IdentifyPush, n.identify.ServePush)
	handlers.Builtin(wire.Ping, ping.NewServer(backend{n}).Serve)
	if config.ServePerf {
		handlers.Builtin(wire.Perf, perf.Serve)
	}
}

func (b backend) Identified(s session.Session, info identify.Info) {
	n := b.n
	n.peers.Learn(s, info.ListenAddrs)
	n.publish(Event{Kind: Identified, Peer: s.Identity().Peer, Remote: s.Identity().Remote, Info: new(PeerInfo(info))})
	if w := n.watcher.Load(); w != nil {
		w.Identified(s, info)
	}
}

// announceChange follows a change of the node's protocols or addresses.
func (n *Node) announceChange() {
	if w := n.watcher.Load(); w != nil {
		w.Changed()
	}
	n.identify.Changed()
}

// identifyInBackground asks the peer of a new session about itself. It ends with the session.
func (n *Node) identifyInBackground(s session.Session) {
	go func() {
		if _, err := n.identify.Ask(context.Background(), s); err != nil {
			n.env.Logger.Debug("identify failed", "peer", s.Identity().Peer, "error", err)
		}
	}()
}
