package yamux

// The library queues what is written, and does not say when it has been sent. A tap
// reads the frame headers that pass, to learn which ping was sent after which bytes.

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/wire/fault"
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

// lastReadTimeout is how long reading goes on after a write has failed.
const lastReadTimeout = time.Second

type header [12]byte

func (h *header) kind() byte { return h[1] }

func (h *header) has(flag uint16) bool { return binary.BigEndian.Uint16(h[2:])&flag != 0 }

func (h *header) stream() uint32 { return binary.BigEndian.Uint32(h[4:]) }

func (h *header) length() uint32 { return binary.BigEndian.Uint32(h[8:]) }

// code returns a reset's error code, for which a data frame has no room.
func (h *header) code() uint32 {
	if h.kind() == typeData {
		return 0
	}
	return h.length()
}

// body returns how many bytes follow the header.
func (h *header) body() int64 {
	if h.kind() != typeData {
		return 0
	}
	return int64(h.length())
}

// A scanner finds the headers in one direction's bytes.
type scanner struct {
	header header
	got    int
	body   int64        // bytes to skip
	onBody func([]byte) // gets those, unless it is nil
}

func (s *scanner) scan(data []byte, found func(*header)) {
	for len(data) > 0 {
		skipped := min(s.body, int64(len(data)))
		if skipped > 0 && s.onBody != nil {
			s.onBody(data[:skipped])
		}
		n := copy(s.header[s.got:], data[skipped:])
		s.body -= skipped
		s.got += n
		data = data[int(skipped)+n:]
		if s.got == len(s.header) {
			s.got = 0
			s.body = s.header.body()
			found(&s.header)
		}
	}
}

// A tap is the connection as the library sees it.
type tap struct {
	net.Conn
	in, out  scanner
	memory   *memory
	overrun  error // ErrOverrun, once too much has arrived; only the reader uses it
	filling  *head // that the arriving frame adds to; only the reader uses it
	liveness *route.Liveness
	timedOut atomic.Bool
	writing  wait.Mutex // held for a whole frame
	writeErr atomic.Pointer[error]

	mu         sync.Mutex
	changed    wait.Cond
	streams    map[uint32]*stream // until they are released and all that they queued is sent
	pings      pings
	lastMissed [2]uint32 // of each end's streams, the last to have had data while it was not among those
	err        error     // why the session ended
}

func (t *tap) Read(b []byte) (int, error) {
	n, err := t.Conn.Read(b)
	t.in.scan(b[:n], t.onReceive)
	if t.overrun != nil {
		return 0, t.overrun
	}
	if writeErr := t.writeErr.Load(); writeErr != nil && errors.Is(err, os.ErrDeadlineExceeded) {
		return n, *writeErr
	}
	return n, err
}

// Write takes one frame.
func (t *tap) Write(b []byte) (int, error) {
	t.writing.Lock()
	defer t.writing.Unlock()
	if t.writeErr.Load() == nil { // or it is not sent
		t.out.scan(b, t.onSend) // first, because the answer may come before Write returns
	}
	n, err := t.send(b)
	if err == nil && t.pingDue() {
		err = t.ping()
	}
	return n, err
}

// send writes a frame, unless a write has failed. It leaves that failure for Read to report, because
// the library would discard what has arrived and is yet to be read, such as the code that the peer
// closed with. The caller holds t.writing.
func (t *tap) send(frame []byte) (int, error) {
	if t.writeErr.Load() != nil {
		return len(frame), nil
	}
	n, err := t.Conn.Write(frame)
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		return n, err
	}
	t.writeErr.Store(new(err))
	_ = t.SetReadDeadline(time.Now().Add(lastReadTimeout)) // fails only once reading does
	return len(frame), nil
}

// Close leaves a connection that has timed out to the muxer's owner, who can name the cause.
func (t *tap) Close() error {
	if t.timedOut.Load() {
		return nil
	}
	return t.Conn.Close()
}

func (t *tap) onSend(h *header) {
	if h.kind() > typeWindowUpdate { // not of a stream
		return
	}
	if h.has(flagRST) { // perhaps of a stream that the library refused
		t.memory.Forget(uint64(h.stream()))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pings.next.bytes += h.body()
	s := t.streams[h.stream()]
	if s == nil {
		return
	}
	s.sent += h.body()
	if h.has(flagFIN) {
		s.sent++
		s.fin = max(s.fin, finSent)
	}
	t.cleanUp(s)
	t.changed.Broadcast()
}

func (t *tap) onReceive(h *header) {
	if h.kind() <= typeWindowUpdate && h.has(flagSYN) {
		t.memory.Open(uint64(h.stream()))
	}
	if h.kind() == typeData {
		t.filling = t.findHead(h.stream())
		size := min(h.body(), largestWindow) // any more ends the connection
		t.overrun = cmp.Or(t.overrun, t.memory.Received(uint64(h.stream()), size))
	}
	if h.kind() != typePing && !h.has(flagFIN|flagRST) {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch s := t.streams[h.stream()]; {
	case h.kind() == typePing && h.has(flagACK):
		t.onPong(h.length())
	case h.kind() > typeWindowUpdate || s == nil:
	case h.has(flagRST):
		s.markReset(fault.PeerReset(uint64(h.code())))
	case s.fin == finSent:
		s.fin = finAnswered
	case s.fin == noFin:
		s.fin = finReceived
	}
	t.changed.Broadcast()
}

func (t *tap) cleanUp(s *stream) {
	if s.released && s.sent >= s.queued {
		delete(t.streams, s.StreamID())
	}
}

// await releases the lock until done holds. It fails if ctx or the session ends first.
func (t *tap) await(ctx context.Context, done func() bool) error {
	err := t.changed.Until(ctx, &t.mu, func() bool { return done() || t.err != nil })
	if err == nil && !done() {
		return t.err
	}
	return err
}
