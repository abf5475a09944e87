// Package handler is a node's table of protocols, and the calls of their handlers. It is
// generic in S, the type of a stream, because streams belong to the sessions above it.
package handler

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/message"
)

// A Handler serves a protocol's messages or its streams.
type Handler[S any] struct {
	Message func(context.Context, *Message) error
	Stream  func(context.Context, S) error
	// Demand is what traffic must have to be let through.
	Demand     message.Props
	ReplaySafe bool
	// Lasting streams can still be read while the node shuts down gracefully.
	Lasting bool
}

// An Entry is a protocol's row in the table. It outlasts changes of handler.
type Entry[S any] struct {
	Protocol string
	// Number counts entries from 1. It is the protocol's ephemeral id.
	Number  int64
	handler atomic.Pointer[Handler[S]]
}

// Handler returns the protocol's handler, or nil.
func (e *Entry[S]) Handler() *Handler[S] {
	if e == nil {
		return nil
	}
	return e.handler.Load()
}

// Disclosure is how much of its table a node shows its peers.
type Disclosure int

// The choices; see missive.Table.
const (
	Incomplete Disclosure = iota
	Complete
	Private
)

// A Table is a node's table of protocols.
type Table[S any] struct {
	Disclosure Disclosure
	// Match, if set, is asked about protocols that have no handler under their own name.
	Match atomic.Pointer[func(protocol string) *Handler[S]]

	mu      sync.RWMutex
	entries []*Entry[S]
	served  []*Entry[S] // of those, the ones with a handler
	version uint64
	byName  map[string]*Entry[S]
	builtin map[string]*Entry[S] // have no number, and give way to an entry of the same name
}

// Builtin registers a protocol with a static id that the node serves of itself.
func (t *Table[S]) Builtin(protocol string, serve func(context.Context, S) error) {
	e := &Entry[S]{Protocol: protocol}
	e.handler.Store(&Handler[S]{Stream: serve, Demand: message.Encrypted | message.CongestionControl})
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.builtin == nil {
		t.builtin = map[string]*Entry[S]{}
	}
	t.builtin[protocol] = e
}

// Disclosed returns the protocols that identify lists, the built-in ones first.
func (t *Table[S]) Disclosed() []string {
	var protocols []string
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, protocol := range slices.Sorted(maps.Keys(t.builtin)) {
		if t.byName[protocol] == nil {
			protocols = append(protocols, protocol)
		}
	}
	if t.Disclosure != Private {
		for _, e := range t.served {
			protocols = append(protocols, e.Protocol)
		}
	}
	return protocols
}

// Set registers a handler, or removes one if h is nil. It reports whether the set of
// protocols has changed.
func (t *Table[S]) Set(protocol string, h *Handler[S]) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.byName[protocol]
	wasBuiltin := e == nil && t.builtin[protocol] != nil
	if e == nil {
		if t.byName == nil {
			t.byName = map[string]*Entry[S]{}
		}
		e = &Entry[S]{Protocol: protocol, Number: int64(len(t.entries) + 1)}
		t.entries, t.byName[protocol] = append(t.entries, e), e
	}
	had := e.handler.Swap(h) != nil
	if had == (h != nil) {
		return wasBuiltin
	}
	t.version++
	if i, listed := slices.BinarySearchFunc(t.served, e, byNumber); listed {
		t.served = slices.Delete(t.served, i, i+1)
	} else {
		t.served = slices.Insert(t.served, i, e)
	}
	return true
}

func byNumber[S any](a, b *Entry[S]) int { return cmp.Compare(a.Number, b.Number) }

// Named returns a protocol's entry, or nil.
func (t *Table[S]) Named(protocol string) *Entry[S] {
	t.mu.RLock()
	e := cmp.Or(t.byName[protocol], t.builtin[protocol])
	t.mu.RUnlock()
	if match := t.Match.Load(); match != nil && e.Handler() == nil && wire.CheckProtocol(protocol) == nil {
		e = &Entry[S]{Protocol: protocol}
		e.handler.Store((*match)(protocol))
	}
	return e
}

// Numbered returns the entry with that number, or nil.
func (t *Table[S]) Numbered(n int64) *Entry[S] {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if n < 1 || n > int64(len(t.entries)) {
		return nil
	}
	return t.entries[n-1]
}

// Count returns how many protocols have a handler, apart from the built-in ones.
func (t *Table[S]) Count() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.served)
}

// Version returns a number that changes with the set of those protocols.
func (t *Table[S]) Version() uint64 {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.version
}

// HasServed reports whether any of those protocols has ever had a handler.
func (t *Table[S]) HasServed() bool { return t.Version() > 0 }

// Served returns up to most of their entries, the wanted ones first, and whether that is all.
func (t *Table[S]) Served(wanted iter.Seq[string], most int) (served []*Entry[S], all bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for protocol := range wanted {
		if e := t.byName[protocol]; e.Handler() != nil {
			served = append(served, e)
		}
	}
	slices.SortFunc(served, byNumber)
	first := len(served)
	for _, e := range t.served[:min(len(t.served), most)] {
		if _, listed := slices.BinarySearchFunc(served[:first], e, byNumber); !listed {
			served = append(served, e)
		}
	}
	return served[:min(len(served), most)], len(t.served) <= most
}
