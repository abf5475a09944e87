package perstream

// The way out. A channel gathers a little while its writer is busy, and the rest waits in the layers
// above until the writer pulls it.

import (
	"time"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/work"
	"github.com/missive/missive/internal/muxer"
	"github.com/missive/missive/message"
)

const (
	// writeBatch is how many bytes a channel gathers.
	writeBatch = 64 << 10
	// packetBatch is how many datagrams a channel gathers.
	packetBatch = 16
	// batchTime is how long those datagrams may take to send. On a slow link it gathers fewer, for
	// here they can neither expire nor be replaced.
	batchTime = 20 * time.Millisecond
)

// Room keeps datagrams back until the channel is accepted, because they would overtake its header.
func (c *channel) Room(message.Props) bool {
	room := len(c.out) < writeBatch && len(c.packets) < c.batch && (c.header >= unanswered || !c.datagram)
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

// gather pulls what Room has refused.
func (c *channel) gather() {
	if c.refused && c.Chain().Err() == nil {
		c.refused = false
		c.hop.Pull()
	}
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
		c.flush()
		c.gather()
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

// flush sends what is gathered, and releases the lock meanwhile.
func (c *channel) flush() {
	out, packets := c.out, c.packets
	c.out, c.packets = nil, nil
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
