// Package typed sends Go structs as a protocol's messages, between programs that
// need not be of the same version.
//
// Make a [Protocol] on each node, and register its types with [Register] and
// [RegisterRequest]. A type's name and description cross the wire once for each
// reliable, ordered channel; after that a message is a small number and its fields. Fields and types
// may be added and removed. A message of an unknown type is skipped and counted.
package typed

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/message"
)

// What one protocol may register, and so what a peer may define on one channel.
const (
	maxTypes       = 1024
	maxName        = 255
	maxDescription = 256 << 10 // in all
)

// Conditions, for errors.Is. The error that wraps one names the type.
var (
	// ErrUnknownType means that the peer has no handler for a request's type.
	ErrUnknownType = errors.New("unknown type")
	// ErrIncompatible means that a value does not fit the type that receives it.
	ErrIncompatible = errors.New("incompatible type")
)

// Config describes a protocol. The zero value is gob, with every guarantee.
type Config struct {
	// Codec must be the same at both ends. Nil is [Gob].
	Codec Codec
	// Options apply to all that is sent. Those that are a [missive.Term] apply to handlers too.
	// With [missive.Latest] a message replaces only those of its own type, types have no order
	// among them, and requests are merely unreliable.
	Options []missive.Option
	// OnError, if set, is called for each message that was received and could not be
	// decoded. It may be called concurrently.
	OnError func(from peer.ID, err error)
}

// A Protocol is a set of types, on one node. It is safe for concurrent use.
type Protocol struct {
	node   *missive.Node
	name   string
	config Config
	// numbered is set if a definition is sure to arrive before the values that need it.
	numbered       bool
	latest, noWait bool // are among the options

	mu              sync.RWMutex
	types           map[string]*entry
	described       int // bytes
	outlets         map[outletKey]*outlet
	deliveryErrors  map[peer.ID]error // what the next Send is to report
	stats           Stats
	serving, closed bool
}

// Stats counts the messages that a protocol has received and not handled.
type Stats struct {
	// Unknown counts, by name, those whose type had no handler. Past 1,024 names, and
	// for a kind of frame from a later version, the name is "".
	Unknown map[string]uint64
	// Incompatible counts those that did not fit their type, and Malformed the rest.
	Incompatible, Malformed uint64
}

// New returns the protocol with that name on node. The node serves it, as by
// [missive.Node.Handle], once one of its types has a handler.
func New(node *missive.Node, name string, config Config) (*Protocol, error) {
	if err := wire.CheckProtocol(name); err != nil {
		return nil, err
	}
	if config.Codec == nil {
		config.Codec = Gob
	}
	p := &Protocol{
		node: node, name: name, config: config,
		numbered: missive.Guarantees(config.Options...).Has(message.Reliable | message.Ordered),
		types:    map[string]*entry{}, outlets: map[outletKey]*outlet{}, deliveryErrors: map[peer.ID]error{},
		stats: Stats{Unknown: map[string]uint64{}},
	}
	p.latest = slices.Contains(config.Options, missive.Option(missive.Latest))
	p.noWait = slices.Contains(config.Options, missive.Option(missive.NoWait))
	return p, nil
}

// serve registers the protocol with the node. That is put off until a type has a handler, since
// a node that only dials keeps its connections open for as long as it serves anything.
func (p *Protocol) serve() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.serving || p.closed {
		return
	}
	var terms []missive.HandleOption
	for _, option := range p.config.Options {
		if term, ok := option.(missive.Term); ok {
			terms = append(terms, term)
		}
	}
	p.node.Handle(p.name, p.receive, terms...)
	p.serving = true
}

// Stats returns the counts so far.
func (p *Protocol) Stats() Stats {
	p.mu.RLock()
	defer p.mu.RUnlock()
	stats := p.stats
	stats.Unknown = maps.Clone(stats.Unknown)
	return stats
}

// Close stops serving the protocol, and closes its channels. What was sent still goes
// out, and [missive.Node.Flush] covers it. Closing the node is enough without it.
func (p *Protocol) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.serving {
		p.node.Handle(p.name, nil)
	}
	p.serving = false
	p.closed = true
	for _, o := range p.outlets {
		p.closeOutlet(o)
	}
	return nil
}
