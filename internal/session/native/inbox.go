package native

// The reader copies each record into the inbox, and starts a dispatcher if there is
// none. That takes a block of records at a time and runs their handlers without the
// lock: one-way messages itself, in order, and requests each on its own goroutine.

import (
	"encoding/binary"
	"fmt"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/handler"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
)

// countStep is how much may arrive before the router is told.
const countStep = 4 << 10

// An inbox is the end of a message channel that accepted it.
type inbox struct {
	channel
	entry *session.Entry
	lane  session.Lane
	// before is the lane's previous inbox, until that has drained.
	before session.Inbox
	// answer accepts the channel. That vouches for its first message, so it waits for join,
	// and is nil from then on.
	answer func()

	records                    queue.Records
	received, counted, handled int              // bytes
	checked                    *session.Handler // the last that was found to take this channel's messages
	dispatching                bool
	message                    handler.Message // lent to one-way handlers

	refused bool // a message had no handler, so none after it may have one

	serving numbered[served]
	spent   spent
	quota   *session.Quota // from the first request on
	tidied  bool
}

func (in *inbox) begin(header *pb.StreamHeader, payload []byte) {
	if in.kind == pb.StreamHeader_MESSAGES {
		in.lane = session.Lane{Peer: in.s.identity.Peer, Protocol: in.protocol, Options: fmt.Sprint(in.terms, header.GetLayers())}
	}
	if in.s.confirmed {
		in.confirm()
	}
	if payload == nil {
		return
	}
	record := []byte{oneWay}
	if header.GetIsRequest() {
		record = binary.AppendUvarint([]byte{request}, 0)
	}
	in.take(append(record, payload...), 1)
}

func (in *inbox) Up(m *message.Message) error {
	record := m.Data()
	kind, _, data, err := in.readRecord(record)
	messages := uint64(1)
	if err == nil && kind == bundled {
		messages, err = countBundled(data)
	}
	switch {
	case err != nil:
		return err
	case kind != oneWay && kind != request && kind != bundled:
		return in.skip()
	case in.err != nil:
		in.hop.Drop(drop.ClosedChannel)
	case in.dispatching && in.entry.Handler() == in.checked:
		in.store(record, messages) // the hot path: nothing to check again, and nobody to wake
	default:
		if h := in.handler(); h == nil {
			in.hop.Drop(drop.NoHandler)
			in.quit(pb.Reset_UNSUPPORTED, "", fault.ErrUnsupported)
		} else {
			in.checked = h
			in.take(record, messages)
		}
	}
	return nil
}

// handler returns the protocol's handler, if it still takes this channel's messages.
func (in *inbox) handler() *session.Handler {
	if h := in.entry.Handler(); h != nil && h.Message != nil && in.hop.Context().Provided().Has(h.Demand) {
		return h
	}
	return nil
}

// refuse drops a queued message whose handler has gone, and tells the sender.
func (in *inbox) refuse() {
	in.refused = true
	in.hop.Drop(drop.NoHandler)
	in.quit(pb.Reset_UNSUPPORTED, "", fault.ErrUnsupported)
}

func (in *inbox) store(record []byte, messages uint64) {
	in.s.taken += messages
	size := in.records.Push(record)
	if size > budget.Small { // it is a block by itself
		in.intake.Add(size)
	}
	in.received += size
	if in.received-in.counted >= countStep {
		in.count()
	}
}

// count tells the router how much is held.
func (in *inbox) count() {
	in.hop.Hold(in.received - in.counted)
	in.counted = in.received
}

func (in *inbox) take(record []byte, messages uint64) {
	in.store(record, messages)
	in.count()
	if in.dispatching {
		return
	}
	if h := in.handler(); in.answer == nil || in.terms.ReplaySafe && h != nil && h.ReplaySafe && in.s.env.Lanes.Latest(in.lane) == nil {
		in.dispatch()
	}
}

func (in *inbox) dispatch() {
	if !in.dispatching {
		in.dispatching = true
		in.s.active = true
		in.s.working++
		in.s.env.Workers.Go(in)
	}
}

// Run is the dispatcher.
func (in *inbox) Run() {
	s := in.s
	s.conn.Lock()
	var last *served // started late, so that this goroutine can be the one to run it
	// An early message may be running when the inbox joins its lane.
	for in.follow(); !in.records.Empty(); in.follow() {
		block := in.records.Take()
		in.count()
		size := len(block)
		for next := (cursor{block: block}); !next.done(); {
			if last != nil {
				s.env.Workers.Go(last)
			}
			if number, data, ok := next.request(); ok {
				s.started.Add(1)
				last = in.admit(number, data, &block)
			} else {
				last, next = nil, in.handleOneWay(next)
			}
		}
		in.handled += size
		in.free(block)
		in.changed.Broadcast()
	}
	in.dispatching = false
	s.working--
	in.tidy()
	s.conn.Unlock()
	if last != nil {
		last.Run()
	}
}

// free lets go of a block, unless a request has taken it and left nil.
func (in *inbox) free(block queue.Block) {
	if len(block) > budget.Small {
		in.intake.Add(-len(block))
	}
	in.hop.Hold(-len(block))
	block.Free()
}

// wakeDispatcher has a dispatcher that waits for a place look again at its request.
func (in *inbox) wakeDispatcher() {
	if in.quota != nil && in.dispatching {
		in.quota.Wake()
	}
}

// handleOneWay handles a run of one-way messages with the lock let go, and returns what follows it.
func (in *inbox) handleOneWay(next cursor) cursor {
	s, m := in.s, &in.message
	in.describe(m)
	confirmed, refused := s.confirmed, in.refused
	s.conn.Unlock()
	cancelled, started := false, uint64(0)
	var h *session.Handler
	for data, ok := next.oneWay(); ok; data, ok = next.oneWay() {
		m.SetData(data)
		started++
		if next.done() { // a Close from inside the last handler must find none left
			s.started.Add(started)
			started = 0
		}
		if h == nil || h != in.entry.Handler() {
			h = in.handler()
		}
		refused = refused || h == nil || !confirmed && !h.ReplaySafe
		cancelled = s.cancelled.Load()
		if refused || cancelled {
			break
		}
		_ = s.env.Handle(s.ctx, h, m) // logged there; the sender does not wait for it
	}
	m.SetData(nil)
	s.started.Add(started)
	s.conn.Lock()
	if cancelled {
		in.hop.Drop(drop.Closing)
	} else if refused {
		in.refuse()
	}
	return next
}

func (in *inbox) describe(m *handler.Message) {
	m.Set(in.protocol, nil, nil)
	m.Context().Inherit(in.hop.Context())
	m.Context().SetSource(in.s.conn.Remote())
	m.Context().SetDestination(in.s.identity.Local)
}

// tidy lets go of a channel that has ended, once its messages are handled.
func (in *inbox) tidy() {
	if in.err != nil && !in.dispatching && !in.tidied {
		in.tidied = true
		for !in.records.Empty() { // it never joined its lane
			in.free(in.records.Take())
			in.hop.Drop(drop.Unproven)
			in.s.started.Add(1)
		}
		in.hop.Pin(-in.spent.pinned)
		if in.quota != nil {
			in.quota.Leave()
		}
		in.s.env.Lanes.Leave(in.lane, in)
		in.quit(pb.Reset_DONE, "", in.err)
	}
	in.s.stir()
}

func (in *inbox) reset(r *pb.Reset) { in.end(in.refusal(r)) }

func (in *inbox) ended() {
	for r := range in.serving.all() {
		r.ctx.cancel()
	}
	in.wakeDispatcher()
	if !in.dispatching {
		in.tidy()
	}
}

func (in *inbox) busy() bool {
	return in.owes() || in.serving.count > 0 || in.kind == pb.StreamHeader_PRIVATE_MESSAGES
}
