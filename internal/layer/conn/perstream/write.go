package perstream

// The way out. A channel gathers a little while its writer is busy, and the rest waits in the layers
// above until the writer pulls it. Bulk is written in turns: QUIC gives each stream that has data one
// packet in rotation, so with many at once the peer would wake a reader for every packet.

import (
	"slices"
	"time"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/work"
	"github.com/missive/missive/internal/muxer"
	"github.com/missive/missive/message"
)

const (
	// A write of bulk bytes or more waits for a turn, and then takes up to turnSize. A
	// smaller one waits for no other channel.
	bulk     = 16 << 10
	turnSize = 64 << 10
	// turnsAtOnce leaves the muxer something to send as a turn ends.
	turnsAtOnce = 2

	// packetBatch is how many datagrams a channel gathers.
	packetBatch = 16
	// batchTime is how long those datagrams may take to send. On a slow link it gathers fewer, for
	// here they can neither expire nor be replaced.
	batchTime = 20 * time.Millisecond
)

// Room keeps datagrams back until the channel is accepted, because they would overtake its header.
func (c *channel) Room(message.Props) bool {
	room := len(c.out) < c.limit && len(c.packets) < c.batch && (c.header >= unanswered || !c.datagram)
	c.refused = c.refused || !room
	return room
}

// growOut makes room for n more bytes.
func (c *channel) growOut(n int) {
	if size := len(c.out) + n; size > cap(c.out) {
		grown := pool.Get(size)[:len(c.out)]
		copy(grown, c.out)
		pool.Put(c.out)
		c.out = grown
	}
}

// gather pulls what Room has refused, until the channel has limit bytes.
func (c *channel) gather(limit int) {
	if !c.refused || c.Chain().Err() != nil {
		return
	}
	if limit > bulk {
		c.growOut(limit + bulk - len(c.out)) // once, and not by doubling
	}
	c.refused = false
	c.limit = limit
	c.hop.Pull()
	c.limit = bulk
}

func (c *channel) startWriter() {
	if !c.writing && c.header != requested {
		c.writing = true
		c.mux.workers.Go(work.Func(c.write))
	}
}

// write opens the stream if need be, sends what is queued, and passes on the channel's end.
func (c *channel) write() {
	conn := c.hop.Conn()
	conn.Lock()
	defer conn.Unlock()
	if c.stream == nil {
		if err := c.openStream(); err != nil {
			c.hop.Fail(muxer.EndCause(err))
			return
		}
	}
	for c.header != unanswered && len(c.out)+len(c.packets) > 0 {
		switch {
		case len(c.out) < bulk || c.urgent:
			c.flush()
		case c.lead > 0:
			c.flushHeader()
		default:
			c.flushInTurn()
		}
		c.gather(bulk)
	}
	if c.end == finishing || c.end == peerFinished {
		conn.Unlock()
		_ = c.stream.CloseWrite() // fails only if the stream has ended anyway
		conn.Lock()
	}
	if c.end != closed {
		c.writing = false
		return
	}
	conn.Unlock()
	_ = c.stream.Close() // the channel has ended
	conn.Lock()
}

// openStream releases the lock while it waits for the muxer.
func (c *channel) openStream() error {
	conn, s := c.hop.Conn(), c.mux
	conn.Unlock()
	stream, err := s.muxer.OpenStream(s.ctx)
	conn.Lock()
	if err != nil {
		return err
	}
	c.stream = stream
	s.startReader(stream, c)
	return nil
}

// flushHeader sends the header ahead of its bulk, for the peer would not wait as long as a turn
// may take to come. It releases the lock meanwhile.
func (c *channel) flushHeader() {
	header := slices.Clone(c.out[:c.lead])
	c.out = slices.Delete(c.out, 0, c.lead)
	c.lead = 0
	c.hop.Conn().Unlock()
	c.send(header, nil)
	c.hop.Conn().Lock()
}

// flushInTurn releases the lock while it waits. Every turn ends, for the peer's readers never stop,
// and a write fails with its connection.
func (c *channel) flushInTurn() {
	c.hop.Conn().Unlock()
	c.mux.turns <- struct{}{}
	c.hop.Conn().Lock()
	c.gather(turnSize)
	c.flush()
	<-c.mux.turns
}

// flush sends what is gathered, and releases the lock meanwhile.
func (c *channel) flush() {
	out, packets := c.out, c.packets
	c.out, c.packets = nil, nil
	c.lead = 0
	var began time.Time
	if len(packets) > 0 { // a stream's bytes need no clock
		began = c.hop.Now()
	}
	c.hop.Conn().Unlock()
	failed := c.send(out, packets)
	pool.Put(out)
	c.hop.Conn().Lock()
	if len(packets) > 0 {
		took := max(c.hop.Now().Sub(began), 1)
		c.batch = int(max(1, min(time.Duration(len(packets))*batchTime/took, packetBatch)))
	}
	for range failed {
		c.hop.Drop(drop.SendFailed)
	}
}

// send returns how many of the packets could not be sent. A stream that fails has
// been closed by the peer, whose reason comes on the control channel.
func (c *channel) send(out []byte, packets [][]byte) (failed int) {
	if len(out) > 0 {
		_, _ = c.stream.Write(out)
	}
	for _, packet := range packets {
		if c.mux.datagrams.SendDatagram(packet) != nil {
			failed++
		}
	}
	return failed
}
