// Package multiplex is the contract between a native session and the layers that carry
// its channels. Every call is made under the connection's lock.
package multiplex

import (
	"context"
	"fmt"

	"github.com/missive/missive/internal/base/ranges"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// Multiplexed is the property of a connection that carries channels.
var Multiplexed = message.NewProperty("multiplexed")

// Responder says which end this is, in the options of the need that a muxer is planned for.
var Responder = message.NewKey[bool]("responder")

// ErrHeaderLate ends a channel that the peer never learned of.
var ErrHeaderLate = fmt.Errorf("%w: it gave up waiting for the channel's header", route.ErrTimeout)

// An ID names a channel within a connection, and is never used again. Its lowest bit
// is set if the responder opened the channel. The next is set for short-lived channels,
// so that long-lived ones keep small ids. The other bits are a number that counts from 1.
type ID uint64

// The flags in an ID.
const (
	ByResponder ID = 1 << iota
	Transient
	flagBits = iota
)

// NewID returns the n-th id with the given flags.
func NewID(n uint64, flags ID) ID { return ID(n)<<flagBits | flags }

// Number returns the n that the id was made from.
func (id ID) Number() uint64 { return uint64(id >> flagBits) }

// maxGaps bounds the record of used ids against a peer that scatters them.
const maxGaps = 16384

// Used is the ids that may not be opened again. The zero value is empty.
type Used [1 << flagBits]ranges.Set

// Add records id.
func (u *Used) Add(id ID) error {
	set := &u[id&(ByResponder|Transient)]
	set.Add(id.Number(), id.Number()+1)
	if len(*set) > maxGaps {
		return fmt.Errorf("%w: channel ids are scattered", route.ErrLimit)
	}
	return nil
}

// Has reports whether id was added.
func (u *Used) Has(id ID) bool { return u[id&(ByResponder|Transient)].Has(id.Number()) }

// A Muxer is the stage of a layer that provides Multiplexed.
type Muxer interface {
	// Serve names the owner, before anything has arrived.
	Serve(Owner)
	// Open makes a channel: a new one of ours, or one that the peer has asked for.
	// It ends when its chain is closed.
	Open(id ID, priority int, reliable bool) Channel
	// Refuse forgets a channel that the peer has asked for, or is about to.
	Refuse(id ID)
}

// A Drainer is a Muxer whose channels write in the background.
type Drainer interface {
	// Drain waits, with the lock released, until the peer has what they have sent. After
	// it they send no more.
	Drain(ctx context.Context)
}

// A Channel is the bottom of one protocol's chain.
type Channel interface {
	Chain() *route.Chain
	// Announce sends the header that opens or accepts the channel. After one with
	// a payload or alternatives, nothing follows until the peer has accepted. An answer that
	// is a choice among alternatives is overtaken by nothing, for the peer cannot infer it.
	Announce(header *pb.StreamHeader, isChoice bool) error
}

// An Owner is the session that uses a muxer.
type Owner interface {
	// Header takes a header from the peer, once. Before it returns, one that opens a
	// channel has been answered with Open or Refuse. An error ends the connection.
	Header(id ID, header *pb.StreamHeader) error
}
