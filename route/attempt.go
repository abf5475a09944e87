package route

import (
	"context"
	"slices"
	"sync"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/message"
)

// An attempt is the dialling of one address. For a transport with connections it
// is also the receiver of the one that it opens.
type attempt struct {
	dial *dial
	target
	conn   *Conn
	once   sync.Once
	result result
	done   chan struct{}
}

func (a *attempt) connect(ctx context.Context) error {
	t := a.transport
	if !t.spec.Datagram {
		_, err := t.Dial(context.WithValue(ctx, dialedPeerKey{}, a.need.Peer), a.addr, a)
		return err
	}
	link, err := t.Dial(ctx, a.addr, t.dialer)
	if err == nil {
		a.open(link)
	}
	return err
}

func (a *attempt) open(link *message.Context) {
	r, t := a.dial.router, a.transport
	c := r.newConn(t, link, true)
	c.attempt = a
	if err := r.addDialed(c); err != nil {
		if conn := link.Conn(); conn != nil {
			_ = conn.Close() // never used
		}
		a.end(nil, err)
		return
	}
	a.conn = c
	if t.spec.Datagram {
		t.watch(a, true)
		plan, _ := r.planOver(t, a.need) // Dial has planned it once
		if !sorts(plan) && slices.ContainsFunc(plan, isSorter) {
			t.dialer.covered.Store(true)
		}
		if !sorts(plan) || t.isUnsorted(link.Source()) {
			c.joinFlow(false)
		}
	}
	c.start(a.need, a.complete)
}

func (a *attempt) complete(chain *Chain) error {
	first := a.dial.won.CompareAndSwap(false, true)
	if !first {
		return errLostRace
	}
	a.conn.attempt = nil
	err := a.dial.ready(chain)
	a.end(a.conn, err)
	return err
}

func (a *attempt) end(winner *Conn, err error) {
	a.once.Do(func() {
		a.result = result{target: a.target, conn: winner, err: err}
		close(a.done)
	})
}

// abandon ends the attempt, unless it has just won.
func (a *attempt) abandon(cause error) {
	if c := a.conn; c != nil {
		c.Lock()
		if c.attempt != nil {
			c.root.Close(cause)
		}
		c.Unlock()
	}
	a.end(nil, cause)
}

func (a *attempt) Receive(batch ...*message.Message) {
	if a.conn != nil {
		a.conn.receive(batch)
	}
}

func (a *attempt) Notify(e Event) {
	switch {
	case e.Kind == Opened:
		a.open(e.Context)
	case e.Kind == Closed && a.conn != nil:
		a.conn.lost(e.Err)
	}
}

// watch says whether a is to be told that its address is unreachable.
func (t *transport) watch(a *attempt, on bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if on {
		t.dials[a] = struct{}{}
	} else {
		delete(t.dials, a)
	}
}

// unreachable ends the attempts to reach addr. Such an event is not authenticated, so
// it never ends a connection.
func (t *transport) unreachable(addr ma.Multiaddr, cause error) {
	var doomed []*attempt
	t.mu.RLock()
	for a := range t.dials {
		if a.addr.Equal(addr) {
			doomed = append(doomed, a)
		}
	}
	t.mu.RUnlock()
	for _, a := range doomed {
		a.abandon(cause)
	}
}
