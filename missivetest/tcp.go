package missivetest

// Bytes move from Write into unsent, from there onto the wire as the peer's
// window and the link allow, and off the wire, in order, into the peer's unread.

import (
	"bytes"
	"io"
	"net/netip"
	"slices"
	"syscall"
	"time"
)

const (
	tcpHeaders    = 20 + 20
	segmentSize   = 1500 - tcpHeaders
	sendBuffer    = 64 << 10
	receiveWindow = 1 << 20
)

type segmentKind int

const (
	syn segmentKind = iota
	synAck
	synDone
	payload
	fin
	ack    // count bytes have arrived
	window // count bytes have been read
	reset
)

type segment struct {
	kind  segmentKind
	data  []byte
	count int
	due   time.Duration
}

// A conn is one end of a TCP connection.
type conn struct {
	socket
	host *Host // the interface that it uses
	peer *conn
	link *link // towards peer

	established bool
	broken      bool // reset, by either end

	writing   bool // a Write is under way; others wait for it
	unsent    bytes.Buffer
	inFlight  int
	room      int // what is left of the peer's window
	finWanted bool
	finSent   bool
	wire      []segment
	stalled   bool

	unread bytes.Buffer
	freed  int // read, but not yet given back to the peer's window
	eof    bool
}

func newConn(l *incarnation, h *Host, local, remote netip.AddrPort) *conn {
	c := &conn{host: h, room: receiveWindow}
	c.init(l, "tcp")
	c.local, c.remote = local, remote
	return c
}

func (c *conn) Read(b []byte) (int, error) {
	c.network.clock.Lock()
	defer c.network.clock.Unlock()
	err := c.await("read", &c.reads, func() bool { return len(b) == 0 || c.unread.Len() > 0 || c.eof || c.broken })
	switch {
	case err != nil || len(b) == 0:
		return 0, err
	case c.unread.Len() == 0 && c.eof:
		return 0, io.EOF
	case c.unread.Len() == 0:
		return 0, c.fail("read", syscall.ECONNRESET)
	}
	n := copy(b, c.unread.Next(len(b)))
	c.freed += n
	if c.freed >= receiveWindow/16 && c.alive() {
		c.send(segment{kind: window, count: c.freed})
		c.freed = 0
	}
	return n, nil
}

func (c *conn) Write(b []byte) (int, error) {
	c.network.clock.Lock()
	defer c.network.clock.Unlock()
	if err := c.await("write", &c.writes, func() bool { return !c.writing }); err != nil {
		return 0, err
	}
	c.writing = true
	defer func() {
		c.writing = false
		c.writes.Broadcast()
	}()
	written := 0
	for written < len(b) {
		ready := func() bool { return c.unsent.Len() < sendBuffer || c.broken || c.finWanted }
		if err := c.await("write", &c.writes, ready); err != nil {
			return written, err
		}
		chunk := b[written:min(len(b), written+sendBuffer)]
		if c.alive() && !c.finWanted && c.network.filter.Load() != nil {
			chunk = bytes.Clone(chunk)
			c.network.passes(Packet{From: c.peer.remote, To: c.remote, TCP: true, Data: chunk})
		}
		if c.broken || c.finWanted {
			return written, c.fail("write", syscall.EPIPE)
		}
		c.unsent.Write(chunk)
		written += len(chunk)
		c.pump()
	}
	return written, nil
}

// CloseWrite ends the stream once all that was written has been sent.
func (c *conn) CloseWrite() error { return c.whileOpen("close", c.finish) }

// Close behaves as Linux's does: bytes that are unread, or arrive later, reset
// the connection, and what was not yet sent is lost.
func (c *conn) Close() error {
	return c.whileOpen("close", func() {
		c.markClosed()
		delete(c.host.machine.conns, c)
		if c.unread.Len() > 0 && c.alive() {
			c.abort()
		}
		c.unread = bytes.Buffer{}
		c.finish()
	})
}

func (c *conn) finish() {
	c.finWanted = true
	c.pump()
	c.writes.Broadcast()
}

func (c *conn) alive() bool { return !c.broken && !c.incarnation.killed() }

// stranded reports whether the connection's address is gone, which it then is for ever.
func (c *conn) stranded() bool { return c.local.Addr() != c.host.ip }

// cutOff reports whether nothing passes at this end.
func (c *conn) cutOff() bool { return c.stranded() || c.host.down || c.host.tcpBlocked }

func (c *conn) abort() {
	c.broken = true
	c.send(segment{kind: reset})
}

// pump sends what the peer has room for, keeping just enough in flight to fill the link.
func (c *conn) pump() {
	if !c.alive() {
		return
	}
	size, flight := sendBuffer, receiveWindow
	if c.link.queue.rate > 0 || c.link.Loss > 0 {
		size = segmentSize
	}
	if c.link.queue.rate > 0 {
		flight = c.link.queue.bytesIn(c.roundTrip()) + 4*segmentSize
	}
	for c.unsent.Len() > 0 && c.room > 0 && c.inFlight < flight {
		data := bytes.Clone(c.unsent.Next(min(size, c.room)))
		c.room -= len(data)
		c.inFlight += len(data)
		c.send(segment{kind: payload, data: data})
		c.writes.Broadcast()
	}
	if c.finWanted && !c.finSent && c.unsent.Len() == 0 {
		c.finSent = true
		c.send(segment{kind: fin})
	}
}

func (c *conn) roundTrip() time.Duration {
	return c.link.Delay + c.link.Jitter + c.peer.link.Delay + c.peer.link.Jitter
}

func (c *conn) send(s segment) {
	s.due = c.link.enqueue(len(s.data) + tcpHeaders)
	for s.kind == payload && c.link.Loss < 1 && c.link.chance(c.link.Loss) {
		s.due += c.roundTrip()
	}
	c.wire = append(c.wire, s)
	c.network.clock.at(s.due, c.deliverDue)
}

// deliverDue hands the peer the segments that are due, or stalls until the network changes.
func (c *conn) deliverDue() {
	for !c.stalled && len(c.wire) > 0 && c.wire[0].due <= c.network.clock.now {
		if c.link.cut || c.link.Loss >= 1 || c.cutOff() || c.peer.cutOff() || c.peer.host.machine.off {
			c.stalled = true
			c.network.stalled = append(c.network.stalled, c)
			return
		}
		c.peer.receive(shift(&c.wire))
	}
}

func (c *conn) resume() {
	c.stalled = false
	if c.incarnation.killed() { // a killed socket retransmits nothing, but its host may have sent a reset
		c.wire = slices.DeleteFunc(c.wire, func(s segment) bool { return s.kind != reset })
	}
	c.deliverDue()
}

func (c *conn) receive(s segment) {
	if s.kind == syn {
		c.incarnation = c.host.machine.incarnation // the host may have restarted since the SYN left
	}
	if !c.alive() || c.closed && s.kind == payload {
		if s.kind <= fin {
			c.broken = !c.incarnation.killed() // a killed socket never sees an error
			c.send(segment{kind: reset})
		}
		return
	}
	switch s.kind {
	case syn, synAck, synDone:
		c.onHandshake(s.kind)
	case payload:
		c.unread.Write(s.data)
		c.send(segment{kind: ack, count: len(s.data)})
		c.reads.Broadcast()
	case fin:
		c.eof = true
		c.reads.Broadcast()
	case ack:
		c.inFlight -= s.count
		c.pump()
	case window:
		c.room += s.count
		c.pump()
	case reset:
		c.broken = true
		c.reads.Broadcast()
		c.writes.Broadcast()
	}
}
