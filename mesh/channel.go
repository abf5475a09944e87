package mesh

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/mesh/internal/backlog"
	"github.com/missive/missive/mesh/internal/wire"
)

// A Handler takes a unicast or a broadcast, which its origin has signed. It may keep
// data, and may call the mesh. Its error or panic is counted and logged, and has no
// other effect. Its ctx ends when the channel closes.
type Handler func(ctx context.Context, origin peer.ID, data []byte) error

// ChannelConfig says what a peer does with a channel's messages. Each field is
// optional: what a peer has no use for, it still relays.
type ChannelConfig struct {
	State                  State
	OnUnicast, OnBroadcast Handler
}

// A Channel is a named use of a mesh. What arrives on it is handled one message at a
// time. It is safe for concurrent use.
type Channel struct {
	mesh     *Mesh
	name     string
	config   ChannelConfig
	envelope *wire.Frame // of gossip that starts here
	ctx      context.Context
	cancel   context.CancelFunc
	inbox    *backlog.Queue[func() error]
	// spreading is held while the channel's outboxes change. It makes a local write atomic
	// with queueing its gossip, and a snapshot atomic with queueing the frame that has its hash.
	spreading sync.Mutex
}

// Open opens a channel, before or after joining. A name is 1 to 128 bytes of text.
func (m *Mesh) Open(name string, config ChannelConfig) (*Channel, error) {
	if err := checkName("channel", name); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil, errClosed
	}
	if m.channels[name] != nil {
		return nil, fmt.Errorf("channel %q is open already", name)
	}
	c := &Channel{
		mesh: m, name: name, config: config, inbox: backlog.New[func() error](queueLimit),
		envelope: &wire.Frame{Kind: &wire.Frame_Gossip{Gossip: &wire.Gossip{Channel: name}}},
	}
	c.ctx, c.cancel = context.WithCancel(m.ctx)
	m.channels[name] = c
	for _, l := range m.links {
		c.compare(l)
		if !l.hasRepair {
			m.drop(c.answerDigest(l, nil))
		}
	}
	m.running.Go(c.work)
	return c, nil
}

// Close stops handling the channel, and returns at once. The peer goes on relaying
// it, and it may be opened again.
func (c *Channel) Close() error {
	c.cancel()
	c.mesh.mu.Lock()
	defer c.mesh.mu.Unlock()
	if c.mesh.channels[c.name] == c {
		delete(c.mesh.channels, c.name)
	}
	for _, l := range c.mesh.links {
		delete(l.rounds, c)
	}
	return nil
}

func (m *Mesh) channel(name string) *Channel {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.channels[name]
}

// check says why data cannot be sent.
func (c *Channel) check(data []byte) error {
	c.mesh.mu.Lock()
	defer c.mesh.mu.Unlock()
	switch {
	case len(data) > MaxMessageSize:
		return &missive.TooLargeError{Size: len(data), Limit: MaxMessageSize}
	case c.mesh.closed:
		return errClosed
	case c.ctx.Err() != nil:
		return fmt.Errorf("channel %q is %w", c.name, missive.ErrClosed)
	}
	return nil
}

// enqueue queues a job for the channel's goroutine, which runs the user's code. The job
// counts as size bytes against the inbox's limit.
func (c *Channel) enqueue(size int, job func() error) error {
	if !c.inbox.Put(job, size+itemCost) {
		return errQueueFull
	}
	return nil
}

// work is the channel's goroutine.
func (c *Channel) work() {
	for {
		job, ok := c.inbox.Next(c.ctx)
		if !ok {
			return
		}
		if c.ctx.Err() != nil {
			c.mesh.drop(errNoHandler)
		} else {
			c.try(job)
		}
	}
}

// try runs the user's code, and counts its failure.
func (c *Channel) try(job func() error) {
	m := c.mesh
	defer func() {
		if panicked := recover(); panicked != nil {
			m.drop(errHandlerFailed)
			m.config.Logger.Error("callback panicked", "channel", c.name, "panic", panicked, "stack", string(debug.Stack()))
		}
	}()
	if err := job(); err != nil {
		m.drop(errHandlerFailed)
		m.config.Logger.Debug("callback failed", "channel", c.name, "error", err)
	}
}
