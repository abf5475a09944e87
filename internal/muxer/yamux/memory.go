package yamux

// The library asks before a window grows, and accepts a refusal. It cannot be refused a
// stream's first window, which most streams never fill. So growth is reserved, and what
// really waits to be read is counted.

import (
	"fmt"
	"sync"
	"time"

	"github.com/libp2p/go-yamux/v5"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/muxer"
	"github.com/missive/missive/route"
)

const (
	firstWindow, largestWindow = 256 << 10, 16 << 20
	firstWindowPriority        = 255
	// maxGrowth is by how much a connection's windows may grow, whatever its account has.
	maxGrowth = 64 << 20
)

// ErrOverrun ends a connection that holds more than one window's worth and adds to it,
// when the node is over its limit.
var ErrOverrun = fmt.Errorf("%w of memory", route.ErrLimit)

// A memory is what one connection buffers.
type memory struct {
	muxer.Unread
	account *budget.Account // or nil

	mu    sync.Mutex // guards the windows too
	grown int
}

func newMemory(limits Limits) *memory {
	m := &memory{account: limits.Account}
	if m.account == nil {
		return m
	}
	total := 0
	m.Meter(func(change, _ int) error {
		total += change
		m.account.Add(change)
		if change > 0 && total > firstWindow && m.account.NodeIsOver() && (limits.Shed == nil || !limits.Shed()) {
			return fmt.Errorf("%w: %s", ErrOverrun, m.account.Overrun())
		}
		return nil
	})
	return m
}

// A window is a stream's yamux.MemoryManager.
type window struct {
	conn  *memory
	grown int
	done  bool // a stream that has ended may still be read, and ask for more
}

func (m *memory) newWindow() (yamux.MemoryManager, error) { return &window{conn: m}, nil }

// grow takes n bytes, or gives them back if n is negative. It needs the lock.
func (w *window) grow(n int) error {
	m := w.conn
	if w.done || m.grown+n > maxGrowth || m.account != nil && !m.account.Grow(n, time.Now()) {
		return route.ErrLimit
	}
	m.grown += n
	w.grown += n
	return nil
}

func (w *window) ReserveMemory(size int, priority uint8) error {
	if priority == firstWindowPriority {
		return nil
	}
	w.conn.mu.Lock()
	defer w.conn.mu.Unlock()
	return w.grow(size)
}

func (*window) ReleaseMemory(int) {} // windows never shrink

func (w *window) Done() {
	w.conn.mu.Lock()
	defer w.conn.mu.Unlock()
	if w.grown > 0 {
		_ = w.grow(-w.grown) // giving back never fails
	}
	w.done = true
}
