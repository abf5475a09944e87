package stream

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

var errReset = errors.New("reset")

// A loop is a driver that reads back what it is given, a byte at a time, while it has room.
type loop struct {
	Conn
	mu     sync.Mutex
	buffer Buffer
	room   int
	calls  []string
}

func newLoop(room int) *loop {
	l := &loop{room: room}
	l.Init(&l.mu, l)
	return l
}

func (l *loop) TryRead(b []byte) (int, error) {
	if l.buffer.Empty() {
		return 0, ErrWouldBlock
	}
	l.room++
	l.WakeWriters()
	return l.buffer.Read(b), nil
}

func (l *loop) TryWrite(b []byte) (int, error) {
	if l.room == 0 {
		return 0, ErrWouldBlock
	}
	l.room--
	l.buffer.Push(b[:1])
	l.WakeReaders()
	return 1, nil
}

func (l *loop) OnCloseWrite() error {
	l.calls = append(l.calls, "fin")
	return nil
}

func (l *loop) OnClose(from State) {
	l.calls = append(l.calls, "close from "+[]string{"open", "write closed", "failed"}[from])
}

func (l *loop) OnReset(uint32) { l.Fail(errReset) }

func TestStates(t *testing.T) {
	closeWrite, reset, closeIt := (*loop).CloseWrite, (*loop).Reset, (*loop).Close
	for name, c := range map[string]struct {
		steps       []func(*loop) error
		state       State
		read, write error
		calls       []string
	}{
		"open":                 {nil, Open, nil, nil, nil},
		"CloseWrite twice":     {[]func(*loop) error{closeWrite, closeWrite}, WriteClosed, nil, ErrWriteClosed, []string{"fin"}},
		"Close twice":          {[]func(*loop) error{closeIt, closeIt}, Closed, net.ErrClosed, net.ErrClosed, []string{"close from open"}},
		"CloseWrite and Close": {[]func(*loop) error{closeWrite, closeIt}, Closed, net.ErrClosed, net.ErrClosed, []string{"fin", "close from write closed"}},
		"Reset sends no end":   {[]func(*loop) error{reset, closeWrite}, Failed, errReset, errReset, nil},
		"Reset and Close":      {[]func(*loop) error{reset, closeIt}, Closed, net.ErrClosed, net.ErrClosed, []string{"close from failed"}},
		"no way back":          {[]func(*loop) error{closeIt, reset, closeWrite}, Closed, net.ErrClosed, net.ErrClosed, []string{"close from open"}},
	} {
		l := newLoop(2)
		l.Write([]byte{1})
		for _, step := range c.steps {
			step(l)
		}
		_, read := l.Read(make([]byte, 1))
		_, write := l.Write([]byte{2})
		if l.State() != c.state || !errors.Is(read, c.read) || !errors.Is(write, c.write) || !slices.Equal(l.calls, c.calls) {
			t.Errorf("%s: state %d, Read %v, Write %v, calls %q", name, l.State(), read, write, l.calls)
		}
	}
}

func TestWaitingCallsEnd(t *testing.T) {
	for want, interrupt := range map[error]func(*loop) error{
		net.ErrClosed:          (*loop).Close,
		errReset:               (*loop).Reset,
		os.ErrDeadlineExceeded: func(l *loop) error { return l.SetDeadline(time.Now().Add(time.Second)) },
	} {
		synctest.Test(t, func(t *testing.T) {
			l := newLoop(0)
			var calls sync.WaitGroup
			for _, call := range []func([]byte) (int, error){l.Read, l.Read, l.Write, l.Write} {
				calls.Go(func() {
					if _, err := call(make([]byte, 1)); !errors.Is(err, want) {
						t.Errorf("got %v, want %v", err, want)
					}
				})
			}
			synctest.Wait()
			interrupt(l)
			calls.Wait()
		})
	}
}

func TestAWriteThatTimesOutCountsItsBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLoop(2)
		l.SetWriteDeadline(time.Now().Add(time.Second))
		if n, err := l.Write([]byte("abc")); n != 2 || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal(n, err)
		}
		l.SetWriteDeadline(time.Time{})
		l.Read(make([]byte, 1))
		if n, err := l.Write([]byte("c")); n != 1 || err != nil {
			t.Fatal(n, err)
		}
	})
}

func TestWritesDoNotMix(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLoop(1)
		go l.Write([]byte("aaaa"))
		go l.Write([]byte("bbbb"))
		synctest.Wait()
		got := make([]byte, 8)
		io.ReadFull(l, got)
		if s := string(got); s != "aaaabbbb" && s != "bbbbaaaa" {
			t.Error(s)
		}
	})
}

// A blocker is a driver whose reads block in a library.
type blocker struct {
	*loop
	library net.Conn
}

func (b blocker) TryRead(p []byte) (int, error) {
	b.mu.Unlock()
	defer b.mu.Lock()
	return b.library.Read(p)
}

func (b blocker) PassReadDeadline(t time.Time) error { return b.library.SetReadDeadline(t) }

func (b blocker) PassWriteDeadline(t time.Time) error { return b.library.SetWriteDeadline(t) }

func TestABlockedDriverIsInterrupted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := blocker{loop: new(loop)}
		b.library, _ = net.Pipe()
		b.Init(&b.mu, b)
		time.AfterFunc(time.Second, func() {
			b.Reset()
			b.SetReadDeadline(time.Time{}) // must not undo the interruption
		})
		if _, err := b.Read(make([]byte, 1)); !errors.Is(err, errReset) {
			t.Error(err)
		}
	})
}

func TestAwaitSeesAFailureAfterClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLoop(0)
		l.Close()
		time.AfterFunc(time.Second, func() { l.Reset() })
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		l.mu.Lock()
		defer l.mu.Unlock()
		if err := l.Await(ctx, func() bool { return l.Cause() != nil }); err != nil {
			t.Error(err)
		}
	})
}
