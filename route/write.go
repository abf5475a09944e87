package route

// The way out. Stages push messages into the connection's queue, which copies
// them into one buffer. The writer takes the lock, pulls the chain until that
// buffer holds a batch, lets go of the lock, and hands the batch to the transport.

import (
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/message"
)

const (
	// A batch of datagrams should fit two segmentation offload calls, with room
	// for the packet that is being filled.
	datagramBatch = 86 * 1452
	streamBatch   = 128 << 10
	// maxQueued bounds the queue against stages that ignore Room.
	maxQueued = 32 << 20
)

// A batch is messages laid end to end.
type batch struct {
	data      []byte
	ends      []int
	finishers []Finisher         // for each message, or nil
	messages  []*message.Message // at least as many as ends; kept for reuse
	scratch   [][]byte           // for Hop.Buffer, one for each stage that cannot build in data
}

var batches = sync.Pool{New: func() any { return &batch{data: make([]byte, 0, 4<<10)} }}

// outQueue is the lowest stage of a connection.
type outQueue struct {
	conn     *Conn
	finisher Finisher // for the message on its way down
	batch    *batch   // nil while idle
	refused  bool     // Room has said no since the last pull began
}

func (q *outQueue) buffer(n int) []byte {
	if q.batch == nil {
		q.batch = batches.Get().(*batch)
		q.conn.group.Load().touched = true
	}
	b := q.batch
	b.data = slices.Grow(b.data, n)
	return b.data[len(b.data):]
}

// scratch returns the batch's i-th scratch buffer, empty and with room for n bytes.
func (q *outQueue) scratch(i, n int) []byte {
	q.buffer(0)
	b := q.batch
	for len(b.scratch) <= i {
		b.scratch = append(b.scratch, nil)
	}
	if n > streamBatch { // too much for the pool to keep
		return make([]byte, 0, n)
	}
	b.scratch[i] = slices.Grow(b.scratch[i], n)
	return b.scratch[i]
}

func (q *outQueue) Up(m *message.Message) error { return q.conn.root.bottom.Up(m) }

func (q *outQueue) Room(message.Props) bool {
	limit := streamBatch
	if q.conn.transport.spec.Datagram {
		limit = datagramBatch
	}
	full := q.batch != nil && len(q.batch.data) >= limit
	q.refused = q.refused || full
	return !full
}

func (q *outQueue) Down(m *message.Message) error {
	c := q.conn
	if q.batch != nil && len(q.batch.data) > maxQueued {
		err := fmt.Errorf("%w: %d bytes wait for the transport", ErrLimit, maxQueued)
		c.root.Close(err)
		return err
	}
	if c.flow != nil {
		allowed := c.flow.onSend(m.Len())
		if !allowed {
			c.drop(drop.Unproven)
			return nil
		}
	}
	room, headers := q.buffer(m.Len())[:m.Len()], m.Headers()
	copy(room[len(headers):], m.Body()) // first, for the body may lie where the headers go
	copy(room, headers)
	b := q.batch
	b.data = b.data[:len(b.data)+len(room)]
	own, last := m.Context(), len(b.ends)-1
	if last >= 0 && c.transport.spec.Provides.Has(message.MergeSplit) && b.messages[last].Context().Values() == own.Values() {
		b.ends[last] = len(b.data)
		return nil
	}
	if len(b.ends) == len(b.messages) {
		b.messages = append(b.messages, new(message.Message))
	}
	ctx := b.messages[len(b.ends)].Context()
	b.ends, b.finishers = append(b.ends, len(b.data)), append(b.finishers, q.finisher)
	ctx.Inherit(c.link)
	ctx.SetValues(own.Values())
	if own.Parent() == nil { // a path probe may go to another address
		ctx.SetDestination(own.Destination())
	}
	return nil
}

// A Finisher completes a datagram in place, without changing its size. Calls for one
// connection come one at a time, but not under its lock.
type Finisher interface{ Finish(datagram []byte) }

// DownUnfinished is Down for a message, in memory that the stage may alter, whose
// costly last step can wait. Where it can, the router leaves that to the writer, so
// that the connection is free meanwhile.
func (h *Hop) DownUnfinished(m *message.Message, f Finisher) error {
	c := h.chain.conn
	if h.below != c.root.bottom || !c.transport.spec.Datagram {
		f.Finish(m.Data())
		return h.Down(m)
	}
	c.out.finisher = f
	err := c.out.Down(m)
	c.out.finisher = nil
	return err
}

// writer is a connection in its role as a task.
type writer Conn

func (w *writer) Run() {
	// Senders that are ready to run get to add to the batch. If other tasks wait, each that yielded
	// would take a goroutine of its own.
	if !w.router.workers.Backlogged() {
		runtime.Gosched()
	}
	for (*Conn)(w).writeBatch() {
	}
}

// writeBatch writes once, and reports whether there is more. Until it says no, the
// caller is the connection's only writer.
func (c *Conn) writeBatch() (more bool) {
	c.Lock()
	c.dirty = false
	c.out.refused = false
	if c.root.err == nil {
		c.root.bottom.Pull()
	}
	c.group.Load().sweep()
	if b := c.out.batch; b != nil {
		c.out.batch = nil
		c.Unlock()
		c.send(b)
		c.Lock()
	}
	ended := c.root.err != nil
	more = c.out.batch != nil || !ended && (c.dirty || c.out.refused)
	c.dirty = false
	c.writing = more
	c.Unlock()
	if ended && !more {
		c.release()
	}
	return more
}

func (c *Conn) send(b *batch) {
	messages, start := b.messages[:len(b.ends)], 0
	for i, end := range b.ends {
		messages[i].SetData(b.data[start:end])
		if f := b.finishers[i]; f != nil {
			f.Finish(b.data[start:end])
		}
		start = end
	}
	var err error
	if len(messages) > 0 { // or only its scratch buffers were used
		err = c.transport.Send(messages...)
	}
	for _, m := range messages {
		m.Reset(nil)
	}
	clear(b.finishers)
	b.data, b.ends, b.finishers = b.data[:0], b.ends[:0], b.finishers[:0]
	if cap(b.data) <= 4*streamBatch {
		batches.Put(b)
	}
	if err == nil {
		return
	}
	c.Lock()
	defer c.Unlock()
	// An established path outlives a failure to send, as it does a loss.
	if c.transport.spec.Datagram && c.root.bottom.deadline == never {
		c.drop(drop.SendFailed)
	} else {
		c.lose(err)
	}
}
