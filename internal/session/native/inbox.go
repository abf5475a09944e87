package native

// The reader copies each record into the inbox, and starts a dispatcher if there is
// none. That takes a block of records at a time and runs their handlers without the
// lock: one-way messages itself, in order, and requests each on its own goroutine.

import (
	"time"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/numbered"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/handler"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/record"
	"github.com/missive/missive/message"
)

// holdStep is how much may arrive before the router is told.
const holdStep = 4 << 10

// An inbox is the end of a message channel that accepted it.
type inbox struct {
	channel
	entry *session.Entry
	lane  session.Lane
	// previous is the lane's inbox before this one, until that has drained.
	previous   session.Inbox
	superseded bool // the sender has gone on with a successor
	// sendAccept answers the channel's header. That acknowledges its first message, so it waits
	// for joinLane, and is nil from then on.
	sendAccept func()

	records                 queue.Records
	values                  valueQueue
	limits                  limits // of the dispatcher's next record
	received, held, handled int    // bytes, since the start
	replaced                int    // bytes that count as handled once the dispatcher's block is
	progress                wait.Cond

	dispatcher dispatcherState
	checked    *session.Handler // the last that was found to take this channel's messages
	refused    bool             // a message had no handler, so none after it may have one
	message    *handler.Message // lent to one-way handlers, from the first on

	headerDeadline time.Time // of request 0, or zero
	serving        numbered.Table[served]
	seen           seenRequests
	quota          *session.Quota // from the first request on
}

// A dispatcherState goes back and forth between the first two, until the channel has ended:
//
//	idle ◀──▶ running        idle ──▶ done
type dispatcherState uint8

const (
	dispatcherIdle dispatcherState = iota
	dispatcherRunning
	dispatcherDone
)

func (in *inbox) start(header *pb.StreamHeader, payload []byte) {
	if !in.private() {
		in.lane = in.laneOf(header)
	}
	if timeout := record.Duration(header.GetTimeout()); timeout > 0 {
		in.headerDeadline = in.hop.Now().Add(timeout)
	}
	if in.s.Conn.Proven() {
		in.onProven()
	}
	if payload == nil {
		return
	}
	first, kind := message.New(payload), record.OneWay
	if header.GetIsRequest() {
		kind = record.Request
	}
	record.PushHeader(first, kind, 0)
	in.enqueue(first, record.Times{}, 1)
	in.dispatchIfReady()
}

func (in *inbox) Up(m *message.Message) error {
	times, inner, err := record.CutTimes(m.Data())
	if err != nil {
		return err
	}
	m.SetData(inner)
	kind, _, data, err := in.parse(inner)
	count := uint64(1)
	if err == nil && kind == record.Bundled {
		count, err = record.CountBundled(data)
	}
	switch {
	case err != nil:
		return err
	case kind != record.OneWay && (in.terms.Latest || kind != record.Request && kind != record.Bundled):
		return in.skipRecord()
	case in.err != nil:
		in.hop.Drop(drop.ClosedChannel)
	case in.superseded:
		in.refuseLate()
	case in.dispatcher == dispatcherRunning && in.entry.Handler() == in.checked:
		in.enqueue(m, times, count) // the hot path: nothing to check again, and nobody to wake
	default:
		h := in.handler()
		if h == nil {
			in.refuse()
			break
		}
		in.checked = h
		in.enqueue(m, times, count)
		in.dispatchIfReady()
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

// refuse drops a message whose handler has gone, and resets the channel.
func (in *inbox) refuse() {
	in.hop.Drop(drop.NoHandler)
	in.reset(pb.Reset_UNSUPPORTED, "", fault.ErrUnsupported)
}

// enqueue copies a record that holds count messages.
func (in *inbox) enqueue(m *message.Message, times record.Times, count uint64) {
	if in.terms.Latest && !in.records.Empty() {
		in.dropWaiting()
	}
	if values := m.Context().Values(); values != in.values.last {
		in.received += in.values.push(values, &in.records)
	}
	if times != (record.Times{}) {
		in.received += in.pushLimits(times)
	}
	in.s.enqueued += count
	size := in.records.Push(m.Data())
	if size > budget.Small { // it is a block by itself
		in.packer.Intake().Add(size)
	}
	in.received += size
	if in.received-in.held >= holdStep {
		in.hold()
	}
}

// hold tells the router of all that has been received.
func (in *inbox) hold() {
	in.hop.Hold(in.received - in.held)
	in.held = in.received
}

// dispatchIfReady starts on the queue once the inbox has joined its lane. ReplaySafe messages
// need not wait for that, unless the lane is in use.
func (in *inbox) dispatchIfReady() {
	in.hold()
	if in.sendAccept == nil || in.s.mayRunUnproven(in.terms, in.handler()) && in.s.Env.Lanes.Latest(in.lane) == nil {
		in.dispatch()
	}
}

func (in *inbox) dispatch() {
	if in.dispatcher == dispatcherIdle {
		in.dispatcher = dispatcherRunning
		in.s.Touch()
		in.s.StartTask()
		in.s.Env.Workers.Go(in)
	}
}

// Run is the dispatcher.
func (in *inbox) Run() {
	s := in.s
	s.Conn.Lock()
	var last *served // started late, so that this goroutine can be the one to run it
	for {
		in.awaitPrevious() // an early message may be running when the inbox joins its lane
		if in.records.Empty() {
			break
		}
		block := in.records.Take()
		in.hold()
		size := len(block)
		next := record.NewCursor(block)
		for !next.Done() {
			if last != nil {
				s.Env.Workers.Go(last)
				last = nil
			}
			if number, data, ok := next.Take(record.Request); ok {
				s.dequeued.Add(1)
				last = in.prepare(number, data, &block)
			} else if _, _, ok := next.Take(valuesMarker); ok {
				in.values.pop()
			} else if _, data, ok := next.Take(limitsMarker); ok {
				in.popLimits(data)
			} else {
				in.handleOneWay(&next)
			}
		}
		in.handled += size + in.replaced
		in.replaced = 0
		in.free(block)
		in.progress.Broadcast()
	}
	in.dispatcher = dispatcherIdle
	s.EndTask()
	in.endIfSuperseded()
	in.cleanUp()
	s.signal()
	s.Conn.Unlock()
	if last != nil {
		last.Run()
	}
}

// free lets go of a block, unless a request has taken it and left nil.
func (in *inbox) free(block queue.Block) {
	if len(block) > budget.Small {
		in.packer.Intake().Add(-len(block))
	}
	in.hop.Hold(-len(block))
	block.Free()
}

// wakeDispatcher has a dispatcher that waits for a slot look again at its request.
func (in *inbox) wakeDispatcher() {
	if in.quota != nil && in.dispatcher == dispatcherRunning {
		in.quota.Wake()
	}
}

// handleOneWay takes at least one one-way message from next, and handles it and those that follow
// with the lock released.
func (in *inbox) handleOneWay(next *record.Cursor) {
	s, h := in.s, in.handler()
	switch limits := in.takeLimits(); {
	case s.Cancelled():
		in.hop.Drop(drop.Closing)
	case in.hasPassed(limits.expires):
		in.hop.Drop(drop.Expired)
	case in.refused || h == nil || !s.Conn.Proven() && !h.ReplaySafe:
		in.refused = true
		in.refuse()
	default:
		if in.message == nil {
			in.message = new(handler.Message)
		}
		in.describe(in.message)
		s.Conn.Unlock()
		in.callHandler(h, next)
		s.Conn.Lock()
		return
	}
	next.OneWay()
	s.dequeued.Add(1)
}

// callHandler stops early if h is replaced, or panics, or the session cancels its handlers.
// Failures are logged; the sender does not wait for them.
func (in *inbox) callHandler(h *session.Handler, next *record.Cursor) {
	s, m, entry := in.s, in.message, in.entry
	ctx, values, dequeued := s.HandlerContext(), m.Context().Values(), uint64(0)
	defer func() {
		if panicked := recover(); panicked != nil {
			_ = s.Env.Caller().Failed(m, nil, panicked)
		}
		m.SetData(nil)
		s.dequeued.Add(dequeued)
	}()
	for data, ok := next.OneWay(); ok; data, ok = next.OneWay() {
		m.SetData(data)
		dequeued++
		if next.Done() { // a Close from inside the last handler must find none left
			s.dequeued.Add(dequeued)
			dequeued = 0
		}
		if err := h.Message(ctx, m); err != nil {
			_ = s.Env.Caller().Failed(m, err, nil)
		}
		if entry.Handler() != h || s.Cancelled() {
			return
		}
		m.Context().SetValues(values) // the handler may have set a key
	}
}

// describe gives m the context of the messages that the dispatcher has come to.
func (in *inbox) describe(m *handler.Message) {
	m.Set(in.protocol, nil, nil)
	ctx := m.Context()
	ctx.Inherit(in.hop.Context())
	ctx.SetValues(in.values.current)
	conn := in.s.paths.Latest().Chain().Conn()
	ctx.SetSource(conn.Remote())
	ctx.SetDestination(conn.Context().Source())
}

// cleanUp releases a channel that has ended, once its messages are handled.
func (in *inbox) cleanUp() {
	if in.err == nil || in.dispatcher != dispatcherIdle {
		return
	}
	in.dispatcher = dispatcherDone
	for !in.records.Empty() { // it never joined its lane
		in.free(in.records.Take())
		in.hop.Drop(drop.Unproven)
		in.s.dequeued.Add(1)
	}
	in.hop.Pin(-in.seen.pinned)
	if in.quota != nil {
		in.quota.Leave()
	}
	in.s.Env.Lanes.Leave(in.lane, in)
	in.reset(pb.Reset_DONE, "", in.err)
}

func (in *inbox) onReset(r *pb.Reset) { in.end(in.resetError(r)) }

func (in *inbox) onEnded() {
	for r := range in.serving.All() {
		r.ctx.cancel()
	}
	in.wakeDispatcher()
	in.cleanUp()
}

func (in *inbox) busy() bool { return in.hasUnacked() || in.serving.Len() > 0 || in.private() }
