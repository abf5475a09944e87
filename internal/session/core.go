package session

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

// State is where a session is in its life. It only moves forward, and may skip:
//
//	Opening ──Announce──▶ Active ──▶ Retiring ──▶ Closing ──End──▶ Closed ──last task──▶ Finished
//
// The host is told of each step but Closing, if it knows of the session at all.
type State int32

// The states.
const (
	Opening  State = iota // the peer is not yet proven, or the muxer not yet running
	Active                // in use
	Retiring              // it starts no new work, and serves the peer's
	Closing               // it refuses the peer's new work too, and waits for what is under way
	Closed                // the connection has ended; handlers may still be running
	Finished              // nothing is left
)

// A Kind is a session, as the Core that it embeds sees it.
type Kind interface {
	Session
	// MakeRoom closes idle channels, if a protocol waits for their slots. It is called with the lock.
	MakeRoom()
	// Steps returns the chain that the session began on. It is called with the lock.
	Steps() []route.Step
}

// Core is what every kind of session shares: its life cycle and its limits. It does no I/O.
// The session's lock guards it, but for the methods that say otherwise.
type Core struct {
	Env  *Env
	Conn *route.Conn
	// Changed is broadcast when the state changes or some work finishes.
	Changed wait.Cond
	// Outgoing is the slots for channels and streams that we open, and Running those for the
	// peer's requests. Incoming counts the channels and streams that the peer has open.
	Outgoing, Running Slots
	Incoming          int

	self     Kind
	lock     sync.Locker
	identity Identity
	instance atomic.Uint64
	moved    atomic.Pointer[ends] // nil until the session has left its first path

	state     atomic.Int32
	announced bool
	err       error
	tasks     int

	handlers       context.Context
	cancelHandlers context.CancelFunc
	cancelled      atomic.Bool

	usage
}

// Init readies a zero Core for self, which runs on a secured chain. The connection's lock must
// be held; lock is the one that guards the session.
func (c *Core) Init(self Kind, env *Env, chain *route.Chain, lock sync.Locker) {
	conn := chain.Conn()
	c.Env, c.Conn, c.self, c.lock = env, conn, self, lock
	c.identity = IdentityOf(chain)
	if c.identity.Key == nil {
		c.identity.Key, _ = c.identity.Peer.ExtractPublicKey() // an id that is a hash leaves it nil
	}
	c.handlers, c.cancelHandlers = context.WithCancel(context.Background())
	c.initSlots()
}

// IdentityOf returns what a secured chain says of its peer. It needs the connection's lock.
func IdentityOf(chain *route.Chain) Identity {
	conn := chain.Conn()
	security, _ := route.SecurityKey.Get(chain.Context())
	return Identity{
		Peer: chain.Context().Peer(), Key: security.Key, Binding: security.Binding, Libp2p: security.Libp2p,
		Local: conn.Context().Source(), Remote: conn.Remote(), Outbound: conn.Outbound(), Limit: limitOf(conn),
	}
}

func limitOf(conn *route.Conn) *RelayLimit {
	limit, _ := RelayLimitKey.Get(conn.Context())
	return limit
}

// SetToken records Identity.Token, before the session is announced.
func (c *Core) SetToken(token string) { c.identity.Token = token }

// Identity implements Session. It needs no lock.
func (c *Core) Identity() Identity {
	id := c.identity
	id.Instance = c.Instance()
	if e := c.moved.Load(); e != nil {
		id.Local, id.Remote, id.Limit, id.Detached, id.Binding = e.local, e.remote, e.limit, e.detached, e.binding
	}
	return id
}

// ends is the part of an Identity that a move changes.
type ends struct {
	local, remote ma.Multiaddr
	limit         *RelayLimit
	detached      bool
	binding       []byte
}

// MoveTo records that conn is now the path in use, or if that is nil that there is none, and
// tells the host. Cause is nil unless the former path has failed.
func (c *Core) MoveTo(conn *route.Conn, cause error) {
	before := c.Identity()
	after := &ends{before.Local, before.Remote, before.Limit, true, before.Binding}
	if conn != nil {
		after = &ends{conn.Context().Source(), conn.Remote(), limitOf(conn), false, before.Binding}
	}
	c.moved.Store(after)
	if c.announced && c.err == nil {
		c.Env.Host.Moved(c.self, before, cause)
	}
	c.Changed.Broadcast()
}

// Rebind replaces Identity.Binding, for a session whose peer has begun it on a later connection.
func (c *Core) Rebind(binding []byte) {
	id := c.Identity()
	c.moved.Store(&ends{id.Local, id.Remote, id.Limit, id.Detached, binding})
}

// Instance returns Identity.Instance. It needs no lock.
func (c *Core) Instance() uint64 { return c.instance.Load() }

// SetInstance records the instance that the peer has named.
func (c *Core) SetInstance(instance uint64) { c.instance.Store(instance) }

// State returns the state. It needs no lock.
func (c *Core) State() State { return State(c.state.Load()) }

// Err returns why the connection ended, or nil.
func (c *Core) Err() error { return c.err }

// CheckActive returns ErrGone once the session starts no new work.
func (c *Core) CheckActive() error {
	if c.State() >= Retiring {
		return ErrGone
	}
	return nil
}

// Announce hands the session to the host, unless that or the policy refuses it.
func (c *Core) Announce() error {
	if c.err != nil {
		return c.err
	}
	undo, err := c.Env.Admit(c.self)
	if err != nil {
		return err
	}
	if err := c.Env.Host.Opened(c.self); err != nil {
		undo()
		return err
	}
	c.announced = true
	if c.State() >= Retiring { // the peer's first flight has asked for that
		c.Env.Host.Retiring(c.self)
	}
	c.Advance(Active)
	return nil
}

// Advance moves forward to a state, unless the session is there or past it. It is the only change
// of state, and returns the one before. For Closed, call End.
func (c *Core) Advance(to State) (from State) {
	from = c.State()
	if to <= from {
		return from
	}
	c.state.Store(int32(to))
	switch {
	case !c.announced:
	case to == Finished:
		c.Env.Host.Finished(c.self)
	case to == Closed:
		c.Env.Host.Closed(c.self, c.err)
	case to >= Retiring && from < Retiring:
		c.Env.Host.Retiring(c.self)
	}
	c.Outgoing.Wake()
	c.Changed.Broadcast()
	return from
}

// End records the end of the connection, and reports whether this is the first call. Once the
// session has reported its losses, it must call Signal.
func (c *Core) End(cause error) bool {
	if c.err != nil {
		return false
	}
	c.err = cause
	c.Advance(Closed)
	return true
}

// StartTask keeps the session from finishing, and so visible to Flush and Close, until EndTask.
// A task is a handler, or anything else that may yet report a loss.
func (c *Core) StartTask() { c.tasks++ }

// EndTask undoes StartTask. Signal must follow.
func (c *Core) EndTask() { c.tasks-- }

// Tasks returns how many tasks are under way.
func (c *Core) Tasks() int { return c.tasks }

// Signal says that some work has finished. After the last of a closed session's, it is Finished.
func (c *Core) Signal() {
	c.Changed.Broadcast()
	if c.tasks == 0 && c.State() == Closed {
		c.CancelHandlers()
		c.Advance(Finished)
	}
}

// Await releases the lock until done holds or ctx ends. Done is checked whenever Changed is broadcast.
func (c *Core) Await(ctx context.Context, done func() bool) error {
	return c.Changed.Until(ctx, c.lock, done)
}

// AwaitFinished implements Session. It takes the lock.
func (c *Core) AwaitFinished(ctx context.Context) error {
	c.lock.Lock()
	defer c.lock.Unlock()
	return c.Await(ctx, func() bool { return c.State() == Finished })
}

// HandlerContext returns the context that handlers' derive from. It needs no lock.
func (c *Core) HandlerContext() context.Context { return c.handlers }

// CancelHandlers cancels the handlers that are running. No more are to start.
func (c *Core) CancelHandlers() {
	c.cancelled.Store(true)
	c.cancelHandlers()
}

// Cancelled reports whether CancelHandlers has been called. It needs no lock.
func (c *Core) Cancelled() bool { return c.cancelled.Load() }

// ClosedAfter returns the cause of a connection that Shutdown closes. Late is nil, or why it
// could not wait for the work under way.
func ClosedAfter(late error) error {
	if late == nil {
		return route.ErrClosed
	}
	return fmt.Errorf("%w: %w", route.ErrClosed, late)
}

// A KickedError is the cause of a session that Kick has ended, and holds the reason.
type KickedError string

func (e KickedError) Error() string { return "the peer was kicked: " + fault.Printable(string(e)) }

// Unwrap returns route.ErrClosed.
func (KickedError) Unwrap() error { return route.ErrClosed }

// InterruptsReads reports whether a stream's Read must not wait, for the session is closing.
func (c *Core) InterruptsReads(lasting bool) bool {
	return c.State() >= Closing && (!lasting || !c.Env.Graceful.Load())
}

// InDoubt returns the error for a protocol's messages that may not have arrived.
func (c *Core) InDoubt(protocol string, cause error) *fault.DeliveryError {
	return &fault.DeliveryError{Peer: c.identity.Peer, Protocol: protocol, Err: cause}
}
