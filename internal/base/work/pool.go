// Package work runs tasks on goroutines whose stacks have already grown, so that an
// idle connection needs no goroutine of its own.
package work

import (
	"sync"

	"github.com/missive/missive/internal/base/queue"
)

const maxIdle = 64

// A Task is something to run. A pointer that implements it costs no allocation.
type Task interface{ Run() }

// A Func is a function as a Task.
type Func func()

// Run calls f.
func (f Func) Run() { f() }

// A Pool never lets one task wait for another to finish. While any is queued, one
// more worker is on its way; so tasks that block each get a goroutine, and a run of
// quick ones share a few. The zero value is ready.
type Pool struct {
	mu       sync.Mutex
	tasks    queue.Ring[Task]
	idle     []chan struct{}
	starting bool // a worker has been started or woken, and has yet to take a task
	closed   bool
}

// Go runs t.
func (p *Pool) Go(t Task) {
	p.mu.Lock()
	p.tasks.Push(t)
	p.unlockAndStart()
}

// Backlogged reports whether any task has yet to start.
func (p *Pool) Backlogged() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.tasks.Len() > 0
}

// unlockAndStart releases the lock. If tasks are queued and no worker is on its way, it wakes
// an idle one or starts a new one.
func (p *Pool) unlockAndStart() {
	if p.starting || p.tasks.Len() == 0 {
		p.mu.Unlock()
		return
	}
	p.starting = true
	n := len(p.idle)
	if n == 0 {
		p.mu.Unlock()
		go p.work()
		return
	}
	worker := p.idle[n-1] // the one that was busy last
	p.idle = p.idle[:n-1]
	p.mu.Unlock()
	worker <- struct{}{}
}

func (p *Pool) work() {
	wake := make(chan struct{}, 1)
	for {
		p.mu.Lock()
		p.starting = false
		for p.tasks.Len() > 0 {
			t := p.tasks.Pop()
			p.unlockAndStart()
			t.Run()
			p.mu.Lock()
		}
		if p.closed || len(p.idle) == maxIdle {
			p.mu.Unlock()
			return
		}
		p.idle = append(p.idle, wake)
		p.mu.Unlock()
		_, woken := <-wake
		if !woken { // the pool was closed
			return
		}
	}
}

// Close ends the idle goroutines. Later tasks still run.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, worker := range p.idle {
		close(worker)
	}
	p.idle = nil
	p.closed = true
}
