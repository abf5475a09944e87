// Package work runs short tasks on goroutines whose stacks have already grown,
// so that an idle connection needs no goroutine of its own.
package work

import "sync"

const maxIdle = 64

// A Task is something to run. A pointer that implements it costs no allocation.
type Task interface{ Run() }

// Func adapts a function to Task.
type Func func()

// Run calls f.
func (f Func) Run() { f() }

// A Pool starts every task at once. The zero value is ready.
type Pool struct {
	mu     sync.Mutex
	idle   []chan Task
	closed bool
}

// Go runs t on the goroutine that was busy last, or on a new one.
func (p *Pool) Go(t Task) {
	p.mu.Lock()
	n := len(p.idle)
	if n == 0 {
		p.mu.Unlock()
		go p.work(t)
		return
	}
	worker := p.idle[n-1]
	p.idle = p.idle[:n-1]
	p.mu.Unlock()
	worker <- t
}

func (p *Pool) work(t Task) {
	next := make(chan Task, 1)
	for t != nil {
		t.Run()
		p.mu.Lock()
		if p.closed || len(p.idle) == maxIdle {
			p.mu.Unlock()
			return
		}
		p.idle = append(p.idle, next)
		p.mu.Unlock()
		t = <-next
	}
}

// Close ends the idle goroutines. Later tasks still run, each on its own.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, worker := range p.idle {
		close(worker)
	}
	p.idle, p.closed = nil, true
}
