// Package retransmit makes a channel reliable. It keeps each message until the path
// reports that it arrived, resends it if it was lost, and discards duplicates.
//
// A frame is a 32-bit number, a count of parts, and the message. The count is zero
// unless the MTU has shrunk below the message since it was made; then the part's
// index follows.
package retransmit

import (
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/base/ranges"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	headerSize = 5
	// window is how far a sender runs ahead of its oldest unacknowledged message. A
	// receiver allows twice that.
	window   = 8192
	partSize = 600 // fits the smallest path, beside a channel's header
	partCost = 64  // what a received part counts for in memory, beyond its bytes
)

// Layer adds reliability to a channel whose path reports what arrives.
type Layer struct{}

// Spec implements route.Layer.
func (Layer) Spec() route.Spec {
	return route.Spec{
		Name:     "retransmit",
		Needs:    message.Acknowledged,
		Provides: message.Reliable,
		Removes:  message.Ordered,
		Cost:     3,
		Depth:    route.DepthRetransmit,
		Overhead: headerSize,
	}
}

// Open implements route.Layer.
func (Layer) Open(h *route.Hop) (route.Stage, error) { return &stage{hop: h}, nil }

type stage struct {
	hop *route.Hop

	// The sender's half, in send.go.
	unacked     queue.Ring[sentMessage] // begins with the oldest that is not acknowledged
	firstNumber uint64                  // of that one
	resends     queue.Ring[token]
	blocked     bool // Room has said no because the window is full

	// The receiver's half, in receive.go.
	received ranges.Set
	parts    map[uint64][][]byte // of the messages that are incomplete, by number
}
