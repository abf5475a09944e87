// Package wire is what Interledger clients say to ledgers and hubs over Missive: one
// protocol for each operation, with a JSON request and reply. Unknown fields are skipped.
package wire

import (
	"context"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/jsonx"
)

const (
	// CallTimeout bounds a call whose context would wait longer.
	CallTimeout = 15 * time.Second
	maxRequest  = jsonx.MaxBody + 256 // the token comes on top
)

// An Op is a protocol's name, with the types of its request and reply.
type Op[In, Out any] string

// Nothing is an empty request or reply.
type Nothing struct{}

// A Sender is who made a call: an authenticated peer, with a token still to be checked.
type Sender struct {
	Peer  peer.ID
	Token string
}

type request[In any] struct {
	Token string `json:"token,omitempty"`
	Body  In     `json:"body"`
}

type reply[Out any] struct {
	Result Out        `json:"result,omitzero"`
	Error  *ilp.Error `json:"error,omitempty"`
}

// Call makes a request of the node at to.
func (op Op[In, Out]) Call(ctx context.Context, node *missive.Node, to missive.Addr, token string, in In) (out Out, err error) {
	data, err := jsonx.Marshal(request[In]{token, in})
	if err != nil {
		return out, err
	}
	if err := checkSize(data); err != nil {
		return out, err
	}
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	data, err = node.Request(ctx, to, string(op), data)
	if err != nil {
		return out, Unanswered(err)
	}
	var answer reply[Out]
	if err := jsonx.Unmarshal(data, &answer); err != nil {
		return out, Unanswered(fmt.Errorf("unreadable reply: %s", jsonx.Refusal(err).Message))
	}
	if answer.Error != nil {
		return out, answer.Error
	}
	return answer.Result, nil
}

// Handle answers op's requests on node.
func (op Op[In, Out]) Handle(node *missive.Node, serve func(context.Context, Sender, In) (Out, error)) {
	run := func(ctx context.Context, m *missive.Message) (out Out, err error) {
		if err := checkSize(m.Data()); err != nil {
			return out, err
		}
		var call request[In]
		if err := jsonx.Unmarshal(m.Data(), &call); err != nil {
			return out, err
		}
		return serve(ctx, Sender{m.Peer(), call.Token}, call.Body)
	}
	node.Handle(string(op), func(ctx context.Context, m *missive.Message) error {
		out, err := run(ctx, m)
		answer := reply[Out]{Result: out}
		if err != nil {
			answer = reply[Out]{Error: jsonx.Refusal(err)}
		}
		data, err := jsonx.Marshal(answer)
		if err != nil {
			return err
		}
		return m.Reply(data)
	})
}

// Unanswered marks a failure of the network, after which a call may have taken effect.
func Unanswered(err error) error { return fmt.Errorf("%w: %w", ilp.ErrUnavailable, err) }

func checkSize(data []byte) error {
	if len(data) > maxRequest {
		return ilp.ErrTooLarge.Errorf("a request has at most %d bytes, not %d", jsonx.MaxBody, len(data))
	}
	return nil
}
