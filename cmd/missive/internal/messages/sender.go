package messages

import (
	"context"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/internal/direct"
)

// A Sender sends one run of messages to a peer. It uses a channel, which ends with
// the peer's process, so a listener that restarts cannot get half a file and confirm it.
type Sender struct {
	cli.DeliveryFlags
	To       missive.Addr
	Protocol string

	node      *missive.Node
	channel   *missive.Channel
	sent      int64 // bytes
	paused    bool  // for a direct path, which it does once
	unflushed int
}

// Open connects, and opens the channel.
func (s *Sender) Open(ctx context.Context, node *missive.Node) (err error) {
	s.node = node
	options := s.Options()
	if s.Unreliable {
		options = append(options, missive.Lifetime(pacedLifetime))
	}
	s.channel, err = node.OpenChannel(ctx, s.To, s.Protocol, options...)
	if err != nil {
		return err
	}
	// Unreliable messages bring no answer, so a refusal would go unseen.
	if s.Unreliable {
		return cli.AwaitAnswer(ctx, node, s.To)
	}
	return nil
}

// An unreliable Send never waits: a full queue drops its oldest. So a sender
// flushes well before that, counting what a message costs beside its bytes.
const (
	flushEvery  = 256 << 10
	messageCost = 128
	// pacedLifetime takes the place of the second that a message without one may wait.
	pacedLifetime = 30 * 24 * time.Hour
)

func (s *Sender) awaitDirect(ctx context.Context, node *missive.Node) {
	s.paused = true
	direct.Await(ctx, node, s.To)
}

// expect has a sender that will pass its allowance pause before Open. That way it also leaves the
// relay towards a listener of the first release, whose channels cannot move.
func (s *Sender) expect(ctx context.Context, node *missive.Node, size int64) error {
	if size <= direct.Allowance {
		return nil
	}
	if err := node.Connect(ctx, s.To); err != nil {
		return err
	}
	s.awaitDirect(ctx, node)
	return nil
}

// Send queues one message.
func (s *Sender) Send(ctx context.Context, data []byte) error {
	s.sent += int64(len(data))
	if !s.paused && s.sent > direct.Allowance {
		s.awaitDirect(ctx, s.node)
	}
	if err := s.channel.Send(ctx, data); err != nil || !s.Unreliable {
		return err
	}
	s.unflushed += len(data) + messageCost
	if s.unflushed < flushEvery {
		return nil
	}
	s.unflushed = 0
	return s.channel.Flush(ctx)
}
