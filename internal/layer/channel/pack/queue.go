package pack

// The send queue. Down copies a message into the last chunk if it fits there. Otherwise it
// starts a new chunk, or splits the message across several. Nothing is sent until Pull.

import (
	"cmp"
	"encoding/binary"
	"time"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/message"
)

const (
	maxChunk, largeChunk = 16 << 10, 4 << 10
	// minTrimmed is the least that a trimmed chunk counts for. It covers the bookkeeping.
	minTrimmed = 256
	// A reliable sender waits when its queue holds reliableQueue bytes. An unreliable
	// one never waits: beyond lossyQueue, the oldest chunks are dropped.
	reliableQueue = 256 << 10
	lossyQueue    = 1 << 20
	spareBytes    = 512 << 10
	// A channel may have minKept bytes queued or unacknowledged even when others have filled the buffers.
	minKept = 64 << 10
	// minFragment is the least room in a chunk that is worth splitting a message for.
	minFragment       = 96
	maxLengthPrefix   = 3
	maxFragmentHeader = 1 + 5 + 3*4
	// Messages share a chunk if they expire this close together. All then expire with the first.
	sameExpiry = time.Millisecond
)

type chunk struct {
	data    []byte
	size    int // that data may grow to, and that the chunk counts for
	header  int // the length of the fragment header, if the chunk is one fragment that can expire
	expires time.Time
	staleAt time.Time // if it is unreliable and has no expiry: when it has waited too long
	values  message.Values
	receipts
	unfinished bool // it ends with a fragment that is not its message's last
}

// receipts are those of the messages that end in a chunk. They have one tracker, and their
// tokens count up from the first.
type receipts struct {
	first message.Receipt
	count uint64
}

func (s *stage) Room(message.Props) bool {
	return !s.reliable || s.queued+s.kept < minKept || s.queued < reliableQueue && !s.overBudget
}

func (s *stage) Down(m *message.Message) error {
	size := m.Len()
	c := s.open
	if c != nil && !c.accepts(m) {
		c = nil
	}
	if c == nil || len(c.data)+maxLengthPrefix+size > c.size {
		return s.spill(m, c)
	}
	if size < 0x7f { // its length takes one byte
		c.data = m.AppendTo(append(c.data, byte(size+1)))
		c.addReceipt(m)
		return nil
	}
	c.add(m)
	return nil
}

// accepts reports whether the chunk's receipt, keys and expiry can stand for m's too.
func (c *chunk) accepts(m *message.Message) bool {
	if c.count > 0 && (m.Receipt.To != c.first.To || m.Receipt.Token != c.first.Token+c.count && m.Receipt.To != nil) {
		return false
	}
	if c.values != m.Context().Values() {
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
	c.addReceipt(m)
}

func (c *chunk) addReceipt(m *message.Message) {
	c.count++
	if c.count == 1 {
		c.first = m.Receipt
	}
}

// spill queues a message that does not fit the open chunk c, which may be nil.
func (s *stage) spill(m *message.Message, c *chunk) error {
	if m.Len() > s.limit {
		return &message.TooLargeError{Size: m.Len(), Limit: s.limit}
	}
	s.chunkSize = s.largestChunk()
	if s.open != nil && s.open.values != m.Context().Values() {
		s.trim(s.open)
	}
	// Where one loss holds up everything anyway, a message may as well straddle chunks.
	straddle := s.reliable && s.ordered && m.Expires.IsZero()
	if !straddle || c != nil && (c.size-len(c.data) < minFragment || s.fillsChunk(m.Len())) {
		c = nil
	}
	if c == nil && maxLengthPrefix+m.Len() <= s.chunkSize {
		s.newChunk(m).add(m)
	} else {
		s.split(m, c)
		if !straddle {
			s.open = nil
		}
	}
	for !s.reliable && s.chunks.Len() > 1 && (s.queued > lossyQueue || s.overBudget && s.queued > 2*s.limit) {
		s.discard(drop.QueueFull)
	}
	s.hop.Wake()
	return nil
}

func (s *stage) largestChunk() int { return min(s.hop.MTU(), maxChunk) }

func (s *stage) WholeChunk() int {
	size := s.largestChunk()
	if size < largeChunk {
		return 0
	}
	return size - maxLengthPrefix
}

// fillsChunk reports whether a message is better off in a chunk of its own.
func (s *stage) fillsChunk(size int) bool {
	slack := s.chunkSize - maxLengthPrefix - size
	return s.chunkSize >= largeChunk && slack >= 0 && slack <= s.chunkSize/16
}

// split queues m as fragments. The first goes into c, unless that is nil.
func (s *stage) split(m *message.Message, c *chunk) {
	total := m.Len()
	head, body := m.Headers(), m.Body()
	for offset := 0; offset < total; {
		if c == nil || offset > 0 {
			c = s.newChunk(m)
		}
		n := min(total-offset, c.size-len(c.data)-maxFragmentHeader)
		data := binary.AppendUvarint(append(c.data, 0), uint64(s.nextNumber))
		data = binary.AppendUvarint(data, uint64(total))
		data = binary.AppendUvarint(data, uint64(offset))
		data = binary.AppendUvarint(data, uint64(n))
		if !m.Expires.IsZero() {
			c.header = len(data)
		}
		fromHead := min(n, len(head))
		if fromHead > 0 {
			data = append(data, head[:fromHead]...)
		}
		c.data = append(data, body[:n-fromHead]...) //nolint:gocritic // data began as c.data
		head, body = head[fromHead:], body[n-fromHead:]
		offset += n
		c.unfinished = offset < total
	}
	c.addReceipt(m)
	s.nextNumber++
}

// newChunk adds an empty chunk to the queue, with m's expiry and keys.
func (s *stage) newChunk(m *message.Message) *chunk {
	size := s.chunkSize
	var data []byte
	if n := len(s.buffers); n > 0 && cap(s.buffers[n-1]) >= size {
		data = s.buffers[n-1]
		s.buffers = s.buffers[:n-1]
	} else {
		data = pool.Get(size)
	}
	if m.Len() < size/4 && s.open != nil {
		clear(data[:size]) // brings it into the cache at once, and not a line for each message of a burst
	}
	c := s.chunks.Add()
	c.data = data[:0]
	c.size = size
	c.expires = m.Expires
	if !s.reliable && m.Expires.IsZero() {
		c.staleAt = s.hop.Now().Add(wire.MaxUnreliableWait)
	}
	c.values = m.Context().Values()
	s.open = c
	s.queued += size
	s.overBudget = !s.hop.Queue(size)
	return c
}

// trim moves a chunk that will stay mostly empty into a smaller buffer. Otherwise a few dozen
// small messages, each with keys of its own, would fill the queue.
func (s *stage) trim(c *chunk) {
	size := max(len(c.data), minTrimmed)
	if size > c.size/2 {
		return
	}
	data := pool.Get(size)[:len(c.data)]
	copy(data, c.data)
	s.hop.Queue(size)
	s.recycle(c.data, c.size)
	s.queued -= c.size - size
	c.data, c.size = data, size
}

// recycle frees a chunk's buffer. A busy channel reuses its own, which are in the
// cache; an idle one holds none.
func (s *stage) recycle(data []byte, size int) {
	s.overBudget = !s.hop.Queue(-size)
	if cap(data) >= s.chunkSize && len(s.buffers)*s.chunkSize < spareBytes {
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

func (s *stage) Queued() int {
	size := 0
	for i := range s.chunks.Len() {
		size += len(s.chunks.At(i).data)
	}
	for i := range s.sent.Len() {
		if c := s.sent.At(i); c.state == unacked {
			size += cmp.Or(len(c.lent), c.size)
		}
	}
	return size
}

func (s *stage) Unsent() int { return s.queued }

func (s *stage) DropWaiting() {
	if !s.midMessage {
		for s.chunks.Len() > 0 {
			s.discard(drop.Superseded)
		}
		return
	}
	// The message that has begun goes on, or one that is slower than its successors would never arrive.
	last := 0
	for s.chunks.At(last).unfinished {
		last++
	}
	begun := s.chunks.At(last)
	for s.chunks.Len() > last+1 {
		c := s.chunks.PopBack()
		s.queued -= c.size
		s.recycle(c.data, c.size)
		for i := range c.count {
			s.hop.Drop(drop.Superseded)
			begun.first.Token = max(begun.first.Token, c.first.Token+i) // its receipt now stands for theirs too
		}
	}
	s.open = nil
}

// pop removes the first chunk from the queue. The caller frees its buffer.
func (s *stage) pop() {
	s.queued -= s.chunks.At(0).size
	s.chunks.Drop()
	if s.chunks.Len() == 0 {
		s.open = nil
	}
}
