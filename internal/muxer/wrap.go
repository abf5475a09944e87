package muxer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

// ErrWriteClosed is from a Write that follows CloseWrite.
var ErrWriteClosed = fmt.Errorf("the stream is closed for writing: %w", net.ErrClosed)

// A Raw is a library's stream. Wrap makes one call at a time in each direction,
// apart from those that set deadlines. Any call may block.
type Raw interface {
	Read([]byte) (int, error)
	Write([]byte) (int, error)
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
	// CloseWrite is called once.
	CloseWrite() error
	// Discard follows it when nothing more will be read, and makes the peer's writes fail.
	Discard()
	Reset(code uint32)
	Flush(ctx context.Context) error
	ResetContext() context.Context
}

// Wrap makes raw behave as a net.Conn does.
func Wrap(raw Raw) route.Stream {
	return &wrapped{
		raw:  raw,
		in:   half{turn: make(chan struct{}, 1), setDeadline: raw.SetReadDeadline},
		out:  half{turn: make(chan struct{}, 1), setDeadline: raw.SetWriteDeadline},
		said: make(chan struct{}),
	}
}

type wrapped struct {
	raw      Raw
	in, out  half
	wasReset atomic.Bool
	said     chan struct{} // closed once raw's writing has ended
}

// A half is one direction of a stream.
type half struct {
	turn        chan struct{}
	setDeadline func(time.Time) error

	mu       sync.Mutex
	deadline time.Time
	shut     error
}

func (h *half) do(transfer func([]byte) (int, error), b []byte) (int, error) {
	if err := h.check(); err != nil {
		return 0, err
	}
	h.turn <- struct{}{}
	defer func() { <-h.turn }()
	if err := h.check(); err != nil || len(b) == 0 {
		return 0, err
	}
	n, err := transfer(b)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		if shut := h.check(); shut != nil {
			err = shut
		}
	}
	return n, err
}

func (h *half) check() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.shut == nil && !h.deadline.IsZero() && time.Until(h.deadline) <= 0 {
		return os.ErrDeadlineExceeded
	}
	return h.shut
}

func (h *half) set(t time.Time) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.shut != nil {
		return nil
	}
	h.deadline = t
	return h.setDeadline(t)
}

// end interrupts the call under way and fails later ones. It reports whether it was the first.
func (h *half) end(cause error) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.shut != nil {
		return false
	}
	h.shut = cause
	_ = h.setDeadline(time.Unix(1, 0)) // fails only if no call can block
	return true
}

// then calls f once the call that was interrupted has returned.
func (h *half) then(f func()) {
	h.turn <- struct{}{}
	<-h.turn
	f()
}

func (w *wrapped) Read(b []byte) (int, error) { return w.in.do(w.raw.Read, b) }

func (w *wrapped) Write(b []byte) (int, error) { return w.out.do(w.raw.Write, b) }

func (w *wrapped) CloseWrite() error {
	if !w.out.end(ErrWriteClosed) {
		return nil
	}
	return w.finish()
}

func (w *wrapped) finish() (err error) {
	defer close(w.said)
	w.out.then(func() { err = w.raw.CloseWrite() })
	return err
}

func (w *wrapped) Close() error {
	if writing, reading := w.out.end(net.ErrClosed), w.in.end(net.ErrClosed); reading || writing {
		go func() {
			if writing {
				_ = w.finish() // Flush reports it
			}
			<-w.said
			if reading {
				w.in.then(w.raw.Discard)
			}
		}()
	}
	return nil
}

func (w *wrapped) Reset() error {
	w.reset(0)
	return nil
}

func (w *wrapped) CloseWithError(cause error) error {
	w.reset(ResetCode(cause))
	return nil
}

// reset tells the peer the first code that it is given.
func (w *wrapped) reset(code uint32) {
	if w.out.end(fault.ErrReset) {
		close(w.said)
	}
	w.in.end(fault.ErrReset)
	if !w.wasReset.Swap(true) {
		go w.raw.Reset(code)
	}
}

func (w *wrapped) Flush(ctx context.Context) error {
	if errors.Is(w.out.check(), net.ErrClosed) {
		select {
		case <-w.said:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return w.raw.Flush(ctx)
}

func (w *wrapped) ResetContext() context.Context { return w.raw.ResetContext() }

func (w *wrapped) SetDeadline(t time.Time) error { return errors.Join(w.in.set(t), w.out.set(t)) }

func (w *wrapped) SetReadDeadline(t time.Time) error { return w.in.set(t) }

func (w *wrapped) SetWriteDeadline(t time.Time) error { return w.out.set(t) }
