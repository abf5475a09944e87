package webtransport

// The library says neither what the peer has acknowledged, nor what it holds unread, nor when a
// datagram has left. Its qlog events do.

import (
	"context"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/qlog"
	"github.com/quic-go/quic-go/qlogwriter"

	"github.com/missive/missive/route"
)

const (
	// queuedDatagrams is how many may wait in the library, where a newer one cannot replace them.
	queuedDatagrams = 4
	// lostAfter is how many later packets are acknowledged before one is forgotten. Its bytes have
	// long been sent again by then.
	lostAfter = 1024
)

// A trace follows one connection.
type trace struct {
	liveness  *route.Liveness
	initiator quic.StreamID // the lowest bit of the streams that we open
	datagrams chan struct{} // holds one for each that has yet to leave

	mu       sync.Mutex
	streams  map[quic.StreamID]*streamState
	inFlight []sentFrame // in the order of their packets
	count    func(change, unread int) error
}

// A sentFrame is part of a stream, in a packet that has not been acknowledged.
type sentFrame struct {
	packet   qlog.PacketNumber
	stream   *streamState
	from, to int64
}

func newTrace(_ context.Context, isClient bool, _ quic.ConnectionID) qlogwriter.Trace {
	t := &trace{liveness: route.NewLiveness(), datagrams: make(chan struct{}, queuedDatagrams), streams: map[quic.StreamID]*streamState{}}
	if !isClient {
		t.initiator = 1
	}
	return t
}

func (t *trace) AddProducer() qlogwriter.Recorder { return t }

func (*trace) SupportsSchemas(schema string) bool { return schema == qlog.EventSchema }

func (*trace) Close() error { return nil }

func (t *trace) RecordEvent(event qlogwriter.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch e := event.(type) {
	case qlog.PacketSent:
		for _, frame := range e.Frames {
			t.onSent(e.Header.PacketNumber, frame)
		}
	case qlog.PacketReceived:
		if e.Header.PacketType != qlog.PacketType1RTT { // the handshake numbers its packets apart
			return
		}
		t.liveness.Received(time.Now(), e.Raw.Length)
		for _, frame := range e.Frames {
			t.onReceived(frame)
		}
	case qlog.DatagramDropped:
		if e.Direction == qlog.DirectionSending {
			t.onDatagramGone()
		}
	}
}

func (t *trace) onDatagramGone() {
	select {
	case <-t.datagrams:
	default:
	}
}

func (t *trace) onSent(packet qlog.PacketNumber, frame qlog.Frame) {
	switch f := frame.Frame.(type) {
	case *qlog.DatagramFrame:
		t.onDatagramGone()
	case *qlog.StreamFrame:
		sent := sentFrame{packet, t.streams[f.StreamID], f.Offset, f.Offset + f.Length}
		if f.Fin {
			sent.to++
		}
		if sent.stream != nil {
			t.inFlight = append(t.inFlight, sent)
		}
	}
}

func (t *trace) onReceived(frame qlog.Frame) {
	switch f := frame.Frame.(type) {
	case *qlog.AckFrame:
		t.onAck(f)
	case *qlog.StreamFrame:
		if s := t.streams[f.StreamID]; s != nil && !s.released {
			s.received = max(s.received, f.Offset+f.Length)
			t.recount(s)
		}
	case *qlog.StopSendingFrame:
		if s := t.streams[f.StreamID]; s != nil && s.abandoned == nil {
			s.abandoned = errPeerReset
			t.onProgress(s)
		}
	case *qlog.ResetStreamFrame:
		if s := t.streams[f.StreamID]; s != nil {
			s.onPeerReset(errPeerReset)
		}
	}
}

func (t *trace) onAck(ack *qlog.AckFrame) {
	var missing []sentFrame
	covered := 0
	for _, sent := range t.inFlight {
		if sent.packet > ack.LargestAcked() {
			break
		}
		covered++
		if ack.AcksPacket(sent.packet) {
			t.liveness.Acked(int(sent.to - sent.from))
			sent.stream.onAcked(sent)
			t.onProgress(sent.stream)
		} else if sent.to > sent.stream.acked && sent.packet+lostAfter > ack.LargestAcked() {
			missing = append(missing, sent)
		}
	}
	t.inFlight = t.inFlight[covered-len(missing):]
	copy(t.inFlight, missing)
}
