// Package mux is the contract between a session and the layers that negotiate
// and multiplex its connection. Every call is made under the connection's lock.
package mux

import (
	"github.com/missive/missive/internal/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// A Party is one end of multiselect 2.
type Party interface {
	// Request returns what to open with, or nil if this end responds. If eager,
	// the connection may be used before the response has come.
	Request() (request *pb.ConnectionRequest, eager bool)
	// Respond answers a request, which is nil if it could not be read.
	Respond(request *pb.ConnectionRequest, malformed error) *pb.ConnectionResponse
	// Responded takes the answer to our request.
	Responded(*pb.ConnectionResponse) error
	// Failed says that the connection ended before the layers above were opened.
	Failed(cause error)
}

// PartyKey holds the Party, in the options of the need that multiselect is planned for.
var PartyKey = message.NewKey[Party]("multiselect party")

// An ID names a channel within a connection, and is never used again. Its lowest bit
// is set if the responder opened the channel. The next is set for channels that come
// and go, so that those which last keep small ids. The rest count from 1.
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

// A Muxer is the stage of a layer that provides prop.Multiplexed.
type Muxer interface {
	// Serve names the owner, before anything has arrived.
	Serve(Owner)
	// Open makes a channel: a new one of ours, or one that the peer has asked for.
	// It ends when its chain is closed.
	Open(id ID, priority int) Channel
	// Refuse forgets a channel that the peer has asked for, or is about to.
	Refuse(id ID)
}

// A Channel is the foot of one protocol's chain.
type Channel interface {
	Chain() *route.Chain
	// Announce sends the header that opens or accepts the channel. After one with
	// a payload or alternatives, nothing follows until the peer has accepted.
	Announce(*pb.StreamHeader) error
}

// An Owner is the session on top of a muxer.
type Owner interface {
	// Header takes a header from the peer, once. Before it returns, one that opens a
	// channel has been met with Open or Refuse. An error ends the connection.
	Header(id ID, header *pb.StreamHeader) error
}
