// Package pack merges small messages into chunks that fill a packet, and splits
// large ones across chunks, so that the layers below work once a packet. It is a
// channel's send queue. Boundaries are kept.
//
// A chunk is a run of entries. Each begins with a uvarint: 0 for a fragment, and otherwise
// one more than the length of the whole message that follows. A fragment goes on with four
// uvarints: its message's number and size, and its own offset and length. If its
// bytes are missing, the message has expired.
//
// Going down, a chunk has the typed keys of its messages, so only messages with the same
// [message.Values] share one. Coming up, a message has those of the chunk that completed it.
package pack

import (
	"time"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// Packed is the property of a channel that takes messages of any size up to the limit, and
// batches small ones.
var Packed = message.NewProperty("packed")

// Layer provides [Packed]. Every channel of a node has it.
type Layer struct{}

// Spec implements route.Layer.
func (*Layer) Spec() route.Spec {
	return route.Spec{Name: "pack", Needs: message.Acknowledged, Provides: Packed, Depth: route.DepthPack, MTU: wire.MaxMessage + wire.Envelope}
}

// Open implements route.Layer.
func (*Layer) Open(h *route.Hop) (route.Stage, error) {
	need := h.Need().Props
	s := &stage{hop: h, reliable: need.Has(message.Reliable), ordered: need.Has(message.Ordered), limit: wire.MaxUnreliable + wire.Envelope}
	if s.reliable {
		s.limit = wire.MaxMessage + wire.Envelope
	}
	s.intake.Account, _ = budget.Key.Get(h.Context())
	Key.Set(h.Context(), s)
	return s, nil
}

// A Stage is the layer on one channel, as that channel's endpoint sees it. It needs the connection's lock.
type Stage interface {
	// Intake returns the channel's account of the large messages that it receives.
	Intake() *budget.Intake
	// WholeChunk returns the size of a message that fills a large chunk, or 0 if chunks are small.
	WholeChunk() int
	// Queued returns the bytes that wait to be sent, or to be acknowledged.
	Queued() int
	// Unsent returns the memory taken by what waits to be sent.
	Unsent() int
	// DropWaiting drops an unreliable channel's messages that have not begun to leave.
	DropWaiting()
}

// Key holds the Stage, in the context above it.
var Key = message.NewKey[Stage]("pack")

func (s *stage) Intake() *budget.Intake { return &s.intake }

type stage struct {
	hop               *route.Hop
	reliable, ordered bool
	limit             int // the size of the largest message

	// The send queue: queue.go.
	chunks     queue.Ring[chunk]
	open       *chunk   // the last chunk, if more may be added to it
	chunkSize  int      // of a full chunk, when the last was made
	queued     int      // the chunks' sizes together
	overBudget bool     // the connection or the node has too much queued
	nextNumber uint32   // for the next message that is split
	buffers    [][]byte // spare, while the channel is busy

	// Sending and acknowledgements: send.go.
	out        message.Message
	midMessage bool // the last chunk sent left a message unfinished
	sent       queue.Ring[sentChunk]
	kept       int       // the sizes of those that are unacked
	firstToken uint64    // of the first chunk in sent
	partLost   bool      // a fragment of the next message to be settled did not arrive
	expireAt   time.Time // when the first chunk in the queue expires

	// Reassembly: unpack.go.
	partials []*partial
	overhead int // what the partials cost besides their data
	spare    *partial
	scratch  []byte // for the next small message that straddles two chunks

	// Memory for large messages: reserve.go.
	intake   budget.Intake
	progress progress
	checkAt  time.Time // when checkStalls is due
	closed   bool      // the channel was closed to refuse a message
}

func (s *stage) schedule() { s.hop.SetDeadline(wait.Earliest(s.expireAt, s.checkAt)) }

// Tick checks the large messages that are arriving, and wakes the chain so that Pull drops
// what has expired.
func (s *stage) Tick() {
	s.expireAt = time.Time{}
	if !s.checkAt.IsZero() && !s.hop.Now().Before(s.checkAt) {
		s.checkStalls()
	}
	s.schedule()
	s.hop.Wake()
}

func (s *stage) Close(error) {
	for s.chunks.Len() > 0 {
		pool.Put(s.chunks.At(0).data)
		s.pop()
	}
	s.releaseBuffers()
	for len(s.partials) > 0 {
		s.release(s.remove(len(s.partials) - 1))
	}
}
