package client

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"runtime/debug"

	"github.com/google/uuid"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/internal/wire"
)

// A Carrier takes envelopes from one client to others: through a ledger
// ([Client.Carrier]), through a hub ([Via]) or directly ([Direct]).
//
// Each fills in an empty ID or From, and refuses a false From. None stores anything:
// an envelope for a client that is not listening fails with [ilp.ErrNoListener].
type Carrier interface {
	// Send passes on a notification. nil means that it is queued for its recipient,
	// who gets one sender's notifications in order and at most once.
	Send(ctx context.Context, e envelope.Envelope) error
	// Request passes on a request, and waits up to five seconds for its reply. An error
	// reply is also returned as the error.
	Request(ctx context.Context, e envelope.Envelope) (envelope.Envelope, error)
	// Listen passes this client's envelopes to handler, from when it returns until stop
	// is called. ctx bounds only the start.
	Listen(ctx context.Context, delivery Delivery, handler Handler) (stop func(), err error)
}

// A Handler receives an envelope whose From is authentic. For a request it returns the
// data of the reply, or an error, whose text the asker sees only if it is an
// [*ilp.Error]. For a notification the results are ignored.
type Handler func(ctx context.Context, e envelope.Envelope) (json.RawMessage, error)

// Delivery is how a recipient wants its envelopes, whatever the sender uses. By default
// they come in the binary form, requests as concurrent calls and notifications as
// events, one at a time.
type Delivery struct {
	JSON   bool // in the JSON form
	Events bool // requests as events too, in order with the notifications
}

func (d Delivery) encoding() wire.Encoding {
	if d.JSON {
		return wire.JSON
	}
	return wire.Binary
}

// complete fills in and checks an envelope that is about to leave.
func complete(e *envelope.Envelope, self ilp.Address, wantReply bool) error {
	e.From = cmp.Or(e.From, self)
	if e.ID == "" {
		e.ID = uuid.NewString()
	}
	if _, err := e.MarshalJSON(); err != nil {
		return err
	}
	if e.IsRequest() != wantReply {
		return ilp.ErrInvalidBody.Errorf("the type %q: use Request for types that end in _request, and Send for all others", e.Type)
	}
	return nil
}

// answer runs h, and returns the reply to send if e is a request.
func (h Handler) answer(ctx context.Context, e envelope.Envelope) (reply envelope.Envelope) {
	defer func() {
		if cause := recover(); cause != nil {
			slog.ErrorContext(ctx, "an Interledger handler panicked", "cause", cause, "stack", string(debug.Stack()))
			reply = e.Refuse(ilp.ErrUnavailable)
		}
	}()
	data, err := h(ctx, e)
	if err == nil && e.IsRequest() {
		reply = e.Reply(data)
		_, err = reply.MarshalJSON()
	}
	if err != nil {
		return e.Refuse(err)
	}
	return reply
}
