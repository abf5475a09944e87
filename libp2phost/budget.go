package libp2phost

import (
	"net/netip"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	maxUnanswered = 32 // attempts on one subnet
	// maxUnansweredNear is room for a whole /24, since a program may well try all of its own.
	maxUnansweredNear = 512
	backoff           = 5 * time.Second // how long an unanswered attempt goes on counting
)

// A budget bounds the attempts on each subnet that are under way or have lately gone unanswered.
type budget struct {
	mu       sync.Mutex
	attempts map[peer.ID]map[attemptKey]*attempt
	counts   map[subnet]int
	waiters  map[subnet]map[chan<- struct{}]bool // of each full subnet, until it next has room
}

// A subnet is an IPv4 /24 or an IPv6 /48. Hearsay is counted apart, so that it takes no room from the rest.
type subnet struct {
	prefix  netip.Prefix
	hearsay bool
}

type attemptKey struct {
	subnet subnet
	addr   string
}

type attempt struct {
	holds  int // dials under way, or in their backoff
	failed bool
}

func newBudget() *budget {
	return &budget{attempts: map[peer.ID]map[attemptKey]*attempt{}, counts: map[subnet]int{}, waiters: map[subnet]map[chan<- struct{}]bool{}}
}

func subnetOf(ip netip.Addr) netip.Prefix {
	bits := 48
	if ip.Is4() {
		bits = 24
	}
	prefix, _ := ip.Prefix(bits) // addresses without an IP share the zero prefix
	return prefix
}

func (t target) key() attemptKey {
	return attemptKey{subnet{subnetOf(t.ip), t.hearsay}, string(t.addr.Bytes())}
}

func (t target) maxUnanswered() int {
	if t.hearsay || distanceOf(t.addr) == far {
		return maxUnanswered
	}
	return maxUnansweredNear
}

// An allotment is what a budget makes of some targets.
type allotment struct{ taken, waiting, backingOff []target }

// take begins attempts on the first of a peer's targets that there is room for, up to a count. If
// insistent, it takes those that have just failed too. Freed is signalled when a subnet that was full has room.
func (b *budget) take(id peer.ID, targets []target, count int, insistent bool, freed chan<- struct{}) (got allotment) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, t := range targets {
		key := t.key()
		switch a := b.attempts[id][key]; {
		case a != nil && a.failed && !insistent:
			got.backingOff = append(got.backingOff, t)
		case len(got.taken) == count:
			got.waiting = append(got.waiting, t)
		case a == nil && b.counts[key.subnet] >= t.maxUnanswered():
			got.waiting = append(got.waiting, t)
			b.addWaiter(key.subnet, freed)
		default:
			b.hold(id, key)
			got.taken = append(got.taken, t)
		}
	}
	return got
}

func (b *budget) addWaiter(full subnet, freed chan<- struct{}) {
	if b.waiters[full] == nil {
		b.waiters[full] = map[chan<- struct{}]bool{}
	}
	b.waiters[full][freed] = true
}

func (b *budget) hold(id peer.ID, key attemptKey) {
	if b.attempts[id] == nil {
		b.attempts[id] = map[attemptKey]*attempt{}
	}
	if b.attempts[id][key] == nil {
		b.attempts[id][key] = new(attempt)
		b.counts[key.subnet]++
	}
	b.attempts[id][key].holds++
}

// finish releases the attempts on the machine that answered, and the rest after the backoff.
func (b *budget) finish(id peer.ID, targets []target, answered netip.Addr, failed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, t := range targets {
		key := t.key()
		b.attempts[id][key].failed = failed
		if answered.IsValid() && t.ip == answered {
			b.release(id, key)
			continue
		}
		time.AfterFunc(backoff, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.release(id, key)
		})
	}
}

// forgive ends the backoff of a peer that has connected.
func (b *budget) forgive(id peer.ID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, a := range b.attempts[id] {
		a.failed = false
	}
}

func (b *budget) release(id peer.ID, key attemptKey) {
	attempts := b.attempts[id]
	attempts[key].holds--
	if attempts[key].holds > 0 {
		return
	}
	delete(attempts, key)
	if len(attempts) == 0 {
		delete(b.attempts, id)
	}
	b.counts[key.subnet]--
	if b.counts[key.subnet] == 0 {
		delete(b.counts, key.subnet)
	}
	for freed := range b.waiters[key.subnet] {
		signal(freed)
	}
	delete(b.waiters, key.subnet)
}
