package punch

// What the service is working on: how much, and for which peers.

import (
	"context"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/route"
)

// An effort is the punches to one peer that overlap in time, in either role.
type effort struct {
	punches int
	done    chan struct{}
	err     error // of the last to end
}

// begin records a punch to a peer, until end is called. It needs the lock, and end takes it.
func (v *Service) begin(id peer.ID) (end func(error)) {
	e := v.efforts[id]
	if e == nil {
		e = &effort{done: make(chan struct{})}
		v.efforts[id] = e
	}
	e.punches++
	return func(err error) {
		v.mu.Lock()
		defer v.mu.Unlock()
		e.punches--
		if e.punches > 0 {
			return
		}
		e.err = err
		close(e.done)
		if v.efforts[id] == e {
			delete(v.efforts, id)
		}
	}
}

// track runs a punch to a peer on the caller's goroutine.
func (v *Service) track(id peer.ID, punch func() error) error {
	v.mu.Lock()
	end := v.begin(id)
	v.mu.Unlock()
	err := punch()
	end(err)
	return err
}

// start runs a punch in the background, unless too many are running. It needs the lock.
func (v *Service) start(id peer.ID, punch func(context.Context) error) error {
	if v.host.IsClosing() {
		return route.ErrClosed
	}
	if v.running == maxRunning {
		v.host.Drop(drop.PunchLimit)
		return errBusy
	}
	v.running++
	end := v.begin(id)
	v.working.Go(func() {
		err := punch(v.ctx)
		if err != nil {
			v.host.Logger().Debug("hole punching failed", "peer", id, "error", err)
		}
		v.mu.Lock()
		v.running--
		v.mu.Unlock()
		end(err)
	})
	return nil
}

// startOrJoin returns the effort under way for a peer. If there is none, it starts one with punch.
// One whose session has lost its path does not count, for it may wait long for that.
func (v *Service) startOrJoin(id peer.ID, punch func(context.Context) error) (*effort, error) {
	isConnected := len(v.host.Sessions(id)) > 0
	v.mu.Lock()
	defer v.mu.Unlock()
	if !isConnected {
		delete(v.efforts, id)
	}
	if v.efforts[id] == nil {
		if err := v.start(id, punch); err != nil {
			return nil, err
		}
	}
	return v.efforts[id], nil
}

// Wait returns once the background work has stopped, after the service's context has ended.
func (v *Service) Wait() {
	v.mu.Lock() // after this, start sees that the node is closing
	running := v.running
	v.mu.Unlock()
	if running > 0 {
		v.working.Wait()
	}
}
