package libp2phost

import (
	"context"

	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/metrics"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	ma "github.com/multiformats/go-multiaddr"
)

// Config describes a host. The zero value suits most. A field with the name of an option of libp2p.New
// does what that does.
type Config struct {
	// ConnectionGater is asked about all of the node's connections, whoever wants them, and about each
	// further path to a Missive node. It must be quick. It may look at the host, but not call the node,
	// dial, or open or close anything.
	ConnectionGater connmgr.ConnectionGater
	// ConnManager is notified of connections, and closed with the host. Nil keeps tags and protection,
	// and trims nothing in use: beyond 160 peers, those that we dialled and have not protected close when idle.
	ConnManager connmgr.ConnManager
	// ResourceManager limits the node's connections and the host's streams, and is closed with the host.
	// With nil there are only the node's Limits.
	ResourceManager network.ResourceManager
	// BandwidthReporter counts the bytes of the host's streams.
	BandwidthReporter metrics.Reporter
	// Peerstore is closed with the host. It must be a peerstore.CertifiedAddrBook too. Nil is one in memory.
	Peerstore peerstore.Peerstore

	// UserAgent and ProtocolVersion are what identify says: by default "missive" and "ipfs/0.1.0".
	UserAgent, ProtocolVersion string
	// AddrsFactory turns the node's addresses into those that it announces. It is asked again at each
	// change and every 5 s, and about the addresses that hole punching and AutoNAT would name, perhaps concurrently.
	AddrsFactory func([]ma.Multiaddr) []ma.Multiaddr

	// NATPortMap has the gateway forward the node's ports, in the background, as package portmap does.
	NATPortMap bool
	// AutoNATv2 serves AutoNAT v2, and asks connected peers which of the node's addresses are public.
	AutoNATv2 bool
	// AutoRelay, if set, has the node reserve at relays from when the host is private until it is public.
	AutoRelay *AutoRelay
	// Reachability is what the host reports of itself; a DHT in its automatic mode
	// serves only if that is public. Left unknown, it follows AutoNAT, or without that the node's
	// addresses: public with a public IPv4 address or name, or else private with a relay's.
	Reachability network.Reachability

	// WaitForIdentify spends a round trip, as go-libp2p does, so that Connect returns with the peerstore
	// complete, and NewStream itself always reports a protocol that the peer lacks. Without it, a stream
	// that is opened in a connection's first round trip shows that at its first Read.
	WaitForIdentify bool
	// StrictLimitedConns keeps streams off a relay that has limits, as go-libp2p does: unless its ctx has
	// network.WithAllowLimitedConn, NewStream waits for a better connection.
	StrictLimitedConns bool

	// Hearsay says whether to dial an address that a stranger may have supplied. A name is resolved first.
	//
	// Nil takes for hearsay what is put in the peerstore as the DHT puts it, and never what is
	// given to Connect. It refuses what is nearer than the farthest peer met so far: loopback once a
	// peer on another machine has connected, and private addresses once one from the internet has. It
	// also refuses link-local, multicast and unspecified addresses.
	//
	// A function is asked about more: all but the addresses put in the peerstore with
	// peerstore.PermanentAddrTTL, and those that a peer gave for itself and that are no nearer than it is.
	Hearsay func(ma.Multiaddr) bool
}

// AutoRelay says where a host finds relays. Exactly one of Static and PeerSource must be set.
type AutoRelay struct {
	// Static holds up to 64 relays. The host reserves at all of them.
	Static []peer.AddrInfo
	// PeerSource gives up to count candidates, and closes the channel. It is asked again, at most every 30 s,
	// while fewer than two relays hold a reservation.
	PeerSource func(ctx context.Context, count int) <-chan peer.AddrInfo
}
