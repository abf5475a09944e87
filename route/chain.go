package route

import (
	"errors"
	"fmt"
	"slices"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/message"
)

// A Chain is a stack of stages: on a transport, or on one channel of a
// multiplexer. It grows upward as handshakes finish, until an endpoint tops it.
// Its methods need the connection's lock.
type Chain struct {
	conn        *Conn
	trunk       *Hop // the multiplexer, if this is a branch
	bottom, top *Hop
	need        Need
	planned     []*layer // still to open
	ready       Ready
	wake        func()
	sizer       sizer // its base, if that knows the MTU
	waiting     bool  // for the top stage's handshake
	opening     bool  // a layer's Open is running
	freed       int   // bytes released since the stages were last woken for it
	err         error
}

// Ready is called, under the connection's lock, when a chain provides what was
// needed. It must attach an endpoint, extend the chain, or return an error.
type Ready func(*Chain) error

// A Step is one transport or layer of a chain.
type Step struct {
	Name string
	// Adds is what is true above it and was not below.
	Adds message.Props
}

// Conn returns the connection that the chain is part of.
func (c *Chain) Conn() *Conn { return c.conn }

// Context returns the context of messages that arrive at the top of the chain.
func (c *Chain) Context() *message.Context { return &c.top.ctx }

// Top returns the stage that was opened last.
func (c *Chain) Top() Stage { return c.top.stage() }

// Steps lists the chain's own stages, lowest first.
func (c *Chain) Steps() []Step {
	var steps []Step
	var below message.Props
	if c.trunk != nil {
		below = c.trunk.ctx.Provided()
	}
	for h := c.bottom; h != nil && h.isStage(); h = h.above {
		steps = append(steps, Step{h.spec.Name, h.ctx.Provided() &^ below})
		below = h.ctx.Provided()
	}
	return steps
}

// Extend plans and opens the layers that give need. Then it calls ready, unless
// that is nil, which suits layers without a handshake.
func (c *Chain) Extend(need Need, ready Ready) error {
	planner := &c.conn.router.planner
	with := planner.named(need.With...)
	if len(need.With) > 0 && c.conn.hasOwnStreams() {
		need.With = nil
	}
	plan, err := planner.plan(carrier{name: c.top.spec.Name, has: c.top.ctx.Provided(), spent: c.conn.with | with}, need)
	if err != nil {
		return err
	}
	c.conn.with |= with
	if ready == nil {
		if i := slices.IndexFunc(plan, func(l *layer) bool { return l.spec.Handshake }); i >= 0 {
			return &PlanError{Over: c.top.spec.Name, Has: c.top.ctx.Provided(), Layer: plan[i].spec.Name}
		}
	}
	c.need, c.planned, c.ready = need, plan, ready
	return c.advance()
}

// advance opens planned layers until one has a handshake to finish.
func (c *Chain) advance() error {
	for len(c.planned) > 0 && !c.waiting {
		l := c.planned[0]
		c.planned = c.planned[1:]
		c.waiting = l.spec.Handshake
		c.opening = true
		h := c.push(&l.spec)
		stage, err := l.Open(h)
		c.opening = false
		if err != nil {
			return fmt.Errorf("%s: %w", l.spec.Name, err)
		}
		h.set(stage)
	}
	if c.waiting || c.ready == nil {
		return nil
	}
	ready := c.ready
	c.ready = nil
	return ready(c)
}

// push adds a hop, whose stage is set once it has opened.
func (c *Chain) push(spec *Spec) *Hop {
	h := &Hop{chain: c, spec: spec, below: c.top, down: c.top.stage(), overhead: int32(spec.Overhead)}
	h.gate, _ = c.top.up.(Gate)
	if h.gate == nil {
		h.gate = c.top.gate
	}
	if c.top.takesPieces() {
		h.down = (*splitter)(h)
	}
	if c.top.scratch > 0 || c.top != c.conn.root.bottom && !c.top.spec.Provides.Has(Proposed) {
		h.scratch = c.top.scratch + 1
	}
	h.ctx.Inherit(&c.top.ctx)
	h.ctx.SetProvided(spec.above(c.top.ctx.Provided()))
	h.ctx.SetMTU(spec.MTU)
	c.top.above = h
	c.top = h
	return h
}

var endpointSpec Spec

// Attach tops the chain with e, and returns the hop through which e sends.
func (c *Chain) Attach(e Endpoint) *Hop {
	h := c.push(&endpointSpec)
	h.set(e)
	h.down = (*entrance)(h)
	if c.trunk == nil {
		c.conn.endHandshake()
	}
	return h
}

func (c *Chain) attached() bool { return c.top.spec == &endpointSpec }

// Close ends a branch, or for a connection's own chain the connection. The
// stages are told when the lock is released, so Close is safe from inside one.
func (c *Chain) Close(cause error) {
	if c.err != nil {
		return
	}
	if remote := c.conn.link.Destination(); c == &c.conn.root && errors.Is(cause, ErrTimeout) && netaddr.IsRelayed(remote) {
		cause = fmt.Errorf("through %v: %w", remote, cause) // it may be the relay that is silent
	}
	c.err = cause
	g := c.conn.group.Load()
	g.ended = append(g.ended, c)
	g.touched = true
}

// Err returns why the chain was closed, or nil.
func (c *Chain) Err() error { return c.err }

// teardown tells the stages that the chain has ended.
func (c *Chain) teardown() {
	for h := c.top; h != nil; h = h.below {
		if closer, ok := h.up.(Closer); ok {
			closer.Close(c.err)
		}
		h.puller = nil
		h.SetDeadline(noDeadline)
		if h.isStage() { // an endpoint may outlive its chain, and releases its own
			h.Hold(-h.held)
			h.Pin(-h.pinned)
			h.Queue(-h.queued)
		}
	}
}
