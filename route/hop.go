package route

import (
	"cmp"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/base/keys"
	"github.com/missive/missive/message"
)

// A Hop is a stage's way back into the router, which knows what comes next in
// either direction. Its methods need the connection's lock, which is held
// whenever the router calls the stage.
type Hop struct {
	chain        *Chain
	above, below *Hop
	up           Endpoint // a Stage, unless it tops the chain; nil until that has opened
	down         interface{ Down(*message.Message) error }
	puller       Puller
	gate         Gate // the nearest below
	spec         *Spec
	ctx          message.Context // of messages above the stage
	overhead     int32
	limit        sizeLimit
	heapIndex    int32 // among the connection's deadlines
	// scratch numbers the batch's buffer that Buffer returns. It is zero, for the batch itself,
	// if what the stage sends reaches that untouched.
	scratch int32

	deadline             instant
	held, pinned, queued int
}

var noDeadline time.Time

func (h *Hop) isStage() bool { return h.up != nil && h.spec != &endpointSpec }

func (h *Hop) stage() Stage {
	stage, _ := h.up.(Stage)
	return stage
}

func (h *Hop) set(up Endpoint) {
	h.up = up
	h.puller, _ = up.(Puller)
}

// Down sends m towards the peer. From an endpoint, a message whose context requires more
// than the chain provides is refused with a [*PlanError].
func (h *Hop) Down(m *message.Message) error { return h.down.Down(m) }

// entrance is an endpoint's hop, where messages enter the chain.
type entrance Hop

func (e *entrance) Down(m *message.Message) error {
	if required := m.Context().Required(); required != 0 {
		has := e.ctx.Provided()
		if missing := required &^ has &^ message.MergeSplit; missing != 0 {
			return &PlanError{Over: e.below.spec.Name, Has: has, Missing: missing}
		}
	}
	return e.below.stage().Down(m)
}

// takesPieces reports whether the stage is a layer with a byte stream on top, which takes
// only so much at once.
func (h *Hop) takesPieces() bool {
	return h.below != nil && h.spec.MTU > 0 && h.spec.MTU < message.Unlimited && h.ctx.Provided().Has(message.MergeSplit)
}

// splitter is the hop above such a layer. Stages that write to a byte stream do not ask for its MTU.
type splitter Hop

func (s *splitter) Down(m *message.Message) error {
	limit := s.below.spec.MTU
	for m.Len() > limit {
		data, _ := m.Pop(limit)
		piece := message.New(data)
		piece.Context().SetValues(m.Context().Values())
		err := s.below.stage().Down(piece)
		piece.Release()
		if err != nil {
			return err
		}
	}
	return s.below.stage().Down(m)
}

// Up passes m towards the application.
func (h *Hop) Up(m *message.Message) error {
	if h.above == nil || h.above.up == nil {
		return fmt.Errorf("%w: data before %s was ready", ErrMalformed, h.spec.Name)
	}
	m.Context().Inherit(&h.ctx)
	return h.above.up.Up(m)
}

// Pull asks the stages above to send what they hold, as far as there is room.
func (h *Hop) Pull() {
	for h = h.above; h != nil; h = h.above {
		if h.puller != nil {
			h.puller.Pull()
			return
		}
	}
}

// Wake asks for the chain to be pulled soon. A [Puller] calls it when it has something new to send.
func (h *Hop) Wake() {
	if h.chain.wake != nil {
		h.chain.wake()
		return
	}
	h.chain.conn.wake()
}

// Room reports whether the stages below would take another message with the
// given needs. After a no, the chain is pulled when that may have changed.
func (h *Hop) Room(need message.Props) bool { return h.gate == nil || h.gate.Room(need) }

// MTU returns the size of the largest message that Down takes now.
func (h *Hop) MTU() int {
	if h.limit.overheadVersion != h.chain.conn.overheadVersion {
		h.measure()
	}
	if h.limit.fixed != 0 {
		return int(h.limit.fixed - h.limit.overhead)
	}
	if h.chain.conn.founder != nil && h.chain.sizer != nil {
		return h.chain.sizer.MTU() - int(h.limit.overhead)
	}
	return h.chain.conn.ctx.MTU() - int(h.limit.overhead)
}

// A sizeLimit is what lies between a hop and whatever limits its messages' size: a layer
// with a fixed MTU, the base of a bond's branch, or else the connection.
type sizeLimit struct {
	overheadVersion uint32 // of the connection, when this was measured
	overhead        int32
	fixed           int32
}

func (h *Hop) measure() {
	h.limit = sizeLimit{overheadVersion: h.chain.conn.overheadVersion}
	for below := cmp.Or(h.below, h.chain.trunk); below != h.chain.conn.root.bottom; below = cmp.Or(below.below, below.chain.trunk) {
		h.limit.fixed = int32(min(below.spec.MTU, message.Unlimited))
		if h.limit.fixed != 0 {
			return
		}
		h.limit.overhead += below.overhead
	}
}

// SetOverhead replaces [Spec.Overhead] for this stage.
func (h *Hop) SetOverhead(n int) {
	h.overhead = int32(n)
	h.chain.conn.overheadVersion++
}

// Buffer returns an empty slice with room for n bytes, good until the next Down.
// If the stage lies directly on the transport, a message built in it is not copied again.
func (h *Hop) Buffer(n int) []byte {
	if h.scratch > 0 {
		return h.chain.conn.out.scratch(int(h.scratch)-1, n)
	}
	return h.chain.conn.out.buffer(n)
}

// Conn returns the connection.
func (h *Hop) Conn() *Conn { return h.chain.conn }

// Chain returns the chain.
func (h *Hop) Chain() *Chain { return h.chain }

// Context returns the context that messages inherit when the stage passes them up. It lasts as
// long as the stage, and its parent is that of the stage below.
func (h *Hop) Context() *message.Context { return &h.ctx }

// Need returns what the chain was last asked to provide.
func (h *Hop) Need() *Need { return &h.chain.need }

// Now returns the time. The clock is read once each time the lock is taken.
func (h *Hop) Now() time.Time { return h.chain.conn.clock() }

// SetDeadline asks for one Tick at t, in place of any other. The zero time asks for none.
func (h *Hop) SetDeadline(t time.Time) {
	c, was := h.chain.conn, h.deadline
	h.deadline = c.router.instantOf(t)
	switch {
	case was == h.deadline:
	case was == never:
		c.timed.Push((*timed)(h))
	case t.IsZero():
		c.timed.Remove(int(h.heapIndex))
	default:
		c.timed.Fix(int(h.heapIndex))
	}
	c.arm(t)
}

// Drop counts something that the stage discarded, under a short, fixed reason.
func (h *Hop) Drop(reason string) { h.chain.conn.drop(reason) }

// Fail ends the connection.
func (h *Hop) Fail(cause error) { h.chain.conn.root.Close(cause) }

// Authenticated records who is at the other end, or fails if that is not who was dialled. A
// security layer calls it before Ready: a node refuses a connection on which none has.
func (h *Hop) Authenticated(id peer.ID) error {
	if err := h.chain.need.checkPeer(id); err != nil {
		return err
	}
	h.ctx.SetPeer(id)
	h.chain.conn.ctx.SetPeer(id)
	return nil
}

func (n *Need) checkPeer(id peer.ID) error {
	if n.Peer != "" && n.Peer != id {
		return fmt.Errorf("%w: %w", ErrWrongPeer, keys.MismatchError{Dialled: n.Peer, Reached: id})
	}
	return nil
}

// Ready says that the stage's handshake is done, and opens what lies above. It may be called in Open.
func (h *Hop) Ready() error {
	c := h.chain.conn
	if c.flow != nil && h.spec.Provides.Has(message.Encrypted) {
		c.flow.limited = false
	}
	if c.unproven == h {
		c.unproven = nil
		c.endHandshake()
		if c.root.err != nil { // there was no slot for it
			return c.root.err
		}
		if confirmer, ok := c.root.top.up.(Confirmer); ok {
			confirmer.Confirm()
		}
		return c.root.err // the endpoint may have refused it
	}
	return h.openAbove()
}

func (h *Hop) openAbove() error {
	chain := h.chain
	if chain.top != h { // they are open, and another stage's handshake may be under way
		return nil
	}
	chain.waiting = false
	if chain.opening { // advance goes on when Open returns
		return nil
	}
	return chain.advance()
}

// ReadyEarly opens what lies above while the handshake may still be a replay.
// The connection counts as pending until the stage also calls Ready.
func (h *Hop) ReadyEarly() error {
	h.chain.conn.unproven = h
	return h.openAbove()
}

// Next returns the name of the layer planned above the stage, or "". It passes over those of
// [Need.With], as Replan does: they are not negotiated.
func (h *Hop) Next() string { return h.chain.conn.firstChosen(h.chain.planned) }

func (c *Conn) firstChosen(plan []*layer) string {
	for _, l := range plan {
		if c.with&l.bit == 0 {
			return l.spec.Name
		}
	}
	return ""
}

// Replan changes the plan above a stage that is not yet ready, so that the layer
// with the given name comes next. It is for layers that negotiate.
func (h *Hop) Replan(next string) error {
	c, planner := h.chain, &h.chain.conn.router.planner
	need := c.need
	need.Via = []string{next}
	over := carrier{name: h.spec.Name, has: h.ctx.Provided(), first: planner.index(h.spec.Name, h.spec.Needs) + 1, spent: h.chain.conn.with}
	plan, err := planner.plan(over, need)
	if err != nil {
		return err
	}
	if h.chain.conn.firstChosen(plan) != next {
		return &PlanError{Over: h.spec.Name, Has: h.ctx.Provided(), Layer: next}
	}
	c.planned = plan
	return nil
}

// Branch starts a chain for one channel of a multiplexer, whose stage h is. The
// chain's lowest stage is base, which spec describes: it takes what is sent on the
// channel, and passes what arrives to the returned hop's Up. The router calls wake
// when the channel wants to be pulled.
func (h *Hop) Branch(spec *Spec, base Stage, wake func()) *Hop {
	chain := &Chain{conn: h.chain.conn, trunk: h, wake: wake}
	bottom := &Hop{chain: chain, spec: spec, overhead: int32(spec.Overhead), scratch: h.scratch + 1}
	bottom.ctx.Inherit(&h.ctx)
	bottom.ctx.SetProvided(spec.above(h.ctx.Provided()))
	bottom.set(base)
	chain.sizer, _ = base.(sizer)
	chain.bottom, chain.top = bottom, bottom
	return bottom
}
