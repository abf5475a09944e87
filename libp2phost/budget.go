package libp2phost

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/wait"
)

const (
	maxUnanswered = 32              // attempts on one network
	backoff       = 5 * time.Second // how long an unanswered attempt goes on counting
)

var errBackoff = errors.New("every address failed a moment ago")

// A budget bounds the attempts on each network, an IPv4 /24 or an IPv6 /48, that are
// under way or have lately gone unanswered.
type budget struct {
	mu       sync.Mutex
	attempts map[netip.Prefix]map[attemptKey]*attempt
	freed    wait.Cond
}

type attemptKey struct {
	peer peer.ID
	addr string
}

type attempt struct {
	holds  int // dials under way, or in their backoff
	failed bool
}

func (t target) keys() (netip.Prefix, attemptKey) {
	bits := 48
	if t.ip.Is4() {
		bits = 24
	}
	subnet, _ := t.ip.Prefix(bits) // addresses without an IP share the zero prefix
	return subnet, attemptKey{t.peer, string(t.addr.Bytes())}
}

// take returns those of targets that there is room for, and waits until there is one.
func (b *budget) take(ctx context.Context, targets []target) (taken []target, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.attempts == nil {
		b.attempts = map[netip.Prefix]map[attemptKey]*attempt{}
	}
	for {
		failed := 0
		for _, t := range targets {
			subnet, key := t.keys()
			if b.attempts[subnet] == nil {
				b.attempts[subnet] = map[attemptKey]*attempt{}
			}
			on := b.attempts[subnet]
			if on[key] == nil && len(on) < maxUnanswered {
				on[key] = new(attempt)
			}
			if a := on[key]; a != nil && a.failed {
				failed++
			} else if a != nil {
				a.holds++
				taken = append(taken, t)
			}
		}
		if len(taken) > 0 {
			return taken, nil
		} else if failed == len(targets) {
			return nil, errBackoff
		}
		if err := b.freed.Wait(ctx, &b.mu); err != nil {
			return nil, fmt.Errorf("%w: %d unanswered dials to one network: %w", missive.ErrLimit, maxUnanswered, err)
		}
	}
}

// finish releases the attempts on the machine that answered, and the rest after the backoff.
func (b *budget) finish(targets []target, answered netip.Addr, failed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, t := range targets {
		if answered.IsValid() && t.ip == answered {
			b.release(t)
			continue
		}
		subnet, key := t.keys()
		b.attempts[subnet][key].failed = failed
		time.AfterFunc(backoff, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.release(t)
		})
	}
}

func (b *budget) release(t target) {
	subnet, key := t.keys()
	on := b.attempts[subnet]
	on[key].holds--
	if on[key].holds > 0 {
		return
	}
	delete(on, key)
	if len(on) == 0 {
		delete(b.attempts, subnet)
	}
	b.freed.Broadcast()
}
