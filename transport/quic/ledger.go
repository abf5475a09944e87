package quic

// The library does not say when a stream's bytes have been acknowledged, and closing a
// connection destroys those that have not. So a ledger follows the connection's trace.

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

// ackDelay is well over how long a peer may sit on an acknowledgement.
const ackDelay = 100 * time.Millisecond

type ledger struct {
	liveness *route.Liveness
	unread   muxer.Unread

	mu       sync.Mutex
	changed  wait.Cond
	accounts map[quic.StreamID]*account
	flying   []piece // in order of packet
	err      error
}

// A span is bytes of a stream, in which its end is one more.
type span struct{ from, to int64 }

// A piece is a span in a packet that has not been acknowledged.
type piece struct {
	span
	packet  qlog.PacketNumber
	account *account
}

// An account is one stream's part of the ledger.
type account struct {
	id       quic.StreamID
	data     int64 // bytes written
	written  int64 // and the end
	arrived  int64
	beyond   []span // acknowledged after a gap, in order
	stopped  error  // no more will be sent, or sent again
	released bool
	aborted  context.Context
	abort    context.CancelCauseFunc
	refuse   func(cause error) // resets the stream
}

func newLedger(context.Context, bool, quic.ConnectionID) qlogwriter.Trace {
	return &ledger{liveness: route.NewLiveness(), accounts: map[quic.StreamID]*account{}}
}

func (l *ledger) AddProducer() qlogwriter.Recorder { return l }

func (*ledger) SupportsSchemas(schema string) bool { return schema == qlog.EventSchema }

func (*ledger) Close() error { return nil }

func (l *ledger) RecordEvent(event qlogwriter.Event) {
	switch e := event.(type) {
	case qlog.PacketSent:
		if e.Header.PacketType == qlog.PacketType1RTT {
			l.sent(e.Header.PacketNumber, e.Frames)
		}
	case qlog.PacketReceived:
		if e.Header.PacketType == qlog.PacketType1RTT {
			l.liveness.Received(time.Now(), e.Raw.Length)
			l.received(e.Frames)
		}
	}
}

func (l *ledger) sent(packet qlog.PacketNumber, frames []qlog.Frame) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, frame := range frames {
		if f, ok := frame.Frame.(*qlog.StreamFrame); ok && l.accounts[f.StreamID] != nil {
			p := piece{span{f.Offset, f.Offset + f.Length}, packet, l.accounts[f.StreamID]}
			if f.Fin {
				p.to++
			}
			l.flying = append(l.flying, p)
		}
	}
}

func (l *ledger) received(frames []qlog.Frame) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, frame := range frames {
		switch f := frame.Frame.(type) {
		case *qlog.AckFrame:
			l.acknowledged(f)
		case *qlog.StreamFrame:
			l.arrived(f)
		case *qlog.StopSendingFrame:
			if a := l.accounts[f.StreamID]; a != nil && a.stopped == nil {
				a.stopped = muxer.PeerReset(uint64(f.ErrorCode))
				l.tidy(a)
			}
		case *qlog.ResetStreamFrame:
			if a := l.accounts[f.StreamID]; a != nil {
				a.abort(muxer.PeerReset(uint64(f.ErrorCode)))
			}
		}
	}
}

func (l *ledger) arrived(f *qlog.StreamFrame) {
	a := l.accounts[f.StreamID]
	if a == nil {
		return
	}
	if err := l.unread.ReceivedUpTo(uint64(a.id), f.Offset+f.Length); err != nil {
		l.unread.Forget(uint64(a.id))
		go a.refuse(err) // this is the connection's own goroutine
	}
}

func (l *ledger) acknowledged(ack *qlog.AckFrame) {
	end, largest := 0, ack.LargestAcked()
	for end < len(l.flying) && l.flying[end].packet <= largest {
		end++
	}
	// Those that stay move up against the later ones, so the cost does not grow with the window.
	start := end
	for _, p := range slices.Backward(l.flying[:end]) {
		if !ack.AcksPacket(p.packet) && p.packet+reordering > largest && p.to > p.account.arrived {
			start--
			l.flying[start] = p
		} else if ack.AcksPacket(p.packet) {
			l.liveness.Acked(int(p.to - p.from))
			p.account.credit(p.span)
			l.tidy(p.account)
		}
	}
	l.flying = l.flying[start:]
}

func (a *account) credit(s span) {
	at, _ := slices.BinarySearchFunc(a.beyond, s, func(x, y span) int { return cmp.Compare(x.from, y.from) })
	switch {
	case at > 0 && a.beyond[at-1].to >= s.from:
		a.beyond[at-1].to = max(a.beyond[at-1].to, s.to)
	case at < len(a.beyond) && s.to >= a.beyond[at].from:
		a.beyond[at] = span{s.from, max(a.beyond[at].to, s.to)}
	default:
		a.beyond = slices.Insert(a.beyond, at, s)
	}
	for len(a.beyond) > 0 && a.beyond[0].from <= a.arrived {
		a.arrived = max(a.arrived, a.beyond[0].to)
		a.beyond = slices.Delete(a.beyond, 0, 1)
	}
}

// tidy follows a change to an account.
func (l *ledger) tidy(a *account) {
	if a.released && a.known(a.written) {
		delete(l.accounts, a.id)
	}
	l.changed.Broadcast()
}

// known reports whether waiting longer for the bytes up to mark would be of no use.
func (a *account) known(mark int64) bool { return a.arrived >= mark || a.stopped != nil }

func (l *ledger) open(id quic.StreamID, refuse func(cause error)) *account {
	a := &account{id: id, refuse: refuse}
	l.unread.Open(uint64(id))
	a.aborted, a.abort = context.WithCancelCause(context.Background())
	l.mu.Lock()
	defer l.mu.Unlock()
	l.accounts[id] = a
	return a
}

func (l *ledger) wrote(a *account, n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a.data += int64(n)
	a.written = a.data
}

func (l *ledger) wroteEnd(a *account) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a.written = a.data + 1
}

func (l *ledger) release(a *account, reset bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unread.Forget(uint64(a.id))
	a.released = true
	if reset && a.stopped == nil {
		a.stopped = fault.ErrReset
	}
	l.tidy(a)
}

func (l *ledger) end(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.err = cause
	l.unread.Close()
	l.changed.Broadcast()
}

// await waits, under the lock, until done holds.
func (l *ledger) await(ctx context.Context, done func() bool) error {
	for !done() {
		if l.err != nil {
			return l.err
		}
		if err := l.changed.Wait(ctx, &l.mu); err != nil {
			return err
		}
	}
	return nil
}

func (l *ledger) flushOne(ctx context.Context, a *account) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	data, mark := a.data, a.written
	err := l.await(ctx, func() bool { return a.known(mark) })
	if err == nil && a.arrived < data {
		// A peer that reads all and then stops may say so before it acknowledges.
		late, cancel := context.WithTimeout(ctx, ackDelay)
		defer cancel()
		_ = l.await(late, func() bool { return a.arrived >= data }) // judged below
		err = a.stopped
	}
	if a.arrived >= data && ctx.Err() == nil || a.arrived >= mark {
		return nil
	}
	return err
}

func (l *ledger) flush(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	marks := make(map[*account]int64, len(l.accounts))
	for _, a := range l.accounts {
		marks[a] = a.written
	}
	for a, mark := range marks {
		if err := l.await(ctx, func() bool { return a.known(mark) }); err != nil {
			return err
		}
	}
	return nil
}
