package muxer

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/missive/missive/internal/base/stream"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

// A LibraryStream is a stream as go-yamux and quic-go have them: any call may block, and each
// direction takes one call at a time, apart from Reset and those that set deadlines.
type LibraryStream interface {
	io.ReadWriter
	route.Flusher
	route.ResetWatcher
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
	// CloseWrite is called once.
	CloseWrite() error
	// Discard follows it when nothing more will be read, and makes the peer's writes fail.
	Discard()
	Reset(code uint32)
}

// Adapt makes a route.Stream of lib, with all the optional methods.
func Adapt(lib LibraryStream) route.Stream {
	a := &adapter{lib: lib}
	a.Init(&a.mu, a)
	return a
}

// An adapter is a stream.Conn and its driver.
type adapter struct {
	stream.Conn
	lib LibraryStream

	mu         sync.Mutex
	finPending bool // the stream is closed for writing, and the library has yet to take the FIN
}

func (a *adapter) TryRead(b []byte) (int, error) {
	if len(b) == 0 {
		return 0, nil
	}
	a.mu.Unlock()
	defer a.mu.Lock()
	return a.lib.Read(b)
}

func (a *adapter) TryWrite(b []byte) (int, error) {
	a.mu.Unlock()
	defer a.mu.Lock()
	return a.lib.Write(b)
}

func (a *adapter) PassReadDeadline(t time.Time) error { return a.lib.SetReadDeadline(t) }

func (a *adapter) PassWriteDeadline(t time.Time) error { return a.lib.SetWriteDeadline(t) }

func (a *adapter) OnCloseWrite() error {
	a.finPending = true
	a.AwaitWrite()
	a.mu.Unlock()
	err := a.lib.CloseWrite()
	a.mu.Lock()
	a.finPending = false
	a.WakeWriters()
	return err
}

func (a *adapter) OnClose(from stream.State) {
	if from == stream.Failed {
		return
	}
	a.finPending = a.finPending || from == stream.Open
	go func() {
		a.mu.Lock()
		if from == stream.Open {
			_ = a.OnCloseWrite() // Flush reports it
		}
		_ = a.awaitFin(context.Background()) // never cancelled
		a.AwaitRead()
		a.mu.Unlock()
		a.lib.Discard()
	}()
}

func (a *adapter) awaitFin(ctx context.Context) error {
	return a.Await(ctx, func() bool { return !a.finPending })
}

// OnReset tells the peer the first code that it is given.
func (a *adapter) OnReset(code uint32) {
	if a.Cause() == nil {
		a.Fail(fault.ErrReset)
		go a.lib.Reset(code)
	}
}

func (a *adapter) CloseWithError(cause error) error {
	return a.ResetWithCode(fault.ResetCodeFor(cause))
}

func (a *adapter) Flush(ctx context.Context) error {
	a.mu.Lock()
	err := a.awaitFin(ctx)
	a.mu.Unlock()
	if err != nil {
		return err
	}
	return a.lib.Flush(ctx)
}

func (a *adapter) ResetContext() context.Context { return a.lib.ResetContext() }
