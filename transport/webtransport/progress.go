package webtransport

// How far each stream has got, in QUIC's offsets. Those count the preamble that names the session, and
// here a stream's end counts as one byte more.

import (
	"cmp"
	"context"
	"slices"

	"github.com/quic-go/quic-go"
)

// A streamState is guarded by its trace's lock.
type streamState struct {
	id       quic.StreamID
	released bool // the node has closed or reset it

	written    int64
	endWritten bool
	acked      int64         // as far as the first gap
	ackedEarly []sentFrame   // beyond that, by offset
	abandoned  error         // why nothing more will be sent, or sent again
	progress   chan struct{} // nil until someone waits

	received, read int64
	counted        int          // as unread, by the node's meter
	reset          func() error // for when the node has no room for more
	peerReset      context.Context
	onPeerReset    context.CancelCauseFunc
}

// A mark is what a stream had sent at some time.
type mark struct {
	stream    *streamState
	data, all int64 // without its end, and with that if it was written
}

func (s *streamState) mark() mark {
	m := mark{s, s.written, s.written}
	if s.endWritten {
		m.all++
	}
	return m
}

func (m mark) isPending() bool { return m.stream.acked < m.all && m.stream.abandoned == nil }

func (s *streamState) onAcked(f sentFrame) {
	at, _ := slices.BinarySearchFunc(s.ackedEarly, f.from, func(other sentFrame, from int64) int { return cmp.Compare(other.from, from) })
	s.ackedEarly = slices.Insert(s.ackedEarly, at, f)
	joined := 0
	for joined < len(s.ackedEarly) && s.ackedEarly[joined].from <= s.acked {
		s.acked = max(s.acked, s.ackedEarly[joined].to)
		joined++
	}
	s.ackedEarly = slices.Delete(s.ackedEarly, 0, joined)
}

// onProgress wakes those who wait for a stream, and forgets one that is finished. It needs the lock.
func (t *trace) onProgress(s *streamState) {
	if s.progress != nil {
		close(s.progress)
		s.progress = nil
	}
	if s.released && (s.abandoned != nil || s.endWritten && !s.mark().isPending()) {
		delete(t.streams, s.id)
	}
}

// recount tells the node's meter what a stream holds unread. It needs the lock.
func (t *trace) recount(s *streamState) {
	unread := int(max(s.received-s.read, 0))
	if s.released {
		unread = 0
	}
	if t.count == nil || unread == s.counted {
		return
	}
	change := unread - s.counted
	s.counted = unread
	if t.count(change, unread) != nil {
		go s.reset() //nolint:errcheck // it never fails, but this may be the connection's own goroutine
	}
}

func (t *trace) meter(count func(change, unread int) error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.count = count
}

func (t *trace) follow(id quic.StreamID, preamble int64, reset func() error) *streamState {
	s := &streamState{id: id, reset: reset}
	s.peerReset, s.onPeerReset = context.WithCancelCause(context.Background())
	if id&1 == t.initiator {
		s.written = preamble
	} else {
		s.read = preamble
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.streams[id] = s
	return s
}

func (t *trace) onRead(s *streamState, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.read += int64(n)
	t.recount(s)
}

// onWrite counts bytes that are about to be written. It reports false if the stream's end has been.
func (t *trace) onWrite(s *streamState, n int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !s.endWritten {
		s.written += int64(n)
	}
	return !s.endWritten
}

// onUnwritten takes back what a write that failed has left out.
func (t *trace) onUnwritten(s *streamState, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.written -= int64(n)
	t.onProgress(s)
}

// onCloseWrite reports whether the stream's end has yet to be written.
func (t *trace) onCloseWrite(s *streamState) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	isFirst := !s.endWritten
	s.endWritten = true
	return isFirst
}

// release is for a stream that will be read no more. With a cause, it will send no more either.
func (t *trace) release(s *streamState, cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.released = true
	s.abandoned = cmp.Or(s.abandoned, cause)
	t.recount(s)
	t.onProgress(s)
}

// forgetAll is for a connection that has ended.
func (t *trace) forgetAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.streams {
		s.released = true
		t.recount(s)
	}
}

func (t *trace) markOf(s *streamState) mark {
	t.mu.Lock()
	defer t.mu.Unlock()
	return s.mark()
}

// unfinished returns a mark for each stream.
func (t *trace) unfinished() []mark {
	t.mu.Lock()
	defer t.mu.Unlock()
	marks := make([]mark, 0, len(t.streams))
	for _, s := range t.streams {
		marks = append(marks, s.mark())
	}
	return marks
}

// pending returns a channel that is closed when m's stream moves on, or nil if there is nothing to wait for.
func (t *trace) pending(m mark) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := m.stream
	m.all = min(m.all, s.mark().all) // a write may have failed since
	if !m.isPending() {
		return nil
	}
	if s.progress == nil {
		s.progress = make(chan struct{})
	}
	return s.progress
}

// lossOf says why data up to m may not have arrived, or is nil.
func (t *trace) lossOf(m mark) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if m.stream.acked >= m.data {
		return nil
	}
	return m.stream.abandoned
}
