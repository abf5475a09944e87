package streams

// Yamux asks before a window grows, and takes no for an answer. It cannot be refused a
// stream's first window, which most streams never fill. So growth is reserved, and what
// really waits to be read is counted.

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-yamux/v5"

	"github.com/missive/missive/route"
)

const (
	firstWindow, largestWindow = 256 << 10, 16 << 20
	firstWindowPriority        = 255
)

// A Budget bounds what a node's yamux connections buffer together. Their windows may
// grow by a third of it. Beyond the whole, a connection that holds more than one
// window's worth and adds to it is closed.
type Budget struct {
	limit  int64
	growth allowance
	unread atomic.Int64
}

// NewBudget returns a budget of so many bytes.
func NewBudget(bytes int) *Budget {
	b := &Budget{limit: int64(bytes)}
	b.growth.Store(b.limit / 3)
	return b
}

// An allowance is bytes that are left.
type allowance struct{ atomic.Int64 }

func (a *allowance) take(n int64) bool {
	if a.Add(-n) < 0 {
		a.Add(n)
		return false
	}
	return true
}

// A memory is one connection's part of a budget.
type memory struct {
	node   *Budget
	growth allowance
	over   bool // only the connection's reader uses it

	mu     sync.Mutex
	unread map[uint32]int64 // by stream; nil once closed
	total  int64
}

func (m *memory) init(node *Budget, growth int) {
	m.node, m.unread = node, map[uint32]int64{}
	m.growth.Store(int64(growth))
}

func (m *memory) open(stream uint32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, known := m.unread[stream]; !known && m.unread != nil {
		m.unread[stream] = 0
	}
}

// add is called with the lock.
func (m *memory) add(stream uint32, n int64) {
	if held, known := m.unread[stream]; known {
		n = max(n, -held)
		m.unread[stream] += n
		m.total += n
		m.node.unread.Add(n)
	}
}

func (m *memory) arrived(stream, length uint32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.add(stream, min(int64(length), largestWindow)) // any more ends the connection
	m.over = m.over || m.total > firstWindow && m.node.unread.Load() > m.node.limit
}

// check says whether what has arrived was too much.
func (m *memory) check() error {
	if m.over {
		return fmt.Errorf("%w: %d bytes buffered for the node", route.ErrLimit, m.node.limit)
	}
	return nil
}

func (m *memory) read(stream uint32, n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.add(stream, -int64(n))
}

func (m *memory) forget(stream uint32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.add(stream, -m.unread[stream])
	delete(m.unread, stream)
}

func (m *memory) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.node.unread.Add(-m.total)
	m.unread, m.total = nil, 0
}

// A window is a stream's yamux.MemoryManager.
type window struct {
	conn *memory

	mu    sync.Mutex
	grown int64
	done  bool // a stream that has ended may still be read, and ask for more
}

func (m *memory) newWindow() (yamux.MemoryManager, error) { return &window{conn: m}, nil }

func (w *window) ReserveMemory(size int, priority uint8) error {
	if priority == firstWindowPriority {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.done || !w.conn.growth.take(int64(size)) {
		return route.ErrLimit
	}
	if !w.conn.node.growth.take(int64(size)) {
		w.conn.growth.Add(int64(size))
		return route.ErrLimit
	}
	w.grown += int64(size)
	return nil
}

func (*window) ReleaseMemory(int) {} // windows never shrink

func (w *window) Done() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.conn.growth.Add(w.grown)
	w.conn.node.growth.Add(w.grown)
	w.grown, w.done = 0, true
}
