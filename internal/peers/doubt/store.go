// Package doubt keeps reports of messages that are in doubt, which means that they may not have
// arrived, until the program has been given them.
//
// Each report goes once to a Flush, and once to the next Send to that peer on that protocol.
// A message that only expired fails no Send.
package doubt

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/wire/fault"
)

// maxEntries bounds the reports kept for a program that never asks for them.
const maxEntries = 16384

var errForgotten = errors.New("the cause was forgotten, for nobody called Flush")

// A Store holds the reports. The caller's lock guards it.
type Store struct {
	byPeer  map[peer.ID]map[string]*entry
	count   int
	flushes map[*Flush]struct{}

	// What remains of evicted entries.
	evicted   int     // how many no Flush has reported
	unflushed *filter // the peers of those
	unsent    *filter // the peers and protocols of those that no Send has reported
}

// An entry is what is in doubt for one peer and protocol.
type entry struct {
	forFlush, forSend *fault.DeliveryError // nil once taken
	reported          bool                 // by any call
}

// A Flush is a call of Flush that is waiting. It gets a copy of the reports that other calls
// take meanwhile, because it may be waiting for those very messages.
type Flush struct {
	ids    []peer.ID // none means all
	missed map[subject]*fault.DeliveryError
}

// NewStore returns an empty store.
func NewStore() *Store {
	return &Store{byPeer: map[peer.ID]map[string]*entry{}, flushes: map[*Flush]struct{}{}}
}

// Add records a report. It replaces an earlier one, except that an expiry never hides a loss.
func (s *Store) Add(report *fault.DeliveryError) {
	e := s.byPeer[report.Peer][report.Protocol]
	if e == nil {
		s.makeRoom()
		if s.byPeer[report.Peer] == nil {
			s.byPeer[report.Peer] = map[string]*entry{}
		}
		e = new(entry)
		s.byPeer[report.Peer][report.Protocol] = e
		s.count++
	}
	e.reported = false
	if !errors.Is(report, fault.ErrExpired) {
		e.forSend = report
		e.forFlush = report
	} else if e.forFlush == nil {
		e.forFlush = report
	}
}

// makeRoom evicts the entries of arbitrary peers, into the filters, until there is room for one more.
func (s *Store) makeRoom() {
	for id, protocols := range s.byPeer {
		if s.count < maxEntries {
			return
		}
		for protocol, e := range protocols {
			s.count--
			if e.forFlush != nil {
				s.evicted++
				s.unflushed = s.unflushed.with(subject{peer: id})
				s.share(e.forFlush)
			}
			if e.forSend != nil {
				s.unsent = s.unsent.with(subject{id, protocol})
			}
		}
		delete(s.byPeer, id)
	}
}

// markReported records that a call has seen e, and deletes it if no other call needs to.
func (s *Store) markReported(id peer.ID, protocol string, e *entry) {
	e.reported = true
	if e.forFlush == nil && e.forSend == nil {
		s.count--
		delete(s.byPeer[id], protocol)
		if len(s.byPeer[id]) == 0 {
			delete(s.byPeer, id)
		}
	}
}

// FailsSend reports whether TakeForSend would return an error.
func (s *Store) FailsSend(id peer.ID, protocol string) bool {
	e := s.byPeer[id][protocol]
	return e != nil && e.forSend != nil || s.unsent.has(subject{id, protocol})
}

// TakeForSend returns the report with which the next Send fails, or nil.
func (s *Store) TakeForSend(id peer.ID, protocol string) error {
	wasEvicted := s.unsent.take(subject{id, protocol})
	if e := s.byPeer[id][protocol]; e != nil && e.forSend != nil {
		report := e.forSend
		e.forSend = nil
		s.markReported(id, protocol, e)
		return report
	}
	if wasEvicted {
		return &fault.DeliveryError{Peer: id, Protocol: protocol, Err: errForgotten}
	}
	return nil
}

// BeginFlush registers a Flush of the given peers, or of all if none is given. EndFlush must follow.
func (s *Store) BeginFlush(ids []peer.ID) *Flush {
	f := &Flush{ids: ids}
	s.flushes[f] = struct{}{}
	return f
}

// EndFlush returns the reports that no Flush had taken when f began, and those added since.
func (s *Store) EndFlush(f *Flush) error {
	delete(s.flushes, f)
	err := s.take(f.ids, func(*entry) bool { return true })
	for _, missed := range f.missed {
		err = errors.Join(err, missed)
	}
	return err
}

// TakeForClose returns the reports that no call has returned, for the given peers or for all.
// The next Send still fails, and Flush still returns what only a Send has.
func (s *Store) TakeForClose(ids []peer.ID) error {
	return s.take(ids, func(e *entry) bool { return !e.reported })
}

// take removes and returns the reports for Flush, of the wanted entries and of all evicted ones.
func (s *Store) take(ids []peer.ID, wanted func(*entry) bool) error {
	var errs []error
	for _, id := range ids {
		wasEvicted := s.unflushed.take(subject{peer: id})
		if wasEvicted {
			errs = append(errs, &fault.DeliveryError{Peer: id, Protocol: "some protocols", Err: errForgotten})
		}
	}
	if len(ids) == 0 {
		ids = slices.Sorted(maps.Keys(s.byPeer))
		if s.evicted > 0 {
			errs = append(errs, fmt.Errorf("messages on %d more channels may not have arrived; only %d are remembered", s.evicted, maxEntries))
			s.evicted = 0
			s.unflushed = nil
		}
	}
	for _, id := range ids {
		for _, protocol := range slices.Sorted(maps.Keys(s.byPeer[id])) {
			e := s.byPeer[id][protocol]
			if e.forFlush != nil && wanted(e) {
				s.share(e.forFlush)
				errs = append(errs, e.forFlush)
				e.forFlush = nil
			}
			s.markReported(id, protocol, e)
		}
	}
	return errors.Join(errs...)
}

// share gives a report that is leaving the store to the flushes that wait for its peer.
func (s *Store) share(report *fault.DeliveryError) {
	for f := range s.flushes {
		if len(f.ids) > 0 && !slices.Contains(f.ids, report.Peer) {
			continue
		}
		if f.missed == nil {
			f.missed = map[subject]*fault.DeliveryError{}
		}
		f.missed[subject{report.Peer, report.Protocol}] = report
	}
}
