package session

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/drop"
	"github.com/missive/missive/message"
)

// MaxProtocol is the length of the longest protocol name.
const MaxProtocol = 255

// CheckProtocol says why name cannot be a protocol's.
func CheckProtocol(name string) error {
	if name == "" || len(name) > MaxProtocol || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("protocol %.64q: a name is 1 to %d bytes of text, with no control characters", name, MaxProtocol)
	}
	return nil
}

// A Handler serves a protocol's messages or its streams.
type Handler struct {
	Message func(context.Context, *Message) error
	Stream  func(context.Context, Stream) error
	// Demand is what traffic must have to be let through.
	Demand     message.Props
	ReplaySafe bool
}

// An Entry is a protocol's place in the table. It outlasts changes of handler.
type Entry struct {
	Protocol string
	// Number counts entries from 1. It is the protocol's ephemeral id.
	Number  int64
	handler atomic.Pointer[Handler]
}

// Handler returns the protocol's handler, or nil.
func (e *Entry) Handler() *Handler {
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

// Handlers is a node's table of protocols.
type Handlers struct {
	Disclosure Disclosure
	// Match, if set, is asked about protocols that have no handler under their own name.
	Match atomic.Pointer[func(protocol string) *Handler]

	mu      sync.RWMutex
	entries []*Entry
	served  []*Entry // of those, the ones with a handler
	version uint64
	byName  map[string]*Entry
	builtin map[string]*Entry // have no number, and give way to an entry of the same name
}

// Builtin registers a protocol with a static id that the node serves of itself.
func (t *Handlers) Builtin(protocol string, serve func(context.Context, Stream) error) {
	e := &Entry{Protocol: protocol}
	e.handler.Store(&Handler{Stream: serve, Demand: message.Encrypted | message.CongestionControl})
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.builtin == nil {
		t.builtin = map[string]*Entry{}
	}
	t.builtin[protocol] = e
}

// Disclosed returns the protocols that identify lists, the built-in ones first.
func (t *Handlers) Disclosed() []string {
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
func (t *Handlers) Set(protocol string, h *Handler) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.byName[protocol]
	wasBuiltin := e == nil && t.builtin[protocol] != nil
	if e == nil {
		if t.byName == nil {
			t.byName = map[string]*Entry{}
		}
		e = &Entry{Protocol: protocol, Number: int64(len(t.entries) + 1)}
		t.entries, t.byName[protocol] = append(t.entries, e), e
	}
	if had := e.handler.Swap(h) != nil; had == (h != nil) {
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

func byNumber(a, b *Entry) int { return cmp.Compare(a.Number, b.Number) }

// Named returns a protocol's entry, or nil.
func (t *Handlers) Named(protocol string) *Entry {
	t.mu.RLock()
	e := cmp.Or(t.byName[protocol], t.builtin[protocol])
	t.mu.RUnlock()
	if match := t.Match.Load(); match != nil && e.Handler() == nil && CheckProtocol(protocol) == nil {
		e = &Entry{Protocol: protocol}
		e.handler.Store((*match)(protocol))
	}
	return e
}

// Numbered returns the entry with that number, or nil.
func (t *Handlers) Numbered(n int64) *Entry {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if n < 1 || n > int64(len(t.entries)) {
		return nil
	}
	return t.entries[n-1]
}

// Count returns how many protocols have a handler, apart from the built-in ones.
func (t *Handlers) Count() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.served)
}

// Version returns a number that changes with the set of those protocols.
func (t *Handlers) Version() uint64 {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.version
}

// Served returns up to most of their entries, the wanted ones first, and whether that is all.
func (t *Handlers) Served(wanted iter.Seq[string], most int) (served []*Entry, all bool) {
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

// Handle runs a message handler. Its error is counted and logged, and a panic
// becomes ErrPanicked.
func (e *Env) Handle(ctx context.Context, h *Handler, m *Message) (err error) {
	err = ErrPanicked // until the handler returns, which spares the hot path a call of recover
	defer func() {
		if err != nil {
			err = e.failed(m.ctx.Peer(), m.protocol, err, recover())
		}
	}()
	return h.Message(ctx, m)
}

// HandleStream is Handle for a stream.
func (e *Env) HandleStream(ctx context.Context, h *Handler, s Stream) (err error) {
	defer func() {
		if panicked := recover(); panicked != nil || err != nil {
			err = e.failed(s.Session().Identity().Peer, s.Protocol(), err, panicked)
		}
	}()
	return h.Stream(ctx, s)
}

func (e *Env) failed(from peer.ID, protocol string, err error, panicked any) error {
	e.Router.Drop(drop.HandlerFailed)
	if panicked != nil {
		e.Logger.Error("handler panicked", "peer", from, "protocol", protocol, "panic", panicked, "stack", string(debug.Stack()))
		return ErrPanicked
	}
	e.Logger.Debug("handler failed", "peer", from, "protocol", protocol, "error", err)
	return err
}
