package missive

import (
	"context"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
)

// A Channel sends on one protocol to one peer, with its route and options decided once. It has
// an order of its own, and moves with the peer from one path to another. It ends when the peer
// restarts, or no path has worked for [Limits.PeerTimeout]; towards a peer that cannot move, with
// its connection. After that every call says why, and it is for the caller to open another. It is
// safe for concurrent use.
type Channel struct {
	sender   session.Sender
	settings settings
}

// OpenChannel opens a channel, dialling if needed. Like Send, it does not wait for
// the peer to accept the protocol.
func (n *Node) OpenChannel(ctx context.Context, to Addr, protocol string, options ...Option) (*Channel, error) {
	if err := wire.CheckProtocol(protocol); err != nil {
		return nil, err
	}
	c := &Channel{settings: newSettings(protocol, options)}
	err := n.peers.Use(ctx, to.target(), func(s session.Session) (err error) {
		c.sender, err = s.Private(ctx, c.settings.key)
		return err
	})
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Send is [Node.Send] on the channel.
func (c *Channel) Send(ctx context.Context, data []byte) error {
	if !c.settings.surelyValid(data) || ctx.Err() != nil {
		if err := c.settings.check(ctx, data); err != nil {
			return err
		}
	}
	return c.sender.Send(c.settings.waiting(ctx), data, c.settings.perMessage)
}

// Request is [Node.Request] on the channel.
func (c *Channel) Request(ctx context.Context, data []byte) ([]byte, error) {
	if err := c.settings.checkRequest(ctx, data); err != nil {
		return nil, err
	}
	reply, err := c.sender.Request(ctx, data, c.settings.perMessage)
	return reply, session.OwnOutcome(ctx, err)
}

// Flush is [Node.Flush] for the channel alone.
func (c *Channel) Flush(ctx context.Context) error { return c.sender.Flush(ctx) }

// Err is nil while the channel takes messages. After that it says why it ended, with
// a [*DeliveryError] if some may not have arrived.
func (c *Channel) Err() error { return c.sender.Err() }

// Close returns at once. What was sent still goes out, and [Node.Flush] covers it.
// Requests that are still waiting then fail.
func (c *Channel) Close() error {
	c.sender.Close()
	return nil
}
