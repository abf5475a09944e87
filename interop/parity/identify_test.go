package parity

import (
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/core/record"
	"github.com/libp2p/go-libp2p/p2p/host/peerstore/pstoremem"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"
	"github.com/libp2p/go-libp2p/p2p/protocol/ping"
	ma "github.com/multiformats/go-multiaddr"
)

var identifyCases = []testCase{{
	name: "the peerstore knows its own host", methods: "Host.ID Host.Peerstore Host.Addrs Network.LocalPeer Network.Peerstore",
	steps: func(w *world) {
		key, id := w.newKey()
		h := w.host(options{key: key})
		store := h.Peerstore()
		w.expect("ID", h.ID(), id)
		w.expect("LocalPeer", h.Network().LocalPeer(), id)
		w.expect("the network has the same peerstore", h.Network().Peerstore() == store, true)
		w.expect("PrivKey", sameKey(store.PrivKey(id), key), true)
		w.expect("PubKey", sameKey(store.PubKey(id), key.GetPublic()), true)
		w.await("its addresses", storedAddrs(h, h), setOf(h.Addrs()))
		book, isCertified := peerstore.GetCertifiedAddrBook(store)
		if !isCertified {
			w.Fatal("the peerstore keeps no signed records")
		}
		w.await("its signed record", func() any { return signedAddrs(book.GetPeerRecord(id), id) }, setOf(h.Addrs()))
	},
}, {
	name: "the peerstore straight after Connect", methods: "Host.Connect",
	steps: func(w *world) {
		key, _ := w.newKey()
		h, p := w.host(options{}), w.peer(options{key: key, userAgent: "agent/1", protocolVersion: "family/2"})
		w.announced(p, echoID)
		w.must("Connect", h.Connect(w.ctx(), infoOf(p)))
		store, served := h.Peerstore(), []protocol.ID{echoID, identify.ID, identify.IDPush, ping.ID}
		w.expect("protocols", supported(h, p, served...)(), served)
		w.expect("AgentVersion", valueOf(store.Get(p.ID(), "AgentVersion")), "agent/1")
		w.expect("ProtocolVersion", valueOf(store.Get(p.ID(), "ProtocolVersion")), "family/2")
		w.expect("PubKey", sameKey(store.PubKey(p.ID()), key.GetPublic()), true)
		w.expect("addresses", storedAddrs(h, p)(), setOf(p.Addrs()))
		w.expect("Peers has it", slices.Contains(store.Peers(), p.ID()), true)
	},
}, {
	name: "the peerstore learns of a peer that dialled",
	steps: func(w *world) {
		key, _ := w.newKey()
		h, p := w.host(options{}), w.peer(options{key: key, userAgent: "agent/1"})
		w.announced(p, echoID)
		w.connect(p, h)
		w.expect("protocols", supported(h, p, echoID)(), list{"/echo/1.0.0"})
		w.expect("AgentVersion", valueOf(h.Peerstore().Get(p.ID(), "AgentVersion")), "agent/1")
		w.expect("PubKey", sameKey(h.Peerstore().PubKey(p.ID()), key.GetPublic()), true)
		w.expect("addresses", storedAddrs(h, p)(), setOf(p.Addrs()))
	},
}, {
	name: "identify replaces temporary addresses and keeps permanent ones",
	steps: func(w *world) {
		h, p := w.host(options{}), w.peer(options{})
		permanent := ma.StringCast("/ip4/127.0.0.1/sctp/2")
		h.Peerstore().AddAddr(p.ID(), permanent, peerstore.PermanentAddrTTL)
		w.must("Connect", h.Connect(w.ctx(), peer.AddrInfo{ID: p.ID(), Addrs: append(p.Addrs(), noTransport)}))
		w.await("addresses", storedAddrs(h, p), setOf(append(p.Addrs(), permanent)))
	},
}, {
	name: "the peerstore after a disconnect",
	steps: func(w *world) {
		h, p := w.host(options{}), w.peer(options{userAgent: "agent/1"})
		w.connect(h, p)
		w.disconnect(h, p)
		w.await("addresses", storedAddrs(h, p), setOf(p.Addrs()))
		w.expect("protocols", supported(h, p, identify.ID)(), list{"/ipfs/id/1.0.0"})
		w.expect("AgentVersion", valueOf(h.Peerstore().Get(p.ID(), "AgentVersion")), "agent/1")
		w.expect("a stream by the id alone", echo(w.ctx(), h, p.ID(), echoID), nil)
	},
}, {
	name: "ping records the latency",
	steps: func(w *world) {
		w.eachWay(func(a, b host.Host) {
			w.connect(a, b)
			w.must("Ping", (<-ping.Ping(w.ctx(), a, b.ID())).Error)
			w.expect("there is a latency", a.Peerstore().LatencyEWMA(b.ID()) > 0, true)
		})
	},
}, {
	name: "identification is on the bus when Connect returns", methods: "Host.EventBus", waitsForIdentify: true,
	steps: func(w *world) {
		h, p := w.host(options{}), w.peer(options{userAgent: "agent/1", protocolVersion: "family/2"})
		w.announced(p, echoID)
		events := subscribe[event.EvtPeerIdentificationCompleted](w, h)
		w.must("Connect", h.Connect(w.ctx(), infoOf(p)))
		w.expect("it has come", len(events.all()) > 0, true)
		e, conn := events.first(), w.identified(h, p)
		w.expect("Peer", e.Peer, p.ID())
		w.expect("Conn is the network's", e.Conn == conn, true)
		w.expect("versions", list{e.AgentVersion, e.ProtocolVersion}, list{"agent/1", "family/2"})
		w.expect("Protocols has the handler's", slices.Contains(e.Protocols, echoID), true)
		w.expect("ListenAddrs", setOf(e.ListenAddrs), setOf(p.Addrs()))
		w.expect("SignedPeerRecord", signedAddrs(e.SignedPeerRecord, p.ID()), setOf(p.Addrs()))
		w.expect("ObservedAddr", e.ObservedAddr, w.identified(p, h).RemoteMultiaddr())
	},
}, {
	name: "a peer without identify is still connected", onlyLibp2pPeer: true,
	steps: func(w *world) {
		h, p := w.host(options{}), w.peer(options{})
		p.RemoveStreamHandler(identify.ID)
		failures := subscribe[event.EvtPeerIdentificationFailed](w, h)
		w.must("Connect", h.Connect(w.ctx(), infoOf(p)))
		w.expect("a stream", echo(w.ctx(), h, p.ID(), echoID), nil)
		w.expect("the failure's peer", failures.first().Peer, p.ID())
		w.expect("the failure's reason", failures.first().Reason, aFailure)
	},
}, {
	name: "UserAgent and ProtocolVersion reach the peer",
	steps: func(w *world) {
		h, p := w.pair(options{userAgent: "kubo/0.40.0", protocolVersion: "eth2/1.0.0"})
		w.expect("AgentVersion", valueOf(p.Peerstore().Get(h.ID(), "AgentVersion")), "kubo/0.40.0")
		w.expect("ProtocolVersion", valueOf(p.Peerstore().Get(h.ID(), "ProtocolVersion")), "eth2/1.0.0")
	},
}, {
	name: "AddrsFactory decides what is announced",
	steps: func(w *world) {
		announced := []ma.Multiaddr{w.hangingUp()}
		h, p := w.host(options{addrsFactory: func([]ma.Multiaddr) []ma.Multiaddr { return slices.Clone(announced) }}), w.peer(options{})
		events := subscribe[event.EvtPeerIdentificationCompleted](w, p)
		w.expect("Addrs", h.Addrs(), announced)
		w.expect("ListenAddresses has it", ma.Contains(h.Network().ListenAddresses(), announced[0]), false)
		w.connect(h, p)
		w.expect("what the peer stores", storedAddrs(p, h)(), announced)
		w.expect("the signed record", signedAddrs(events.first().SignedPeerRecord, h.ID()), announced)
	},
}, {
	name: "a caller's own peerstore",
	steps: func(w *world) {
		store, err := pstoremem.NewPeerstore()
		w.must("NewPeerstore", err)
		p := w.peer(options{userAgent: "agent/1"})
		store.AddAddrs(p.ID(), p.Addrs(), peerstore.PermanentAddrTTL)
		h := w.host(options{peerstore: store})
		w.expect("it has the host's key", store.PrivKey(h.ID()) != nil, true)
		w.must("a stream to a peer that it knew", echo(w.ctx(), h, p.ID(), echoID))
		w.await("AgentVersion", func() any { return valueOf(store.Get(p.ID(), "AgentVersion")) }, "agent/1")
	},
}}

// newKey makes a key that its id does not hold, so that a peerstore has to be told it.
func (w *world) newKey() (crypto.PrivKey, peer.ID) {
	key, _, err := crypto.GenerateKeyPair(crypto.ECDSA, 0)
	w.must("make a key", err)
	id, err := peer.IDFromPrivateKey(key)
	w.must("make an id", err)
	return key, id
}

func sameKey(got, want crypto.Key) bool { return got != nil && got.Equals(want) }

func storedAddrs(h, p host.Host) func() any {
	return func() any { return setOf(h.Peerstore().Addrs(p.ID())) }
}

func signedAddrs(envelope *record.Envelope, signer peer.ID) any {
	if envelope == nil || !signer.MatchesPublicKey(envelope.PublicKey) {
		return errors.New("no record signed by the peer")
	}
	var signed peer.PeerRecord
	err := envelope.TypedRecord(&signed)
	return valueOf(setOf(signed.Addrs), err)
}
