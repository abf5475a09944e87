package native

import (
	"context"
	"errors"
	"io"
	"net"

	"github.com/missive/missive/internal/base/stream"
	"github.com/missive/missive/internal/base/work"
	"github.com/missive/missive/internal/layer/channel/credit"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/protocolid"
	"github.com/missive/missive/internal/wire/record"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	// streamPiece is the size of a record of a Write, on a channel whose chunks are small.
	streamPiece = 32<<10 - 8
	// firstQueue is what a new stream may have waiting to be sent.
	firstQueue = 64 << 10
)

// A byteStream is either end of a channel of bytes: reliable, ordered messages whose
// boundaries the reader ignores, and then a Fin. It is the driver of conn, which users hold.
type byteStream struct {
	channel
	conn session.BaseStream

	offer   session.Offer    // if we opened it, until it is accepted
	handler *session.Handler // if the peer did, until it starts
	cancel  context.CancelFunc
	// oneWay says that the header held all the opener's bytes, and that none come back.
	oneWay  bool
	lasting bool // as its handler is

	received     stream.Buffer
	held         int
	finReceived  bool
	writeBlocked bool
}

func (s *Session) newStream(offer session.Offer) *byteStream {
	st := &byteStream{offer: offer}
	st.sentEarly = offer.OneWay || len(offer.Payload) > 0
	st.conn.Init(s, offer.Protocol, s.Conn, st)
	return st
}

// endWithHeader ends both directions of a one-way offer, which needs no Fin.
func (st *byteStream) endWithHeader() {
	st.oneWay = true
	st.finReceived = true
	_ = st.conn.CloseWriteLocked() // sends nothing
}

func (st *byteStream) start(header *pb.StreamHeader, payload []byte) {
	st.conn.Accept(st.protocol)
	st.onData(payload)
	if header.GetOneWay() {
		st.endWithHeader()
	}
	if st.s.Conn.Proven() || st.s.mayRunUnproven(st.terms, st.handler) {
		st.onProven()
	}
}

// onProven starts the handler, unless it has started.
func (st *byteStream) onProven() {
	h, s := st.handler, st.s
	if h == nil || st.err != nil {
		return
	}
	if st.oneWay { // this acknowledges the payload, so it waits until the handler is sure to run
		st.acceptedByReset = true
		s.sendReset(st.id, newReset(pb.Reset_DONE, ""))
	}
	var ctx context.Context
	ctx, st.cancel = context.WithCancel(s.HandlerContext())
	st.handler = nil
	s.StartTask()
	s.Env.Workers.Go(work.Func(func() {
		err := s.Env.HandleStream(ctx, h, &st.conn)
		s.Conn.Lock()
		defer s.Conn.Unlock()
		if err != nil && st.conn.State() != stream.Closed {
			st.abort(resetFor(err))
		}
		st.conn.CloseLocked()
		st.cancel()
		s.EndTask()
		s.signal()
	}))
}

func (st *byteStream) onAccepted(header *pb.StreamHeader) {
	st.protocol = chosenOf(st.offer, header.GetProtocol())
	st.offer = session.Offer{}
	st.conn.Accept(st.protocol)
}

// chosenOf returns which of the offer's protocols the peer's answer names.
func chosenOf(offer session.Offer, answer *pb.ProtocolId) string {
	for _, o := range offer.Alternatives {
		if o.Protocol == protocolid.Name(answer) {
			return o.Protocol
		}
	}
	return offer.Protocol
}

func (st *byteStream) Up(m *message.Message) error {
	kind, _, data, err := st.parse(m.Data())
	switch {
	case err != nil:
		return err
	case kind == record.Fin:
		st.finReceived = true
		st.conn.WakeReaders()
	case kind == record.OneWay:
		st.onData(data)
	default:
		return st.skipRecord()
	}
	return nil
}

func (st *byteStream) onData(data []byte) {
	if st.conn.State() == stream.Closed || st.finReceived || st.err != nil || len(data) == 0 {
		return
	}
	st.received.Push(data)
	st.hold()
	st.conn.WakeReaders()
}

// hold tells the router how much is unread. Once the channel has ended, that is the reader's own.
func (st *byteStream) hold() {
	size := st.received.Size()
	if st.err != nil {
		size = 0
	}
	change := size - st.held
	st.held = size
	st.hop.Hold(change)
}

func (st *byteStream) TryRead(b []byte) (n int, err error) {
	for n < len(b) && !st.received.Empty() {
		n += st.received.Read(b[n:])
	}
	switch {
	case n == len(b) || n > 0:
		st.hold()
		return n, nil
	case st.finReceived:
		return 0, io.EOF
	case st.err != nil:
		return 0, st.err
	case st.s.InterruptsReads(st.lasting):
		return 0, route.ErrClosed
	}
	return 0, stream.ErrWouldBlock
}

func (st *byteStream) TryWrite(b []byte) (int, error) {
	if st.err != nil || len(b) == 0 {
		return 0, st.err
	}
	st.writeBlocked = !st.hasRoom()
	if st.writeBlocked {
		return 0, stream.ErrWouldBlock
	}
	piece := b[:min(len(b), st.recordSize(streamPiece)-1)]
	if err := st.push(record.OneWay, 0, piece, session.PerMessage{}); err != nil {
		return 0, err
	}
	st.flushMark = st.sent
	return len(piece), nil
}

// hasRoom keeps a new stream's queue short until the connection has taken its first window. A program
// that writes each piece on a stream of its own would otherwise never wait, and all its pieces
// would share the link and arrive together, at the end.
func (st *byteStream) hasRoom() bool {
	if st.packer.Unsent() >= firstQueue && credit.InFirstWindow(st.hop.Context()) {
		return false
	}
	return st.channel.hasRoom()
}

// Pull implements route.Puller.
func (st *byteStream) Pull() {
	if st.writeBlocked && st.hasRoom() {
		st.writeBlocked = false
		st.conn.WakeWriters()
	}
}

func (st *byteStream) wake() {
	st.channel.wake()
	st.conn.WakeReaders()
	st.conn.WakeWriters()
}

func (st *byteStream) OnCloseWrite() error {
	switch {
	case st.oneWay || st.err != nil && st.finReceived: // the peer has no use for it
		return nil
	case st.err != nil:
		return st.err
	}
	return st.push(record.Fin, 0, nil, session.PerMessage{})
}

// OnClose stops reading. The channel ends once what was written has arrived.
func (st *byteStream) OnClose(from stream.State) {
	var err error
	if from == stream.Open {
		err = st.OnCloseWrite()
	}
	if err != nil || st.err != nil {
		st.reset(pb.Reset_ABORTED, "", net.ErrClosed)
	}
	st.received.Discard()
	st.hold()
	st.finish()
}

func (st *byteStream) OnReset(code uint32) {
	reset := newReset(pb.Reset_ABORTED, "")
	reset.StreamCode = optional(code)
	st.abort(reset)
}

// resetFor returns the reset that reports a handler's error.
func resetFor(err error) *pb.Reset {
	reset := newReset(pb.Reset_FAILED, fault.Clip(err, fault.MaxText))
	reset.Code = optional(uint32(fault.CodeOf(err)))
	if errors.Is(err, session.ErrBacklogFull) {
		reset = newReset(pb.Reset_LIMIT, limitDetail(session.ErrBacklogFull))
	}
	reset.NotRun = optional(errors.Is(err, session.ErrBacklogFull) || errors.Is(err, session.ErrListenerClosed))
	return reset
}

func (st *byteStream) abort(reset *pb.Reset) {
	st.abandonFlush()
	st.finReceived = false // so that the handler is cancelled
	st.resetWith(reset, fault.ErrReset)
	st.received.Discard()
	st.conn.Fail(st.err)
}

func (st *byteStream) onReset(r *pb.Reset) {
	reopened := st.backtrack(r, st.offer)
	if reopened {
		return
	}
	done, closed := r.GetReason() == pb.Reset_DONE, st.conn.State() == stream.Closed
	st.accepted = st.accepted || done
	if done && len(st.offer.Alternatives) == 0 { // or only the answer can tell which was chosen
		st.conn.Accept(st.protocol)
	}
	// A stream that is still open reports for itself. A peer that has closed it, or has
	// abandoned one that it opened, has no use for the rest.
	if done || !closed && !st.oneWay || !st.ours {
		st.abandonFlush()
	}
	st.end(st.resetError(r))
	if st.ours {
		st.release()
	} else if closed || st.handler != nil {
		st.reset(pb.Reset_DONE, "", st.err)
	}
}

func (st *byteStream) onEnded() {
	if s := st.s; st.ours && !st.accepted && !st.finReceived && (s.refused || s.peerSealed) {
		st.err = fault.NotRun(st.err)
	}
	st.hold()
	st.conn.Refuse(st.err)
	st.conn.MarkDone()
	if st.cancel != nil && !st.finReceived {
		st.cancel()
	}
}

func (*byteStream) busy() bool { return true }
