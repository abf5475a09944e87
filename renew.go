package missive

// Some addresses run out; see [route.Renewer].

import (
	"slices"
	"sync"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/route"
)

type renewal struct {
	transports []route.Transport // the user's

	mu    sync.Mutex
	timer *time.Timer // nil unless an address will run out
}

// renewAddrs brings the node's addresses up to date, and does so again when the first runs out.
func (n *Node) renewAddrs() {
	r := &n.listeners.renewal
	var ends []time.Time
	n.onAddrsChanged(n.addrs.Renew(func(addr ma.Multiaddr) ma.Multiaddr {
		renewer := r.renewerOf(addr)
		if renewer == nil {
			return addr
		}
		current, until := renewer.Renew(addr)
		if !until.IsZero() {
			ends = append(ends, until)
		}
		return current
	}))
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(ends) == 0 || n.closed.Load() {
		return
	}
	if r.timer != nil {
		r.timer.Stop()
	}
	r.timer = time.AfterFunc(time.Until(slices.MinFunc(ends, time.Time.Compare)), n.renewAddrs)
}

func (r *renewal) renewerOf(addr ma.Multiaddr) route.Renewer {
	for _, t := range r.transports {
		if renewer, ok := t.(route.Renewer); ok && t.Handles(addr) {
			return renewer
		}
	}
	return nil
}

// stop must be called once the node is marked as closed.
func (r *renewal) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.timer != nil {
		r.timer.Stop()
	}
}
