package quic

// The library does not say when a stream's bytes have been acknowledged, and closing a
// connection destroys those that have not. So a tracker follows the connection's trace.

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/qlog"
	"github.com/quic-go/quic-go/qlogwriter"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/muxer"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

// reordering is how many later packets are acknowledged before one is forgotten. By
// then the library has called it lost, and its bytes are in another.
const reordering = 1024

// ackDelay is well over how long a peer may delay an acknowledgement.
const ackDelay = 100 * time.Millisecond

// A tracker is a connection's qlog recorder. It learns what the peer has acknowledged, and what
// the library holds unread.
type tracker struct {
	liveness *route.Liveness
	unread   muxer.Unread

	mu        sync.Mutex
	changed   wait.Cond
	streams   map[quic.StreamID]*streamState
	inFlight  []piece // in order of packet
	datagrams datagramQueue
	err       error // why the connection ended
}

// A span is bytes of a stream, in which its FIN counts as one.
type span struct{ from, to int64 }

// A piece is a span in a packet that has not been acknowledged.
type piece struct {
	span
	packet qlog.PacketNumber
	state  *streamState
}

// A streamState is what the tracker knows of one stream.
type streamState struct {
	id        quic.StreamID
	data      int64  // bytes written
	written   int64  // and the FIN
	acked     int64  // up to the first gap
	beyond    []span // acknowledged after a gap, in order
	stopped   error  // why no more will be sent, or sent again
	released  bool
	resetCtx  context.Context
	markReset context.CancelCauseFunc
	refuse    func(cause error) // resets the stream
}

func newTracker(context.Context, bool, quic.ConnectionID) qlogwriter.Trace {
	return &tracker{liveness: route.NewLiveness(), streams: map[quic.StreamID]*streamState{}}
}

func (t *tracker) AddProducer() qlogwriter.Recorder { return t }

func (*tracker) SupportsSchemas(schema string) bool { return schema == qlog.EventSchema }

func (*tracker) Close() error { return nil }

func (t *tracker) RecordEvent(event qlogwriter.Event) {
	switch e := event.(type) {
	case qlog.PacketSent:
		if e.Header.PacketType == qlog.PacketType1RTT {
			t.onSent(e.Header.PacketNumber, e.Frames)
		}
	case qlog.PacketReceived:
		if e.Header.PacketType == qlog.PacketType1RTT {
			t.liveness.Received(time.Now(), e.Raw.Length)
			t.onReceived(e.Frames)
		}
	case qlog.DatagramDropped:
		if e.Direction == qlog.DirectionSending {
			t.withdrawDatagram()
		}
	}
}

func (t *tracker) onSent(packet qlog.PacketNumber, frames []qlog.Frame) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, frame := range frames {
		switch f := frame.Frame.(type) {
		case *qlog.StreamFrame:
			p := piece{span{f.Offset, f.Offset + f.Length}, packet, t.streams[f.StreamID]}
			if f.Fin {
				p.to++
			}
			if p.state != nil {
				t.inFlight = append(t.inFlight, p)
			}
		case *qlog.DatagramFrame:
			t.datagrams.onLeft()
		}
	}
}

func (t *tracker) onReceived(frames []qlog.Frame) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, frame := range frames {
		switch f := frame.Frame.(type) {
		case *qlog.AckFrame:
			t.onAck(f)
		case *qlog.StreamFrame:
			t.onStreamFrame(f)
		case *qlog.StopSendingFrame:
			if s := t.streams[f.StreamID]; s != nil && s.stopped == nil {
				s.stopped = fault.PeerReset(uint64(f.ErrorCode))
				t.cleanUp(s)
			}
		case *qlog.ResetStreamFrame:
			if s := t.streams[f.StreamID]; s != nil {
				s.markReset(fault.PeerReset(uint64(f.ErrorCode)))
			}
		}
	}
}

func (t *tracker) onStreamFrame(f *qlog.StreamFrame) {
	s := t.streams[f.StreamID]
	if s == nil {
		return
	}
	if err := t.unread.ReceivedUpTo(uint64(s.id), f.Offset+f.Length); err != nil {
		t.unread.Forget(uint64(s.id))
		go s.refuse(err) // this is the connection's own goroutine
	}
}

func (t *tracker) onAck(ack *qlog.AckFrame) {
	end, largest := 0, ack.LargestAcked()
	for end < len(t.inFlight) && t.inFlight[end].packet <= largest {
		end++
	}
	// Those that stay move up against the later ones, so the cost does not grow with the window.
	start := end
	var run piece // acknowledged pieces that adjoin are settled together
	for _, p := range slices.Backward(t.inFlight[:end]) {
		switch acked := ack.AcksPacket(p.packet); {
		case acked && p.state == run.state && p.to == run.from:
			run.from = p.from
		case acked:
			t.settle(run)
			run = p
		case p.packet+reordering > largest && p.to > p.state.acked:
			start--
			t.inFlight[start] = p
		}
	}
	t.settle(run)
	t.inFlight = t.inFlight[start:]
}

// settle records that p, unless it is zero, has been acknowledged.
func (t *tracker) settle(p piece) {
	if p.state != nil {
		t.liveness.Acked(int(p.to - p.from))
		p.state.onAcked(p.span)
		t.cleanUp(p.state)
	}
}

func (s *streamState) onAcked(acked span) {
	at, _ := slices.BinarySearchFunc(s.beyond, acked, func(x, y span) int { return cmp.Compare(x.from, y.from) })
	switch {
	case at > 0 && s.beyond[at-1].to >= acked.from:
		s.beyond[at-1].to = max(s.beyond[at-1].to, acked.to)
	case at < len(s.beyond) && acked.to >= s.beyond[at].from:
		s.beyond[at] = span{acked.from, max(s.beyond[at].to, acked.to)}
	default:
		s.beyond = slices.Insert(s.beyond, at, acked)
	}
	for len(s.beyond) > 0 && s.beyond[0].from <= s.acked {
		s.acked = max(s.acked, s.beyond[0].to)
		s.beyond = slices.Delete(s.beyond, 0, 1)
	}
}

// cleanUp follows a change to a stream's state.
func (t *tracker) cleanUp(s *streamState) {
	if s.released && s.decided(s.written) {
		delete(t.streams, s.id)
	}
	t.changed.Broadcast()
}

// decided reports whether waiting longer for the bytes up to mark would be of no use.
func (s *streamState) decided(mark int64) bool { return s.acked >= mark || s.stopped != nil }

func (t *tracker) open(id quic.StreamID, refuse func(cause error)) *streamState {
	s := &streamState{id: id, refuse: refuse}
	t.unread.Open(uint64(id))
	s.resetCtx, s.markReset = context.WithCancelCause(context.Background())
	t.mu.Lock()
	defer t.mu.Unlock()
	t.streams[id] = s
	return s
}

func (t *tracker) wrote(s *streamState, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.data += int64(n)
	s.written = s.data
}

func (t *tracker) wroteEnd(s *streamState) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.written = s.data + 1
}

func (t *tracker) release(s *streamState, reset bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unread.Forget(uint64(s.id))
	s.released = true
	if reset && s.stopped == nil {
		s.stopped = fault.ErrReset
	}
	t.cleanUp(s)
}

func (t *tracker) end(cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.err = cause
	t.unread.Close()
	t.datagrams.room.Broadcast()
	t.changed.Broadcast()
}

// await releases the lock until done holds. It fails if ctx or the connection ends first.
func (t *tracker) await(ctx context.Context, done func() bool) error {
	err := t.changed.Until(ctx, &t.mu, func() bool { return done() || t.err != nil })
	if err == nil && !done() {
		return t.err
	}
	return err
}

func (t *tracker) flushOne(ctx context.Context, s *streamState) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	data, mark := s.data, s.written
	err := t.await(ctx, func() bool { return s.decided(mark) })
	if err == nil && s.acked < data {
		// A peer that reads all and then stops may say so before it acknowledges.
		late, cancel := context.WithTimeout(ctx, ackDelay)
		defer cancel()
		_ = t.await(late, func() bool { return s.acked >= data }) // judged below
		err = s.stopped
	}
	if s.acked >= data && ctx.Err() == nil || s.acked >= mark {
		return nil
	}
	return err
}

func (t *tracker) flush(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	marks := make(map[*streamState]int64, len(t.streams))
	for _, s := range t.streams {
		marks[s] = s.written
	}
	for s, mark := range marks {
		if err := t.await(ctx, func() bool { return s.decided(mark) }); err != nil {
			return err
		}
	}
	return nil
}
