package missivetest

import (
	"container/heap"
	"os"
	"sync"
	"time"
)

// A clock is a network's lock and its queue of scheduled events. Events run under
// the lock, in order, on whichever goroutine next takes or releases it once they
// are due; a single timer ensures that one does.
type clock struct {
	mu     sync.Mutex
	epoch  time.Time
	now    time.Duration // since epoch, as of the last Lock
	events events
	serial uint64
	timer  *time.Timer
	alarm  time.Duration // when the timer fires; zero once it has
}

func (c *clock) start() {
	c.epoch = time.Now()
	c.timer = time.AfterFunc(time.Hour, func() {
		c.Lock()
		defer c.Unlock()
		c.alarm = 0
	})
	c.timer.Stop()
}

func (c *clock) Lock() {
	c.mu.Lock()
	c.now = time.Since(c.epoch)
	c.runDue()
}

func (c *clock) Unlock() {
	c.runDue()
	if len(c.events) > 0 && c.events[0].at != c.alarm {
		c.alarm = c.events[0].at
		c.timer.Reset(c.alarm - c.now)
	}
	c.mu.Unlock()
}

func (c *clock) runDue() {
	for len(c.events) > 0 && c.events[0].at <= c.now {
		heap.Pop(&c.events).(*event).run()
	}
}

// at schedules run. Events for one instant run in the order they were scheduled.
func (c *clock) at(when time.Duration, run func()) {
	c.serial++
	heap.Push(&c.events, &event{when, c.serial, run})
}

func (c *clock) after(d time.Duration, run func()) { c.at(c.now+d, run) }

type event struct {
	at     time.Duration
	serial uint64
	run    func()
}

// events is a heap, soonest first.
type events []*event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)   { *e = append(*e, x.(*event)) }

func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].serial < e[j].serial
}

func (e *events) Pop() any {
	last := len(*e) - 1
	x := (*e)[last]
	(*e)[last], *e = nil, (*e)[:last]
	return x
}

// A gate is where one direction of a socket waits, up to its deadline. It uses
// a sync.Cond because synctest counts that as durably blocked.
type gate struct {
	sync.Cond
	deadline time.Time
	timer    *time.Timer
}

func (g *gate) setDeadline(t time.Time) {
	if g.timer != nil {
		g.timer.Stop()
	}
	g.deadline = t
	if d := time.Until(t); d > 0 {
		g.timer = time.AfterFunc(d, func() {
			g.L.Lock()
			defer g.L.Unlock()
			if g.deadline.Equal(t) {
				g.deadline = time.Unix(1, 0) // passed, whatever the wall clock says
			}
			g.Broadcast()
		})
	}
	g.Broadcast()
}

func (g *gate) expired() error {
	if !g.deadline.IsZero() && time.Until(g.deadline) <= 0 {
		return os.ErrDeadlineExceeded
	}
	return nil
}
