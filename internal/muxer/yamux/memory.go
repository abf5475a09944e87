package yamux

// Yamux asks before a window grows, and takes no for an answer. It cannot be refused a
// stream's first window, which most streams never fill. So growth is reserved, and what
// really waits to be read is counted.

import (
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/libp2p/go-yamux/v5"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/route"
)

const (
	firstWindow, largestWindow = 256 << 10, 16 << 20
	firstWindowPriority        = 255
)

// maxGrowth is by how much a connection's windows may grow, whatever its account has.
const maxGrowth = 64 << 20

// ErrOverrun ends a connection that holds more than one window's worth and adds to it,
// when the node is over its limit.
var ErrOverrun = fmt.Errorf("%w of memory", route.ErrLimit)

// A memory is what one connection buffers.
type memory struct {
	account *budget.Account
	shed    func() bool
	over    bool // only the connection's reader uses it

	mu     sync.Mutex
	unread map[uint32]int64 // by stream; nil once closed
	total  int64
	grown  int
}

func (m *memory) init(account *budget.Account, shed func() bool) {
	if account == nil {
		account = new(budget.Account)
		account.Open(budget.NewNode(math.MaxInt, math.MaxInt, 1))
	}
	m.account, m.shed, m.unread = account, shed, map[uint32]int64{}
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
		m.account.Add(int(n))
	}
}

func (m *memory) arrived(stream, length uint32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.add(stream, min(int64(length), largestWindow)) // any more ends the connection
	if m.total > firstWindow && m.account.NodeIsOver() && (m.shed == nil || !m.shed()) {
		m.over = true
	}
}

// check says whether what has arrived was too much.
func (m *memory) check() error {
	if m.over {
		return fmt.Errorf("%w: %s", ErrOverrun, m.account.Overrun())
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
	m.account.Add(-int(m.total))
	m.unread, m.total = nil, 0
}

// grow takes n bytes for a window, or gives them back if n is negative.
func (m *memory) grow(n int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.grown+n > maxGrowth || !m.account.Grow(n, time.Now()) {
		return false
	}
	m.grown += n
	return true
}

// A window is a stream's yamux.MemoryManager.
type window struct {
	conn *memory

	mu    sync.Mutex
	grown int
	done  bool // a stream that has ended may still be read, and ask for more
}

func (m *memory) newWindow() (yamux.MemoryManager, error) { return &window{conn: m}, nil }

func (w *window) ReserveMemory(size int, priority uint8) error {
	if priority == firstWindowPriority {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.done || !w.conn.grow(size) {
		return route.ErrLimit
	}
	w.grown += size
	return nil
}

func (*window) ReleaseMemory(int) {} // windows never shrink

func (w *window) Done() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.grown > 0 {
		w.conn.grow(-w.grown)
	}
	w.grown, w.done = 0, true
}
