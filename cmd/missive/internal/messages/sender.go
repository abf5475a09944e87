package messages

import (
	"context"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
)

// A Sender sends one run of messages to a peer. It uses a channel, which is never
// redialled, so a listener that restarts cannot get half a file and confirm it.
type Sender struct {
	cli.DeliveryFlags
	To       missive.Addr
	Protocol string

	channel   *missive.Channel
	unflushed int
}

// Open connects, and opens the channel.
func (s *Sender) Open(ctx context.Context, node *missive.Node) (err error) {
	s.channel, err = node.OpenChannel(ctx, s.To, s.Protocol, s.Options()...)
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
)

// Send queues one message.
func (s *Sender) Send(ctx context.Context, data []byte) error {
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
