// Package hostwatch tells nodes when their host's addresses or default routes change, and
// when it wakes from sleep.
//
// A notice from the system only says that something may have changed. After a burst of them
// a monitor reads the host's state, and tells its subscribers if that differs. All nodes on the
// operating system's network share one monitor, which runs while there are any.
package hostwatch

import (
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/missive/missive/route"
)

const (
	// settleTime lets the steps of one change, such as an address and its route, come together.
	settleTime = 50 * time.Millisecond
	// minInterval is the least time between two readings that notices cause.
	minInterval = 500 * time.Millisecond
)

// A Subscriber is a node. Its functions are called one at a time, and must not block.
type Subscriber struct {
	// SetAddrs, unless it is nil, gets the addresses of the interfaces that are up: before Watch
	// returns, and before each call of Changed. It must not change them.
	SetAddrs func([]netip.Addr)
	// Changed is called when paths may have broken or appeared.
	Changed func()
	Logger  *slog.Logger
}

// Watch tells s about the host of a network, which is the operating system's if nil. No call is
// under way once stop returns. It fails only if s wants addresses and they cannot be listed.
//
// A network that reports nothing of its own gets the operating system's addresses, once. So
// does a node in virtual time, which real events must not touch.
func Watch(network route.Network, s Subscriber) (stop func(), err error) {
	if watchable, ok := network.(route.WatchableNetwork); ok {
		return newMonitor(watched{watchable}).subscribe(&s)
	}
	if network == nil && !inVirtualTime() {
		return shared.subscribe(&s)
	}
	if s.SetAddrs != nil {
		addrs, err := systemAddrs()
		if err != nil {
			return nil, err
		}
		s.SetAddrs(addrs)
	}
	return func() {}, nil
}

// inVirtualTime reports whether the caller is in a synctest bubble, whose clock has no monotonic part.
func inVirtualTime() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal would ignore that part
}

// A source is a host as a monitor sees it.
type source interface {
	read() (state, error)
	// watch calls notice whenever the state may have changed, until stop is called. If certain,
	// paths may have broken even though the state is the same.
	watch(notice func(certain bool), logger *slog.Logger) (stop func())
}

// state is what matters of a host.
type state struct {
	addrs  []netip.Addr
	routes [2]defaultRoute // for IPv4 and IPv6
}

// watched is a network that reports its own changes. It shows no routes, so each one counts.
type watched struct{ route.WatchableNetwork }

func (w watched) read() (state, error) {
	addrs, err := w.InterfaceAddrs()
	return state{addrs: addrs}, err
}

func (w watched) watch(notice func(bool), _ *slog.Logger) func() {
	return w.Watch(func() { notice(true) })
}

// A monitor watches a source while it has subscribers.
type monitor struct {
	source source

	mu          sync.Mutex // held while subscribers are called
	subscribers map[*Subscriber]bool
	stopSource  func()
	state       state

	// Notices have a lock of their own, so that a source never waits for a reading.
	noticeMu sync.Mutex
	timer    *time.Timer // nil unless a reading is due
	certain  bool
	lastRead time.Time
}

func newMonitor(s source) *monitor {
	return &monitor{source: s, subscribers: map[*Subscriber]bool{}}
}

func (m *monitor) subscribe(s *Subscriber) (stop func(), err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	first := len(m.subscribers) == 0
	if first {
		m.stopSource = m.source.watch(m.notice, s.Logger)
	}
	if first || s.SetAddrs != nil { // a notice may be on its way, and the node must start right
		err = m.refresh(false)
	}
	if s.SetAddrs != nil {
		if err != nil {
			m.stopIfUnused()
			return nil, err
		}
		s.SetAddrs(m.state.addrs)
	}
	m.subscribers[s] = true
	return sync.OnceFunc(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.subscribers, s)
		m.stopIfUnused()
	}), nil
}

func (m *monitor) stopIfUnused() {
	if len(m.subscribers) > 0 {
		return
	}
	m.stopSource()
	m.noticeMu.Lock()
	defer m.noticeMu.Unlock()
	if m.timer != nil && m.timer.Stop() {
		m.timer, m.certain = nil, false
	}
}

func (m *monitor) notice(certain bool) {
	m.noticeMu.Lock()
	defer m.noticeMu.Unlock()
	m.certain = m.certain || certain
	if m.timer == nil {
		m.timer = time.AfterFunc(max(settleTime, minInterval-time.Since(m.lastRead)), m.onTimer)
	}
}

func (m *monitor) onTimer() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.noticeMu.Lock()
	certain := m.certain
	m.timer, m.certain, m.lastRead = nil, false, time.Now()
	m.noticeMu.Unlock()
	if len(m.subscribers) == 0 {
		return
	}
	if err := m.refresh(certain); err != nil { // such as having no descriptor left
		for s := range m.subscribers {
			s.Logger.Debug("cannot list the host's addresses, and will try again", "error", err)
			break
		}
		m.notice(false)
	}
}

// refresh reads the state, and tells the subscribers if it has changed or a change is certain.
// If it cannot be read, it counts as it was.
func (m *monitor) refresh(certain bool) error {
	was := m.state
	now, err := m.source.read()
	if err == nil {
		m.state = now
	}
	if !certain && m.state.routes == was.routes && slices.Equal(m.state.addrs, was.addrs) {
		return err
	}
	for s := range m.subscribers {
		if s.SetAddrs != nil {
			s.SetAddrs(m.state.addrs)
		}
		s.Changed()
	}
	return err
}
