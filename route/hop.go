package route

import (
	"cmp"
	"container/heap"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/message"
)

// A Hop is a stage's way back into the router, which knows what comes next in
// either direction. Its methods need the connection's lock, which is held
// whenever the router calls the stage.
type Hop struct {
	conn         *Conn
	chain        *Chain
	above, below *Hop
	stage        Stage // nil for an endpoint
	up           Endpoint
	down         interface{ Down(*message.Message) error }
	puller       Puller
	gate         Gate // the nearest below
	spec         *Spec
	ctx          message.Context // of messages above the stage
	overhead     int
	reach        reach
	deadline     time.Time
	timedAt      int // its place among the connection's deadlines

	held, pinned, queued int
}

var noDeadline time.Time

func (h *Hop) set(stage Stage, up Endpoint) {
	h.stage, h.up = stage, up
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
	return e.below.stage.Down(m)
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

// Wake asks for the chain to be pulled soon.
func (h *Hop) Wake() {
	if h.chain.wake != nil {
		h.chain.wake()
		return
	}
	h.conn.dirty = true
}

// Room reports whether the stages below would take another message with the
// given needs. After a no, the chain is pulled when that may have changed.
func (h *Hop) Room(need message.Props) bool { return h.gate == nil || h.gate.Room(need) }

// MTU returns the size of the largest message that Down takes now.
func (h *Hop) MTU() int {
	if h.reach.shape != h.conn.shape {
		h.measure()
	}
	if h.reach.fixed != 0 {
		return h.reach.fixed - int(h.reach.overhead)
	}
	return h.conn.ctx.MTU() - int(h.reach.overhead)
}

// A reach is what lies between a hop and whatever limits its messages' size: a layer
// with a fixed MTU, or else the connection.
type reach struct {
	shape    uint32 // of the connection, when this was measured
	overhead int32
	fixed    int
}

func (h *Hop) measure() {
	h.reach = reach{shape: h.conn.shape}
	for below := cmp.Or(h.below, h.chain.trunk); below != h.conn.root.bottom; below = cmp.Or(below.below, below.chain.trunk) {
		h.reach.fixed = below.spec.MTU
		if h.reach.fixed != 0 {
			return
		}
		h.reach.overhead += int32(below.overhead)
	}
}

// SetOverhead replaces [Spec.Overhead] for this stage.
func (h *Hop) SetOverhead(n int) {
	h.overhead = n
	h.conn.shape++
}

// Buffer returns an empty slice with room for n bytes, good until the next Down.
// If it is built into a message for the transport, that is not copied again.
func (h *Hop) Buffer(n int) []byte { return h.conn.out.buffer(n) }

// Conn returns the connection.
func (h *Hop) Conn() *Conn { return h.conn }

// Chain returns the chain.
func (h *Hop) Chain() *Chain { return h.chain }

// Context returns the stateful context of messages that arrive above the stage. Its
// parent is that of messages below.
func (h *Hop) Context() *message.Context { return &h.ctx }

// Need returns what the chain was last asked to provide.
func (h *Hop) Need() *Need { return &h.chain.need }

// Now returns the time. The clock is read once each time the lock is taken.
func (h *Hop) Now() time.Time { return h.conn.clock() }

// SetDeadline asks for one Tick at t, in place of any other. The zero time asks for none.
func (h *Hop) SetDeadline(t time.Time) {
	c, was := h.conn, h.deadline
	h.deadline = t
	switch {
	case was.Equal(t):
	case was.IsZero():
		heap.Push(&c.timed, h)
	case t.IsZero():
		heap.Remove(&c.timed, h.timedAt)
	default:
		heap.Fix(&c.timed, h.timedAt)
	}
	c.arm(t)
}

// Drop counts something that the stage discarded, under a short, fixed reason.
func (h *Hop) Drop(reason string) { h.conn.drop(reason) }

// Fail ends the connection.
func (h *Hop) Fail(cause error) { h.conn.root.Close(cause) }

// Authenticated records who is at the other end, or fails if that is not who was dialled.
func (h *Hop) Authenticated(id peer.ID) error {
	if err := h.chain.need.admits(id); err != nil {
		return err
	}
	h.ctx.SetPeer(id)
	h.conn.ctx.SetPeer(id)
	return nil
}

func (n *Need) admits(id peer.ID) error {
	if n.Peer != "" && n.Peer != id {
		return fmt.Errorf("%w: dialled %s, reached %s", ErrWrongPeer, n.Peer, id)
	}
	return nil
}

// Ready says that the stage's handshake is done, and opens what lies above.
func (h *Hop) Ready() error {
	c := h.conn
	if c.unproven == h {
		c.unproven = nil
		c.settle()
		if c.root.err != nil { // there was no place for it
			return c.root.err
		}
		if confirmer, ok := c.root.top.up.(Confirmer); ok {
			confirmer.Confirm()
		}
		return nil
	}
	h.chain.waiting = false
	if h.chain.opening {
		return nil
	}
	return h.chain.advance()
}

// ReadyEarly opens what lies above while the handshake may still be a replay.
// The connection counts as pending until the stage also calls Ready.
func (h *Hop) ReadyEarly() error {
	h.conn.unproven = h
	h.chain.waiting = false
	return h.chain.advance()
}

// Next returns the name of the layer planned above the stage, or "".
func (h *Hop) Next() string {
	if len(h.chain.planned) == 0 {
		return ""
	}
	return h.chain.planned[0].spec.Name
}

// Replan changes the plan above a stage that is not yet ready, so that the layer
// with the given name comes next. It is for layers that negotiate.
func (h *Hop) Replan(next string) error {
	c, planner := h.chain, &h.conn.router.planner
	need := c.need
	need.Via = []string{next}
	plan, err := planner.plan(h.spec.Name, h.ctx.Provided(), need, planner.index(h.spec.Name, h.spec.Needs)+1)
	if err != nil {
		return err
	}
	if plan[0].spec.Name != next {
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
	chain := &Chain{conn: h.conn, trunk: h, wake: wake}
	bottom := &Hop{conn: h.conn, chain: chain, spec: spec, overhead: spec.Overhead}
	bottom.ctx.Inherit(&h.ctx)
	bottom.ctx.SetProvided(spec.above(h.ctx.Provided()))
	bottom.set(base, base)
	chain.bottom, chain.top = bottom, bottom
	return bottom
}
