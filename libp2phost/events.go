package libp2phost

// Events are the real contract with pubsub and the DHT: they learn of peers in no
// other way, and read the peerstore on each event, so that is written first.

import (
	"errors"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/service/identify"
	"github.com/missive/missive/internal/session"
)

const maxAsks = 3

// events keeps the peerstore up to date, and emits the host's events.
type events struct {
	h *Host
	emitters

	connectedness  func(event.EvtPeerConnectednessChanged)
	identified     func(event.EvtPeerIdentificationCompleted)
	unidentified   func(event.EvtPeerIdentificationFailed)
	theirProtocols func(event.EvtPeerProtocolsUpdated)

	mu    sync.Mutex // keeps the events of a peer's connections in order
	state map[peer.ID]network.Connectedness
}

func newEvents(h *Host, bus event.Bus) (*events, error) {
	ev := &events{h: h, emitters: emitters{bus: bus}, state: map[peer.ID]network.Connectedness{}}
	emitter(&ev.emitters, &ev.connectedness)
	emitter(&ev.emitters, &ev.identified)
	emitter(&ev.emitters, &ev.unidentified)
	emitter(&ev.emitters, &ev.theirProtocols)
	return ev, ev.err
}

// follow emits the events of one connection, from its opening to its end.
func (ev *events) follow(c *conn) {
	h := ev.h
	h.workers.Go(func() { ev.identify(c) })
	h.store.setKey(c)
	for _, notifiee := range h.net.currentNotifiees() {
		notifiee.Connected(h.net, c)
	}
	close(c.announced)
	ev.emitConnectedness(c.RemotePeer(), true)
	first := true
	for {
		select {
		case <-c.infoReady:
			ev.emitIdentity(c, c.info.Load(), first)
			c.markReported()
			first = false
		case <-c.moved:
			c.state.Store(new(stateOf(c.session.Stats().Steps)))
			ev.emitConnectedness(c.RemotePeer(), false)
			// Libraries that passed over a limited connection look again at this event. And at
			// another distance, other addresses are believed.
			if !first {
				signal(c.infoReady)
			}
		case <-c.closed:
			ev.emitConnectedness(c.RemotePeer(), false)
			for _, notifiee := range h.net.currentNotifiees() {
				notifiee.Disconnected(h.net, c)
			}
			return
		}
	}
}

// identify asks the peer about itself, which also subscribes to its pushes. If a push
// crosses the answer, nothing says which is the newer, so it asks again.
func (ev *events) identify(c *conn) {
	for range maxAsks {
		before := c.infoCount.Load()
		_, err := ev.h.bridge.Identify(ev.h.ctx, c.session)
		c.settleIdentify()
		if err != nil && !errors.Is(err, session.ErrGone) && ev.h.ctx.Err() == nil {
			ev.unidentified(event.EvtPeerIdentificationFailed{Peer: c.RemotePeer(), Reason: err})
			c.markReported()
		}
		if err != nil || c.infoCount.Load() == before+1 {
			return
		}
	}
}

// emitConnectedness reports a change. It also reports a peer that has gone before its arrival
// was reported, because only that event makes the peerstore and the libraries forget it.
func (ev *events) emitConnectedness(id peer.ID, arriving bool) {
	ev.mu.Lock()
	defer ev.mu.Unlock()
	was, is := ev.state[id], ev.h.net.Connectedness(id)
	ev.state[id] = is
	if is == network.NotConnected {
		delete(ev.state, id)
		ev.h.store.peerHasLeft(id)
	}
	if is != was || arriving && is == network.NotConnected {
		ev.connectedness(event.EvtPeerConnectednessChanged{Peer: id, Connectedness: is})
	}
}

func (ev *events) emitIdentity(c *conn, info *identify.Info, first bool) {
	id, protocols := c.RemotePeer(), protocol.ConvertFromStrings(info.Protocols)
	c.settleIdentify() // or it could write an older answer over this one

	ev.mu.Lock()
	defer ev.mu.Unlock()
	old, _ := ev.h.store.Peerstore.GetProtocols(id) // without them, all are reported as added
	ev.h.store.setClaims(c, info)
	if added, removed := missing(protocols, old), missing(old, protocols); !first && len(added)+len(removed) > 0 {
		ev.theirProtocols(event.EvtPeerProtocolsUpdated{Peer: id, Added: added, Removed: removed})
	}
	ev.identified(event.EvtPeerIdentificationCompleted{
		Peer: id, Conn: c, ListenAddrs: c.believedAddrs(info), Protocols: protocols, ProtocolVersion: info.ProtocolVersion,
		SignedPeerRecord: info.SignedRecord, AgentVersion: info.Agent, ObservedAddr: netaddr.Spell(info.ObservedAddr),
	})
}

// missing returns those of some that are not among others.
func missing(some, others []protocol.ID) []protocol.ID {
	others = slices.Sorted(slices.Values(others))
	return slices.DeleteFunc(slices.Clone(some), func(id protocol.ID) bool {
		_, found := slices.BinarySearch(others, id)
		return found
	})
}
