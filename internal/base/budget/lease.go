package budget

// A window is a promise of memory that is mostly not called in. Half of the growth that
// windows may have is promised for good. The rest counts only while it is in use, and lapses
// a period or two later, so idle channels keep no busy one small. Its sender is told so, and
// has given it up by then.

import "time"

// MinLease is how long a lease lasts at the least.
const MinLease = 10 * time.Second

// A lease over largeLease leaves its connection as much again.
const largeLease = 4 << 20

// leases is by how much the windows of a node or a connection have grown.
type leases struct {
	period         int64
	recent, former int // renewed in this period; in the one before
	fixed          int
}

// A Lease is one window's growth. The zero value has none.
type Lease struct {
	period int64
	bytes  int
	// Lasting is set if the lease never lapses.
	Lasting bool
}

// Lapsed reports whether the lease no longer counts.
func (l Lease) Lapsed(now time.Time) bool {
	return l.bytes > 0 && !l.Lasting && periodOf(now) > l.period+1
}

func periodOf(t time.Time) int64 { return t.UnixNano() / int64(MinLease) }

func (l *leases) advance(to int64) {
	switch {
	case to == l.period+1:
		l.period, l.recent, l.former = to, 0, l.recent
	case to > l.period:
		l.period, l.recent, l.former = to, 0, 0
	}
}

func (l *leases) begin(lease Lease) {
	if lease.Lasting {
		l.fixed += lease.bytes
	} else {
		l.recent += lease.bytes
	}
}

func (l *leases) end(lease Lease) {
	switch {
	case lease.Lasting:
		l.fixed -= lease.bytes
	case lease.period == l.period:
		l.recent -= lease.bytes
	case lease.period == l.period-1:
		l.former -= lease.bytes
	}
}

func (l *leases) total() int { return l.recent + l.former + l.fixed }

func (l *meter) mayGrow(n int) bool { return l.growth.total()+n <= l.limit/4 }

// NodeGrowth returns by how much all of the node's windows have grown.
func (a *Account) NodeGrowth() int {
	a.node.mu.Lock()
	defer a.node.mu.Unlock()
	return a.node.growth.total()
}

func (l *meter) mayLast(n int) bool { return l.growth.fixed+n <= l.limit/8 }

// Renew makes a lease one for so many bytes, or if they cannot be spared for none. It must
// leave the node as many again, so large windows give way to small ones.
func (a *Account) Renew(lease *Lease, bytes int, now time.Time) bool {
	a.node.mu.Lock()
	defer a.node.mu.Unlock()
	a.advance(now)
	a.growth.end(*lease)
	a.node.growth.end(*lease)
	*lease = Lease{period: a.growth.period}
	if !a.mayGrow(bytes) || !a.node.mayGrow(2*bytes) || bytes > largeLease && !a.mayGrow(2*bytes) {
		return false
	}
	lease.bytes = bytes
	lease.Lasting = !a.MayLapse || a.mayLast(bytes) && a.node.mayLast(bytes)
	a.growth.begin(*lease)
	a.node.growth.begin(*lease)
	return true
}

// advance keeps the connection in the node's period, which never goes back.
func (a *Account) advance(now time.Time) {
	a.share()
	a.node.growth.advance(periodOf(now))
	a.growth.advance(a.node.growth.period)
}

// Grow takes n bytes for a window that cannot shrink, or gives them back if n is negative.
func (a *Account) Grow(n int, now time.Time) bool {
	a.node.mu.Lock()
	defer a.node.mu.Unlock()
	a.advance(now)
	if n > 0 && (!a.mayGrow(n) || !a.node.mayGrow(n)) {
		return false
	}
	a.growth.fixed += n
	a.node.growth.fixed += n
	return true
}
