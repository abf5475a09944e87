package route

import (
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/heap"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/message"
)

// A Conn is a connection: one chain on a transport, the branches that grow from
// it, and the lock that they all run under. It has no goroutine while idle.
//
// Work enters in three ways: the transport's reader brings messages, the timer
// brings deadlines, and an endpoint takes the lock to send. Each ends in Unlock,
// which starts the writer if there is anything to write.
type Conn struct {
	group      atomic.Pointer[group]
	nextMember *Conn
	router     *Router
	transport  *transport // nil for a bond
	root       Chain
	ctx        message.Context
	link       *message.Context // what outgoing messages inherit
	out        outQueue
	liveness   *Liveness // nil unless it is the router's to keep

	armed time.Time
	timer *time.Timer
	timed heap.Heap[*timed]

	resumed  wait.Cond
	unproven *Hop // the stage that has called ReadyEarly, and not yet Ready

	establishedAt   instant
	established     atomic.Bool // its handshake has ended
	overheadVersion uint32      // counts changes of overhead, from 1
	outbound        bool
	dirty           bool // a stage wants to be pulled
	writing         bool // a writer is running
	paused          bool
	released        bool // the transport's connection has been closed
	finished        bool // its chain has been torn down
	wasLost         bool // the transport has ended it

	memory *budget.Account
	// A bond's founder is the connection that it was made from, whose heir it is until it ends.
	founder, heir *Conn

	entry   entry      // guarded by the router
	attempt *attempt   // the dial that it races in; nil if it was accepted, or has won
	flow    *flowState // nil unless it is found by its addresses
	with    layerSet   // the layers that any Need.With has named
	onClose func(cause error)
}

func (r *Router) newConn(t *transport, link *message.Context, outbound bool) *Conn {
	c := &Conn{router: r, transport: t, link: link, outbound: outbound, memory: new(budget.Account)}
	new(group).add(c)
	c.ctx.Inherit(link)
	c.ctx.SetProvided(t.spec.Provides)
	c.ctx.SetMTU(t.spec.MTU)
	if _, kept := LivenessKey.Get(link); !kept && !t.spec.Datagram {
		c.liveness = NewLiveness()
		LivenessKey.Set(&c.ctx, c.liveness)
	}
	c.memory.Open(r.memory)
	budget.Key.Set(&c.ctx, c.memory)
	c.initChain(&t.spec)
	return c
}

// initChain gives the connection its lowest hop, which spec describes.
func (c *Conn) initChain(spec *Spec) {
	c.ctx.SetConn(c)
	c.overheadVersion = 1
	c.out.conn = c
	bottom := &Hop{chain: &c.root, spec: spec}
	bottom.ctx.Inherit(&c.ctx)
	bottom.ctx.SetSource(c.link.Destination())
	bottom.ctx.SetDestination(c.link.Source())
	bottom.set(&c.out)
	c.root = Chain{conn: c, bottom: bottom, top: bottom}
}

// start opens the connection's chain, which has the handshake's time to get an endpoint.
func (c *Conn) start(need Need, ready Ready) {
	c.Lock()
	defer c.Unlock()
	if c.root.err != nil {
		return
	}
	c.root.bottom.SetDeadline(c.clock().Add(c.router.limits.HandshakeTimeout))
	var err error
	if id := c.ctx.Peer(); id != "" { // the transport authenticates
		err = need.checkPeer(id)
	}
	if err == nil {
		err = c.root.Extend(need, ready)
	}
	if err != nil {
		c.root.Close(err)
	}
}

// endHandshake ends the handshake, once there is an endpoint and the peer is proven.
func (c *Conn) endHandshake() {
	if c.unproven == nil && c.root.attached() {
		c.establishedAt = c.router.instantOf(c.clock())
		c.established.Store(true)
		c.root.bottom.SetDeadline(noDeadline)
		if err := c.Reserve(); err != nil {
			c.root.Close(err)
		}
	}
}

// linger is how long a closed connection's final frames may take to write.
const linger = time.Second

// finish follows the teardown of the connection's own chain. The writer releases
// the transport after the final frames, or the timer does if the writer is stuck.
func (c *Conn) finish() {
	if c.founder != nil {
		c.finishBond()
		return
	}
	c.finished = true
	c.wake()
	c.paused = false
	c.resumed.Broadcast()
	c.armed = noDeadline // an earlier deadline would cut the final frames short
	c.arm(c.clock().Add(linger))
	c.leaveFlow()
	handshakeFailed := c.router.forget(c)
	c.leaveBond()
	if handshakeFailed && !errors.Is(c.root.err, ErrClosed) {
		c.drop(drop.Handshake)
	}
	if c.attempt != nil {
		c.attempt.end(nil, c.root.err)
	}
	if c.onClose != nil {
		c.onClose(c.root.err)
	}
}

// OnClose has f called, under the lock, when the connection has ended. It is for code that
// waits for a [Ready], and so has no endpoint yet that could be a [Closer]. It needs the lock.
func (c *Conn) OnClose(f func(cause error)) {
	earlier := c.onClose
	c.onClose = f
	if earlier != nil {
		c.onClose = func(cause error) {
			earlier(cause)
			f(cause)
		}
	}
}

func (c *Conn) hasOwnStreams() bool {
	_, ok := MuxerKey.Get(&c.ctx)
	return ok
}

func (c *Conn) release() {
	c.Lock()
	first, link := !c.released && c.founder == nil, c.link.Conn()
	if first {
		c.released = true
		c.timer.Stop()
		c.group.Load().remove(c)
	}
	c.Unlock()
	if !first {
		return
	}
	if link != nil {
		_ = link.Close() // the cause of closing is already known
	}
	c.router.open.Done()
}

// Close ends the connection at once, without waiting for acknowledgements. The
// lock must not be held.
func (c *Conn) Close() error {
	c.fail(ErrClosed)
	return nil
}

func (c *Conn) fail(cause error) {
	c.Lock()
	defer c.Unlock()
	c.root.Close(cause)
}

// Context returns the connection's context. Its MTU is that of the transport, or
// what a layer has verified the path to carry.
func (c *Conn) Context() *message.Context { return &c.ctx }

// Outbound reports whether this end dialled.
func (c *Conn) Outbound() bool { return c.outbound }

// Proven reports whether the handshake is known not to be a replay; see
// [Hop.ReadyEarly]. It needs the lock.
func (c *Conn) Proven() bool {
	return c.unproven == nil && (c.founder == nil || c.founder.unproven == nil)
}

// Remote returns where messages go now. It needs the lock.
func (c *Conn) Remote() ma.Multiaddr {
	if roamer, ok := c.link.Conn().(netaddr.Roamer); ok {
		return roamer.CurrentRemote()
	}
	return c.link.Destination()
}

// Redirect sends later datagrams to addr. It needs the lock.
func (c *Conn) Redirect(addr ma.Multiaddr) {
	link := new(message.Context)
	link.Inherit(c.ctx.Parent())
	link.SetDestination(addr)
	c.link = link
}

// pause stops taking messages from the transport, or resumes. A connection's
// reader waits; datagrams are dropped.
func (c *Conn) pause(paused bool) {
	c.paused = paused && c.root.err == nil
	if !c.paused {
		c.resumed.Broadcast()
	}
}

// Drops returns how much the connection has discarded, by reason, together with any that
// share its bond. It needs the lock.
func (c *Conn) Drops() map[string]uint64 { return maps.Clone(c.group.Load().drops) }

func (c *Conn) drop(reason string) {
	c.group.Load().countDrops(reason, 1)
	c.router.Drop(reason)
}

// receive passes messages from the transport up the chain.
func (c *Conn) receive(batch []*message.Message) {
	if !c.established.Load() {
		defer c.router.turns.take(c.router.ctx)()
	}
	c.Lock()
	defer c.Unlock()
	c.deliverAll(batch)
	for c.paused && !c.transport.spec.Datagram {
		if c.resumed.Wait(c.router.ctx, c) != nil {
			return
		}
	}
}

func (c *Conn) deliverAll(batch []*message.Message) {
	c.router.turns.noteUse(c)
	for _, m := range batch {
		if c.liveness != nil {
			c.liveness.Received(c.clock(), m.Len())
		}
		if c.root.err != nil {
			return
		}
		c.deliver(m)
	}
}

// deliver passes one message up the chain, under the lock.
func (c *Conn) deliver(m *message.Message) {
	switch {
	case c.root.top == c.root.bottom: // not yet started
		c.drop(drop.UnknownConn)
	case c.paused && c.transport.spec.Datagram:
		c.drop(drop.ReceiverFull)
	default:
		if err := c.root.bottom.Up(m); errors.Is(err, ErrBusy) {
			c.drop(drop.ReceiverFull)
		} else if err != nil {
			c.root.Close(err)
		}
	}
}

// arm makes the timer fire no later than t. Deadlines mostly move later, and then
// the timer is left to fire early.
func (c *Conn) arm(t time.Time) {
	if t.IsZero() || !c.armed.IsZero() && !t.Before(c.armed) {
		return
	}
	c.armed = t
	if c.timer == nil {
		c.timer = time.AfterFunc(t.Sub(c.clock()), c.tick)
	} else {
		c.timer.Reset(t.Sub(c.clock()))
	}
}

func (c *Conn) tick() {
	c.Lock()
	if c.root.err != nil {
		lingered := !time.Now().Before(c.armed) // or this call was already under way at the close
		c.Unlock()
		if lingered {
			c.release()
		}
		return
	}
	defer c.Unlock()
	c.armed = noDeadline
	now := c.router.instantOf(c.clock())
	var room [4]*Hop
	for _, h := range c.due(room[:0], 0, now) {
		if h.deadline == never || h.deadline > now || h.chain.err != nil || c.root.err != nil {
			continue
		}
		h.SetDeadline(noDeadline)
		if h == c.root.bottom && c.founder == nil {
			c.root.Close(fmt.Errorf("handshake: %w (%v)", ErrTimeout, c.router.limits.HandshakeTimeout))
		} else if ticker, ok := h.up.(Ticker); ok {
			ticker.Tick()
		}
	}
	if len(c.timed) > 0 && c.root.err == nil {
		c.arm(c.router.timeOf(c.timed[0].deadline))
	}
}
