// Package pack merges small messages into chunks that fill a packet, and splits
// large ones across chunks, so that the layers below work once a packet. It is a
// channel's send queue. Boundaries are kept.
//
// A chunk is records. Each begins with a uvarint: 0 for a fragment, and otherwise one
// more than the length of the whole message that follows. A fragment goes on with four
// uvarints: its message's number and size, and its own offset and length. If its
// bytes are missing, the message has expired.
package pack

// Down copies a message into the last chunk. Pull sends chunks while there is room
// below. When a chunk is settled, so are its messages, in the order they were sent.

import (
	"encoding/binary"
	"errors"
	"time"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	maxChunk = 16 << 10
	// A reliable sender waits when its queue holds reliableQueue bytes. An unreliable
	// one never waits: beyond lossyQueue, the oldest make room.
	reliableQueue = 256 << 10
	lossyQueue    = 1 << 20
	spareBytes    = 512 << 10
	// minFragment is the least room in a chunk that is worth splitting a message for.
	minFragment       = 96
	maxFragmentHeader = 1 + 5 + 3*4
	// Messages share a chunk if they expire this close together, and then with the first.
	sameExpiry = time.Millisecond
)

// Packed is the property of a channel that takes messages of any size up to the limit, and
// batches small ones.
var Packed = message.NewProperty("packed")

// Layer is the layer.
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
		s.lends = !h.Conn().Context().Provided().Has(message.Reliable)
		s.limit = wire.MaxMessage + wire.Envelope
	}
	s.intake.Account, _ = budget.Key.Get(h.Context())
	budget.IntakeKey.Set(h.Context(), &s.intake)
	return s, nil
}

type stage struct {
	hop               *route.Hop
	reliable, ordered bool
	limit             int
	lends             bool // chunks may have to be resent, and are kept here until they are settled
	out               message.Message
	buffers           [][]byte // spare, while the channel is busy

	chunks  queue.Ring[chunk]
	open    *chunk // the last, if more may be added to it
	queued  int    // the chunks' capacity
	tight   bool   // the connection or the node has too much queued
	number  uint32 // of the next message that is split
	partway bool   // the last chunk sent left a message unfinished

	sent   queue.Ring[fate] // from first on
	first  uint64
	spoilt bool // a fragment of the next message to be settled did not arrive

	expireAt, watchAt time.Time

	intake budget.Intake
	pace   pace
	closed bool // for a message that there was no room for

	partials []*partial
	gaps     int // what they cost besides their data
	spare    *partial
	scratch  []byte // for the next small message that straddles two chunks
}

type chunk struct {
	data    []byte
	size    int // that data may grow to
	header  int // of the fragment that is all of an expiring chunk
	expires time.Time
	run
	unfinished bool // it ends with a fragment that is not its message's last
}

// A run is the receipts of the messages that end in a chunk. Their tokens count up.
type run struct {
	receipt message.Receipt
	count   uint64
}

type fate struct {
	run
	lent           []byte
	size           int
	known, arrived bool
}

func (s *stage) Room(message.Props) bool {
	return !s.reliable || s.queued == 0 || s.queued < reliableQueue && !s.tight
}

func (s *stage) Down(m *message.Message) error {
	size := m.Len()
	c := s.open
	if c != nil && !c.admits(m) {
		c = nil
	}
	if c == nil || len(c.data)+3+size > c.size {
		return s.spill(m, c)
	}
	if size < 0x7f {
		c.data = m.AppendTo(append(c.data, byte(size+1)))
		c.end(m)
		return nil
	}
	c.add(m)
	return nil
}

func (c *chunk) admits(m *message.Message) bool {
	if c.count > 0 && (m.Receipt.To != c.receipt.To || m.Receipt.Token != c.receipt.Token+c.count && m.Receipt.To != nil) {
		return false
	}
	if c.expires == m.Expires { //nolint:staticcheck // only a shortcut, mostly for two zero times
		return true
	}
	later := m.Expires.Sub(c.expires)
	return later >= 0 && later <= sameExpiry
}

func (c *chunk) add(m *message.Message) {
	c.data = m.AppendTo(binary.AppendUvarint(c.data, uint64(m.Len())+1))
	c.end(m)
}

func (c *chunk) end(m *message.Message) {
	c.count++
	if c.count == 1 {
		c.receipt = m.Receipt
	}
}

// spill queues a message that does not fit the open chunk c, which may be nil.
func (s *stage) spill(m *message.Message, c *chunk) error {
	if m.Len() > s.limit {
		return &message.TooLargeError{Size: m.Len(), Limit: s.limit}
	}
	size := min(s.hop.MTU(), maxChunk)
	// Where one loss holds up everything anyway, a message may as well straddle chunks.
	straddle := s.reliable && s.ordered && m.Expires.IsZero()
	if !straddle || c != nil && c.size-len(c.data) < minFragment {
		c = nil
	}
	if c == nil && 3+m.Len() <= size {
		s.newChunk(size, m).add(m)
	} else {
		s.split(m, c, size, straddle)
	}
	for !s.reliable && s.chunks.Len() > 1 && (s.queued > lossyQueue || s.tight && s.queued > 2*s.limit) {
		s.discard(drop.QueueFull)
	}
	s.hop.Wake()
	return nil
}

func (s *stage) split(m *message.Message, c *chunk, size int, straddle bool) {
	total := m.Len()
	head, body := m.Headers(), m.Body()
	for offset := 0; offset < total; c = nil {
		if c == nil {
			c = s.newChunk(size, m)
		}
		n := min(total-offset, c.size-len(c.data)-maxFragmentHeader)
		data := binary.AppendUvarint(append(c.data, 0), uint64(s.number))
		data = binary.AppendUvarint(binary.AppendUvarint(data, uint64(total)), uint64(offset))
		data = binary.AppendUvarint(data, uint64(n))
		if !m.Expires.IsZero() {
			c.header = len(data)
		}
		fromHead := min(n, len(head))
		if fromHead > 0 {
			data = append(data, head[:fromHead]...)
		}
		data = append(data, body[:n-fromHead]...)
		c.data = data
		head, body, offset = head[fromHead:], body[n-fromHead:], offset+n
		c.unfinished = offset < total
		if !c.unfinished {
			c.end(m)
		}
	}
	s.number++
	if !straddle {
		s.open = nil
	}
}

func (s *stage) newChunk(size int, m *message.Message) *chunk {
	var data []byte
	if n := len(s.buffers); n > 0 && cap(s.buffers[n-1]) >= size {
		data, s.buffers = s.buffers[n-1], s.buffers[:n-1]
	} else {
		data = pool.Get(size)
	}
	if m.Len() < size/4 {
		clear(data[:size]) // brings it into the cache at once, and not a line for each message
	}
	c := s.chunks.Add()
	c.data, c.size, c.expires = data[:0], size, m.Expires
	s.open = c
	s.queued += size
	s.tight = !s.hop.Queue(size)
	return c
}

// recycle frees a chunk's buffer. A busy channel reuses its own, which are in the
// cache; an idle one holds none.
func (s *stage) recycle(data []byte, size int) {
	s.tight = !s.hop.Queue(-size)
	if len(s.buffers)*size < spareBytes {
		s.buffers = append(s.buffers, data)
	} else {
		pool.Put(data)
	}
}

func (s *stage) releaseBuffers() {
	for _, data := range s.buffers {
		pool.Put(data)
	}
	clear(s.buffers)
	s.buffers = s.buffers[:0]
}

// pop removes the first chunk.
func (s *stage) pop() {
	s.queued -= s.chunks.At(0).size
	s.chunks.Drop()
	if s.chunks.Len() == 0 {
		s.open = nil
	}
}

func (s *stage) Pull() {
	for s.chunks.Len() > 0 {
		expires := s.chunks.At(0).expires
		expired := !expires.IsZero() && !s.hop.Now().Before(expires)
		if expired && (!s.partway || !s.reliable) {
			s.discard(drop.Expired)
			continue
		}
		if !s.hop.Room(s.hop.Need().Props) {
			if !expires.IsZero() && !expired {
				s.expireAt = expires
				s.schedule()
			}
			break
		}
		s.send(expired)
	}
	s.hop.Pull()
}

// send sends the first chunk, or if it has expired just word of that.
func (s *stage) send(expired bool) {
	c, m := s.chunks.At(0), &s.out
	data, size := c.data, c.size
	f, token := s.await(c)
	switch lend := s.lends && !expired; {
	case lend:
		m.SetStable(data[c.header:])
		f.lent, f.size = data, size
	case expired:
		m.SetData(nil)
	default:
		m.SetData(data[c.header:])
	}
	if c.header > 0 {
		copy(m.Push(c.header), data)
	}
	m.Receipt, m.Expires, s.partway = message.Receipt{}, c.expires, c.unfinished
	s.pop()
	if s.reliable && !expired {
		m.Receipt = message.Receipt{To: s, Token: token}
	}
	err := s.hop.Down(m)
	m.SetData(nil)
	if !s.lends || expired {
		s.recycle(data, size)
	}
	if err != nil {
		if _, shrunk := errors.AsType[*message.TooLargeError](err); s.reliable || !shrunk {
			s.hop.Fail(err)
			return
		}
		s.hop.Drop(drop.TooLarge)
	}
	if !s.reliable || expired {
		s.Settle(token, err == nil && !expired)
	}
}

// discard drops the first chunk.
func (s *stage) discard(reason string) {
	c := s.chunks.At(0)
	s.recycle(c.data, c.size)
	if !s.reliable { // Settle counts the reliable ones
		for range c.count {
			s.hop.Drop(reason)
		}
	}
	_, token := s.await(c)
	s.pop()
	s.Settle(token, false)
}

func (s *stage) await(c *chunk) (f *fate, token uint64) {
	f = s.sent.Add()
	f.run = c.run
	return f, s.first + uint64(s.sent.Len()) - 1
}

// Settle hears a chunk's fate. An unreliable one counts as arrived once it is sent.
func (s *stage) Settle(token uint64, arrived bool) {
	if s.hop.Chain().Err() != nil { // whoever sent has moved on
		return
	}
	f := s.sent.At(int(token - s.first))
	f.known, f.arrived = true, arrived
	if f.lent != nil {
		s.recycle(f.lent, f.size)
	}
	for s.sent.Len() > 0 && s.sent.At(0).known {
		r, arrived := s.sent.At(0).run, s.sent.At(0).arrived
		s.sent.Drop()
		s.first++
		s.settleRun(r, arrived)
	}
	if s.sent.Len() == 0 && s.chunks.Len() == 0 {
		s.releaseBuffers()
	}
}

func (s *stage) settleRun(r run, arrived bool) {
	s.spoilt = s.spoilt || !arrived
	for i := uint64(0); i < r.count; i++ {
		if !s.spoilt {
			i = r.count - 1
		} else if s.reliable {
			s.hop.Drop(drop.Expired)
		}
		message.Receipt{To: r.receipt.To, Token: r.receipt.Token + i}.Settle(!s.spoilt)
		s.spoilt = !arrived && i+1 < r.count
	}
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
