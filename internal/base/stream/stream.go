// Package stream is a blocking byte stream with deadlines, as net.Conn promises one. It keeps
// the state, the deadlines and the order of callers; a [Driver] moves the bytes.
package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/missive/missive/internal/base/wait"
)

var (
	// ErrWouldBlock is a driver's way to have its caller wait. Users never see it.
	ErrWouldBlock = errors.New("the stream is not ready")
	// ErrWriteClosed is from a Write that follows CloseWrite.
	ErrWriteClosed = fmt.Errorf("the stream is closed for writing: %w", net.ErrClosed)
)

// State is what this end has done with a stream. It only moves forward, and may skip:
//
//	Open ──CloseWrite──▶ WriteClosed ──Fail──▶ Failed ──Close──▶ Closed
//
// What the peer has done is the driver's to know, since that may wait behind unread bytes.
type State uint8

// The states.
const (
	Open        State = iota
	WriteClosed       // only Read works
	Failed            // every call returns the cause
	Closed            // every call returns net.ErrClosed
)

// A Driver moves a stream's bytes. It is called with the lock, and gets one read and one write
// at a time. A driver that blocks must release the lock meanwhile, and be a [Blocker].
type Driver interface {
	// TryRead returns ErrWouldBlock to be called again after WakeReaders.
	TryRead(b []byte) (int, error)
	// TryWrite may take only a part of b. It returns ErrWouldBlock to be called again, with the
	// rest, after WakeWriters.
	TryWrite(b []byte) (int, error)
	// OnCloseWrite sends the end of the stream.
	OnCloseWrite() error
	// OnClose follows the first Close. If from is Open, the end has yet to be sent.
	OnClose(from State)
	// OnReset abandons the stream, in any state, and must call Fail. Code is for the peer, if the
	// driver can send one.
	OnReset(code uint32)
}

// A Blocker is a driver whose calls block. It is given the user's deadlines, and to interrupt
// a direction that has ended, one last deadline in the past. An error means that no call can block.
type Blocker interface {
	PassReadDeadline(time.Time) error
	PassWriteDeadline(time.Time) error
}

// A Conn is a stream. The methods that net.Conn has, CloseWrite and the resets take the lock. The
// others are for the driver, and need it held.
type Conn struct {
	lock    sync.Locker
	driver  Driver
	state   State
	cause   error // of Failed
	readErr error // that a Read has failed with, other than the end or a deadline
	in, out direction
	done    chan struct{} // nil until it is asked for, or the stream is over
}

type direction struct {
	deadline wait.Deadline
	waiters  wait.Cond
	busy     bool // a call is under way, and others wait for it
}

// Init readies a zero Conn.
func (c *Conn) Init(lock sync.Locker, driver Driver) { c.lock, c.driver = lock, driver }

// State returns the stream's state.
func (c *Conn) State() State { return c.state }

// Cause returns what Fail was first given, or nil.
func (c *Conn) Cause() error { return c.cause }

// over is the channel of each stream that was over before anybody asked.
var over = make(chan struct{})

func init() { close(over) }

// Done returns a channel that is closed once the stream has failed or is closed, or by MarkDone.
// It takes the lock.
func (c *Conn) Done() <-chan struct{} {
	c.lock.Lock()
	defer c.lock.Unlock()
	if c.done == nil {
		c.done = make(chan struct{})
	}
	return c.done
}

// MarkDone says that the peer has gone, though what it sent may yet be read.
func (c *Conn) MarkDone() {
	if c.done != nil && c.done != over {
		close(c.done)
	}
	c.done = over
}

// WriteDeadline returns the last that the user set while the stream was open for writing.
func (c *Conn) WriteDeadline() time.Time { return c.out.deadline.At() }

// WakeReaders has a waiting Read try again.
func (c *Conn) WakeReaders() { c.in.waiters.Broadcast() }

// WakeWriters has a waiting Write try again, and Await check its condition.
func (c *Conn) WakeWriters() { c.out.waiters.Broadcast() }

// Await releases the lock until done holds or ctx ends. Done is checked after each change of
// state, and after WakeWriters.
func (c *Conn) Await(ctx context.Context, done func() bool) error {
	return c.out.waiters.Until(ctx, c.lock, done)
}

// AwaitRead releases the lock until no Read is under way.
func (c *Conn) AwaitRead() { c.awaitIdle(&c.in) }

// AwaitWrite releases the lock until no Write is under way.
func (c *Conn) AwaitWrite() { c.awaitIdle(&c.out) }

func (c *Conn) awaitIdle(d *direction) {
	_ = d.waiters.Until(context.Background(), c.lock, func() bool { return !d.busy }) // never cancelled
}

// ended says why a direction takes no more calls, or is nil.
func (c *Conn) ended(d *direction) error {
	switch {
	case c.state == Closed && c.readErr != nil: // net/http closes after a failed read, and reports its writer's error
		return fmt.Errorf("%w: %w", net.ErrClosed, c.readErr)
	case c.state == Closed:
		return net.ErrClosed
	case c.state == Failed:
		return c.cause
	case c.state == WriteClosed && d == &c.out:
		return ErrWriteClosed
	}
	return nil
}

// check is ended, or else the deadline's error.
func (c *Conn) check(d *direction) error {
	err := c.ended(d)
	if err == nil && d.deadline.Passed() {
		return os.ErrDeadlineExceeded
	}
	return err
}

// sleep releases the lock until the direction's waiters are woken, and then checks it.
func (c *Conn) sleep(d *direction) error {
	_ = d.waiters.Wait(context.Background(), c.lock) // never cancelled
	return c.check(d)
}

// acquire waits for the call before this one. After nil, release must follow.
func (c *Conn) acquire(d *direction) error {
	err := c.check(d)
	for err == nil && d.busy {
		err = c.sleep(d)
	}
	if err == nil {
		d.busy = true
	}
	return err
}

func (d *direction) release() {
	d.busy = false
	d.waiters.Broadcast()
}

// Read implements net.Conn.
func (c *Conn) Read(b []byte) (int, error) {
	c.lock.Lock()
	defer c.lock.Unlock()
	n, err := c.read(b)
	if err != nil && c.state != Closed && !errors.Is(err, io.EOF) && !errors.Is(err, os.ErrDeadlineExceeded) {
		c.readErr = err
	}
	return n, err
}

func (c *Conn) read(b []byte) (int, error) {
	if err := c.acquire(&c.in); err != nil {
		return 0, err
	}
	defer c.in.release()
	for {
		n, err := c.driver.TryRead(b)
		if err == nil {
			return n, nil
		}
		if !errors.Is(err, ErrWouldBlock) {
			return n, cmp.Or(c.ended(&c.in), err)
		}
		if err := c.sleep(&c.in); err != nil {
			return 0, err
		}
	}
}

// Write implements net.Conn. The bytes of concurrent calls do not mix.
func (c *Conn) Write(b []byte) (int, error) {
	c.lock.Lock()
	defer c.lock.Unlock()
	return c.WriteLocked(b)
}

// WriteLocked is Write for a caller that has the lock.
func (c *Conn) WriteLocked(b []byte) (written int, err error) {
	if err := c.acquire(&c.out); err != nil {
		return 0, err
	}
	defer c.out.release()
	for err == nil {
		var n int
		n, err = c.driver.TryWrite(b[written:])
		written += n
		switch {
		case err == nil && written == len(b):
			return written, nil
		case err == nil:
			err = c.check(&c.out)
		case errors.Is(err, ErrWouldBlock):
			err = c.sleep(&c.out)
		}
	}
	return written, cmp.Or(c.ended(&c.out), err)
}

// CloseWrite ends our direction. A Write that is under way fails.
func (c *Conn) CloseWrite() error {
	c.lock.Lock()
	defer c.lock.Unlock()
	return c.CloseWriteLocked()
}

// CloseWriteLocked is CloseWrite for a caller that has the lock.
func (c *Conn) CloseWriteLocked() error {
	if c.state != Open {
		return c.cause
	}
	c.advance(WriteClosed)
	err := c.driver.OnCloseWrite()
	if err != nil && c.state > WriteClosed { // while the driver was blocked
		return c.ended(&c.out)
	}
	return err
}

// Close implements net.Conn. It never fails.
func (c *Conn) Close() error {
	c.lock.Lock()
	defer c.lock.Unlock()
	c.CloseLocked()
	return nil
}

// CloseLocked is Close for a caller that has the lock.
func (c *Conn) CloseLocked() {
	if from := c.state; from != Closed {
		c.advance(Closed)
		c.driver.OnClose(from)
	}
}

// Reset abandons the stream, and whatever has not arrived. It never fails.
func (c *Conn) Reset() error { return c.ResetWithCode(0) }

// ResetWithCode is Reset with one of libp2p's error codes.
func (c *Conn) ResetWithCode(code uint32) error {
	c.lock.Lock()
	defer c.lock.Unlock()
	c.driver.OnReset(code)
	return nil
}

// Fail makes cause the result of every call until Close. Only the first cause is kept.
func (c *Conn) Fail(cause error) {
	c.cause = cmp.Or(c.cause, cause)
	if c.state < Failed {
		c.advance(Failed)
	}
	c.WakeWriters() // a driver may Await the cause even after Close
}

// advance is the only change of state. It interrupts the directions that the change ends.
func (c *Conn) advance(to State) {
	longAgo := time.Unix(1, 0)
	if c.state == Open {
		c.out.deadline.Stop()
		_ = c.passDeadline(&c.out, longAgo) // fails only if no call can block
	}
	if c.state < Failed && to >= Failed {
		c.MarkDone()
		c.in.deadline.Stop()
		_ = c.passDeadline(&c.in, longAgo) // as above
	}
	c.state = to
	c.WakeReaders()
	c.WakeWriters()
}

func (c *Conn) passDeadline(d *direction, t time.Time) error {
	switch blocker, ok := c.driver.(Blocker); {
	case !ok:
		return nil
	case d == &c.in:
		return blocker.PassReadDeadline(t)
	default:
		return blocker.PassWriteDeadline(t)
	}
}

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadline(&c.in, t) }

// SetWriteDeadline implements net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(&c.out, t) }

func (c *Conn) setDeadline(d *direction, t time.Time) error {
	c.lock.Lock()
	defer c.lock.Unlock()
	switch {
	case c.state == Closed:
		return net.ErrClosed
	case c.ended(d) != nil: // no call waits in that direction any more
		return nil
	}
	d.deadline.Set(t, c.lock, &d.waiters)
	return c.passDeadline(d, t)
}
