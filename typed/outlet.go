package typed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
)

const (
	// An outlet unused for this long is closed, so that its connection can be too.
	idleTime = time.Minute
	// Past this many peers, only the node's Flush reports lost messages.
	maxDeliveryErrors = 16384
)

type outletKey struct {
	peer peer.ID
	only *entry // the one type that it carries, if its messages replace each other
}

// An outlet is the protocol's own channel to one peer. It ends as a [missive.Channel] does.
type outlet struct {
	outletKey
	channel *missive.Channel
	idle    *time.Timer
	// Calls are counted under the protocol's lock as they begin, and then as they end.
	begun, ended atomic.Uint64

	defining chan struct{} // a lock that a context can give up on
	count    int
	types    sync.Map // *entry to *sentType
}

// use returns the peer's outlet, opening one if need be. The caller must add one to its
// ended count when done. If report is set, and the previous outlet left messages in doubt,
// it returns that error instead, once.
func (p *Protocol) use(ctx context.Context, to missive.Addr, key outletKey, report bool) (*outlet, error) {
	opened := false
	for {
		p.mu.RLock()
		o, closed := p.outlets[key], p.closed
		mustReport := report && p.deliveryErrors[to.ID()] != nil
		if o != nil && !mustReport {
			o.begun.Add(1)
		}
		p.mu.RUnlock()
		if closed {
			return nil, fmt.Errorf("protocol %s is %w", p.name, missive.ErrClosed)
		}
		var ended error
		if o != nil && !mustReport {
			ended = o.channel.Err()
			if ended == nil {
				return o, nil
			}
			p.discard(o)
		}
		if report {
			if err := p.takeDeliveryError(to.ID()); err != nil {
				return nil, err
			}
		}
		if opened && ended != nil {
			return nil, ended
		}
		if err := p.open(ctx, to, key); err != nil {
			return nil, err
		}
		opened = true
	}
}

func (p *Protocol) open(ctx context.Context, to missive.Addr, key outletKey) error {
	options := p.config.Options
	if p.latest && key.only == nil {
		options = slices.DeleteFunc(slices.Clone(options), func(o missive.Option) bool { return o == missive.Latest })
		options = append(options, missive.Unreliable)
	}
	channel, err := p.node.OpenChannel(ctx, to, p.name, options...)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.outlets[key] != nil {
		return channel.Close()
	}
	o := &outlet{outletKey: key, channel: channel, defining: make(chan struct{}, 1)}
	var seen uint64
	o.idle = time.AfterFunc(idleTime, func() { p.checkIdle(o, &seen) })
	p.outlets[o.outletKey] = o
	return nil
}

// checkIdle closes an outlet that has begun no call since seen.
func (p *Protocol) checkIdle(o *outlet, seen *uint64) {
	idle := func() bool { return o.begun.Load() == *seen && o.ended.Load() == *seen }
	drained := !p.numbered
	if idle() && p.numbered {
		// An empty request is answered once the peer has handled all before it, which
		// the next outlet could otherwise overtake.
		_, err := o.channel.Request(context.Background(), nil)
		drained = err == nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.outlets[o.outletKey] != o:
	case idle() && (drained || o.channel.Err() != nil):
		p.closeOutlet(o)
	default:
		*seen = o.begun.Load()
		o.idle.Reset(idleTime)
	}
}

// discard removes an outlet that has ended.
func (p *Protocol) discard(o *outlet) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.outlets[o.outletKey] == o {
		p.closeOutlet(o)
	}
}

// closeOutlet closes an outlet, and keeps its report of messages in doubt. The caller holds p.mu.
func (p *Protocol) closeOutlet(o *outlet) {
	if undelivered, ok := errors.AsType[*missive.DeliveryError](o.channel.Err()); ok && len(p.deliveryErrors) < maxDeliveryErrors {
		p.deliveryErrors[o.peer] = undelivered
	}
	delete(p.outlets, o.outletKey)
	o.idle.Stop()
	o.channel.Close()
}

func (p *Protocol) takeDeliveryError(id peer.ID) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer delete(p.deliveryErrors, id)
	return p.deliveryErrors[id]
}
