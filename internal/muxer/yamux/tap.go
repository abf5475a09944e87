package yamux

// The yamux library queues what is written, and does not say when it has left. A tap
// reads the frame headers that pass, to learn which ping left after which bytes.

import (
	"context"
	"encoding/binary"
	"net"
	"sync"
	"sync/atomic"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/muxer"
	"github.com/missive/missive/route"
)

// From the yamux specification.
const (
	typeData         = 0
	typeWindowUpdate = 1
	typePing         = 2

	flagSYN = 1
	flagACK = 2
	flagFIN = 4
	flagRST = 8
)

type header [12]byte

func (h *header) kind() byte { return h[1] }

func (h *header) has(flag uint16) bool { return binary.BigEndian.Uint16(h[2:])&flag != 0 }

func (h *header) stream() uint32 { return binary.BigEndian.Uint32(h[4:]) }

func (h *header) length() uint32 { return binary.BigEndian.Uint32(h[8:]) }

// A scanner finds the headers in one direction's bytes.
type scanner struct {
	header header
	got    int
	body   int64 // bytes to skip
}

func (s *scanner) scan(data []byte, found func(*header)) {
	for len(data) > 0 {
		skipped := min(s.body, int64(len(data)))
		n := copy(s.header[s.got:], data[skipped:])
		s.body, s.got, data = s.body-skipped, s.got+n, data[int(skipped)+n:]
		if s.got == len(s.header) {
			s.got = 0
			if s.header.kind() == typeData {
				s.body = int64(s.header.length())
			}
			found(&s.header)
		}
	}
}

type tap struct {
	net.Conn
	in, out  scanner
	memory   memory
	liveness *route.Liveness
	silent   atomic.Bool // the peer has timed out
	writing  wait.Turn   // for a whole frame

	mu      sync.Mutex
	changed wait.Cond
	streams map[uint32]*yamuxStream // until they are released and their queue has left
	pings   pings
	err     error
}

func (t *tap) Read(b []byte) (int, error) {
	n, err := t.Conn.Read(b)
	t.in.scan(b[:n], t.heard)
	if over := t.memory.check(); over != nil {
		return 0, over
	}
	return n, err
}

// Write takes one frame.
func (t *tap) Write(b []byte) (int, error) {
	t.writing.Lock()
	defer t.writing.Unlock()
	t.out.scan(b, t.said) // first, for the answer may come before Write returns
	n, err := t.Conn.Write(b)
	if err == nil && t.pingDue() {
		err = t.ping()
	}
	return n, err
}

// Close leaves a connection that has timed out to the muxer's owner, who can name the cause.
func (t *tap) Close() error {
	if t.silent.Load() {
		return nil
	}
	return t.Conn.Close()
}

func (t *tap) said(h *header) {
	if h.kind() <= typeWindowUpdate && h.has(flagRST) { // perhaps of a stream that we never saw
		t.memory.forget(h.stream())
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if h.kind() == typeData {
		t.pings.next.bytes += int64(h.length())
	}
	if s := t.streams[h.stream()]; h.kind() <= typeWindowUpdate && s != nil {
		if h.kind() == typeData {
			s.left += int64(h.length())
		}
		if h.has(flagFIN) {
			s.left++
			s.finLeft = true
		}
		t.tidy(s)
		t.changed.Broadcast()
	}
}

func (t *tap) heard(h *header) {
	if h.kind() <= typeWindowUpdate && h.has(flagSYN) {
		t.memory.open(h.stream())
	}
	if h.kind() == typeData {
		t.memory.arrived(h.stream(), h.length())
	}
	if h.kind() != typePing && !h.has(flagFIN|flagRST) {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch s := t.streams[h.stream()]; {
	case h.kind() == typePing && h.has(flagACK):
		t.pong(h.length())
	case h.kind() > typeWindowUpdate || s == nil:
	case h.has(flagRST):
		s.abort(muxer.PeerReset(uint64(h.length())))
	default:
		s.finHeard, s.closedAfterUs = true, s.finLeft
	}
	t.changed.Broadcast()
}

func (t *tap) tidy(s *yamuxStream) {
	if s.released && s.left >= s.queued {
		delete(t.streams, s.StreamID())
	}
}

// await waits, under the lock, until done holds.
func (t *tap) await(ctx context.Context, done func() bool) error {
	for !done() {
		if t.err != nil {
			return t.err
		}
		if err := t.changed.Wait(ctx, &t.mu); err != nil {
			return err
		}
	}
	return nil
}
