package peers

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/protocolid"
)

// maxDoubts bounds the reports kept for a program that never asks for them.
const maxDoubts = 16384

// doubts is what may have been lost. Flush tells of each once, and so does the
// protocol's next Send.
type doubts struct {
	byPeer map[peer.ID]map[string]*doubt
	count  int
	// Those that had to make room: how many no Flush has told of, their peers, and those
	// that no Send has.
	forgotten         int
	unflushed, unsent *filter
	flushes           map[*flush]struct{}
}

// A flush is a call of Flush that is waiting. It keeps the doubts that others collect
// meanwhile, for it may have waited for those very messages.
type flush struct {
	ids    []peer.ID                          // none means all
	missed map[[2]string]*fault.DeliveryError // by peer and protocol
}

type doubt struct {
	flush, send *fault.DeliveryError // nil once told
	told        bool                 // by either
}

// Doubt implements session.Host.
func (t *Table) Doubt(e *fault.DeliveryError) {
	if protocolid.Housekeeping(e.Protocol) { // not the user's, whose own messages answer for themselves
		t.env.Logger.Debug("a stream of the node's own was cut short", "peer", e.Peer, "protocol", e.Protocol, "cause", e.Err)
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.doubt(e)
}

func (t *Table) doubt(e *fault.DeliveryError) {
	t.doubts.add(e)
	if !errors.Is(e, fault.ErrExpired) {
		if p := t.peers[e.Peer]; p != nil {
			for _, o := range p.outboxes[e.Protocol] {
				o.doubted.Store(true)
			}
		}
		t.env.Logger.Debug("messages in doubt", "peer", e.Peer, "protocol", e.Protocol, "cause", e.Err)
	}
}

func (d *doubts) add(e *fault.DeliveryError) {
	entry := d.byPeer[e.Peer][e.Protocol]
	if entry == nil {
		d.makeRoom()
		if d.byPeer[e.Peer] == nil {
			d.byPeer[e.Peer] = map[string]*doubt{}
		}
		entry = new(doubt)
		d.byPeer[e.Peer][e.Protocol] = entry
		d.count++
	}
	expired := errors.Is(e, fault.ErrExpired)
	entry.told = false
	if !expired {
		entry.send = e
	}
	if !expired || entry.flush == nil {
		entry.flush = e
	}
}

func (d *doubts) makeRoom() {
	if d.byPeer == nil {
		d.byPeer = map[peer.ID]map[string]*doubt{}
	}
	for id, protocols := range d.byPeer {
		if d.count < maxDoubts {
			return
		}
		for protocol, entry := range protocols {
			d.count--
			if entry.flush != nil {
				d.forgotten++
				d.unflushed = d.unflushed.with(subject{peer: id})
				d.share(entry.flush)
			}
			if entry.send != nil {
				d.unsent = d.unsent.with(subject{id, protocol})
			}
		}
		delete(d.byPeer, id)
	}
}

func (d *doubts) prune(id peer.ID, protocol string, entry *doubt) {
	if entry.flush == nil && entry.send == nil {
		d.count--
		delete(d.byPeer[id], protocol)
		if len(d.byPeer[id]) == 0 {
			delete(d.byPeer, id)
		}
	}
}

// pending reports whether the protocol's next Send is to fail.
func (d *doubts) pending(id peer.ID, protocol string) bool {
	entry := d.byPeer[id][protocol]
	return entry != nil && entry.send != nil || d.unsent.has(subject{id, protocol})
}

func (d *doubts) forSend(id peer.ID, protocol string) error {
	forgotten := d.unsent.take(subject{id, protocol})
	if entry := d.byPeer[id][protocol]; entry != nil && entry.send != nil {
		err := entry.send
		entry.send, entry.told = nil, true
		d.prune(id, protocol, entry)
		return err
	}
	if forgotten {
		return &fault.DeliveryError{Peer: id, Protocol: protocol, Err: errForgotten}
	}
	return nil
}

func (d *doubts) beginFlush(ids []peer.ID) *flush {
	if d.flushes == nil {
		d.flushes = map[*flush]struct{}{}
	}
	f := &flush{ids: ids}
	d.flushes[f] = struct{}{}
	return f
}

func (d *doubts) endFlush(f *flush) error {
	delete(d.flushes, f)
	err := d.collect(f.ids, func(entry *doubt) *fault.DeliveryError {
		err := entry.flush
		entry.flush = nil
		return err
	})
	for _, missed := range f.missed {
		err = errors.Join(err, missed)
	}
	return err
}

// share gives a doubt that is being collected to the flushes that still wait.
func (d *doubts) share(e *fault.DeliveryError) {
	for f := range d.flushes {
		if len(f.ids) > 0 && !slices.Contains(f.ids, e.Peer) {
			continue
		}
		if f.missed == nil {
			f.missed = map[[2]string]*fault.DeliveryError{}
		}
		f.missed[[2]string{string(e.Peer), e.Protocol}] = e
	}
}

// forClose returns what nobody has been told. The protocol's next Send is still owed it, and
// Flush is still owed what only a Send has told.
func (d *doubts) forClose(ids []peer.ID) error {
	return d.collect(ids, func(entry *doubt) *fault.DeliveryError {
		if entry.told {
			return nil
		}
		err := entry.flush
		entry.flush = nil
		return err
	})
}

func (d *doubts) collect(ids []peer.ID, take func(*doubt) *fault.DeliveryError) error {
	var errs []error
	for _, id := range ids {
		if d.unflushed.take(subject{peer: id}) {
			errs = append(errs, &fault.DeliveryError{Peer: id, Protocol: "some protocols", Err: errForgotten})
		}
	}
	if len(ids) == 0 {
		ids = slices.Sorted(maps.Keys(d.byPeer))
		if d.forgotten > 0 {
			errs = append(errs, fmt.Errorf("messages on %d more channels may not have arrived; only %d are remembered", d.forgotten, maxDoubts))
			d.forgotten, d.unflushed = 0, nil
		}
	}
	for _, id := range ids {
		for _, protocol := range slices.Sorted(maps.Keys(d.byPeer[id])) {
			entry := d.byPeer[id][protocol]
			if err := take(entry); err != nil {
				d.share(err)
				errs = append(errs, err)
			}
			entry.told = true
			d.prune(id, protocol, entry)
		}
	}
	return errors.Join(errs...)
}
