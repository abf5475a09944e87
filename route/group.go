package route

import (
	"errors"
	"sync"
	"time"
)

// lockTries take a microsecond or two.
const lockTries = 2000

// A group is the connections that run under one lock. It has one, unless there is a bond.
type group struct {
	mu      sync.Mutex
	members *Conn // linked by nextMember, until they have released their transport

	touched   bool // since the lock was taken, so Unlock has something to do
	now       time.Time
	timeKnown bool     // now has been read since the lock was taken
	ended     []*Chain // closed, with stages yet to be told
	drops     map[string]uint64
}

func (g *group) add(c *Conn) {
	c.nextMember = g.members
	g.members = c
	g.touched = true
	c.group.Store(g)
}

func (g *group) remove(c *Conn) {
	for link := &g.members; *link != nil; link = &(*link).nextMember {
		if *link == c {
			*link = c.nextMember
			c.nextMember = nil
			return
		}
	}
}

// Lock takes the lock under which the connection's stages run.
func (c *Conn) Lock() {
	g := c.group.Load()
	g.mu.Lock()
	if c.group.Load() != g { // it has joined a bond meanwhile
		g.mu.Unlock()
		c.Lock()
	}
}

// tryLock is Lock, unless the lock stays taken for about as long as a hand-off would take.
func (c *Conn) tryLock() bool {
	g := c.group.Load()
	for range lockTries {
		if !g.mu.TryLock() {
			continue
		}
		if c.group.Load() == g {
			return true
		}
		g.mu.Unlock()
		break
	}
	return false
}

// Unlock releases the lock, and has whatever was sent or woken under it written.
func (c *Conn) Unlock() {
	g := c.group.Load()
	if g.touched {
		g.settleAndUnlock(c.router)
	} else { // as after most small messages of a burst
		g.mu.Unlock()
	}
}

func (g *group) settleAndUnlock(r *Router) {
	g.sweep()
	g.touched = false
	g.timeKnown = false
	var last *Conn // most often the only one, so its writer starts after the lock is released
	for member := g.members; member != nil; member = member.nextMember {
		if member.writing || !member.dirty && member.out.batch == nil {
			continue
		}
		if last != nil {
			r.workers.Go((*writer)(last))
		}
		member.writing = true
		last = member
	}
	g.mu.Unlock()
	if last != nil {
		r.workers.Go((*writer)(last))
	}
}

// wake has the connection's chain pulled.
func (c *Conn) wake() {
	c.dirty = true
	c.group.Load().touched = true
}

// sweep tears down the chains that were closed under the lock.
func (g *group) sweep() {
	for len(g.ended) > 0 {
		chain := g.ended[0]
		g.ended = g.ended[1:]
		isRoot := chain == &chain.conn.root
		if isRoot && errors.Is(chain.err, ErrClosed) {
			chain.bottom.Pull() // what is ready goes out before the end
		}
		chain.teardown()
		if isRoot {
			chain.conn.finish()
		}
	}
	g.ended = nil
}

func (c *Conn) clock() time.Time {
	g := c.group.Load()
	if !g.timeKnown {
		g.now = time.Now()
		g.timeKnown = true
		g.touched = true
	}
	return g.now
}

func (g *group) countDrops(reason string, n uint64) {
	if g.drops == nil {
		g.drops = map[string]uint64{}
	}
	g.drops[reason] += n
}
