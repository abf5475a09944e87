// Package envelope is the message that Interledger clients exchange:
// {id, to, from, type, data}, as JSON or in a binary form.
//
// The type says how to read the data and how the message is routed. One that ends
// in "_request" expects a reply under the same ID, whose type ends in "_response"
// or is "error". Any other type is a notification. Types and fields that a program
// does not know pass through it unharmed.
package envelope

import (
	"encoding/json"
	"strings"

	"github.com/google/uuid"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/jsonx"
)

// MaxSize limits an encoded envelope, in bytes.
const MaxSize = 64 << 10

// TypeError is the type of a reply whose data is an [ilp.Error].
const TypeError = "error"

const (
	requestSuffix  = "_request"
	responseSuffix = "_response"
	maxLabel       = 255
)

// An Envelope is one message from one client to another.
type Envelope struct {
	ID   string
	To   ilp.Address
	From ilp.Address // carriers authenticate it before they deliver
	Type string
	Data json.RawMessage
	// Extra holds any further fields, by name.
	Extra map[string]json.RawMessage
}

// New returns an envelope with a fresh ID whose data is the JSON form of data.
// A carrier fills in From.
func New[T any](to ilp.Address, typ string, data T) (Envelope, error) {
	raw, err := jsonx.Marshal(data)
	return Envelope{ID: uuid.NewString(), To: to, Type: typ, Data: raw}, err
}

// IsRequest reports whether e expects a reply.
func (e Envelope) IsRequest() bool { return strings.HasSuffix(e.Type, requestSuffix) }

// Answers reports whether e is the reply to request: it has the request's ID, and
// comes from the client that was asked.
func (e Envelope) Answers(request Envelope) bool {
	return !e.IsRequest() && e.ID == request.ID && e.From == request.To && e.To == request.From
}

// Reply returns the response to the request e.
func (e Envelope) Reply(data json.RawMessage) Envelope {
	typ := strings.TrimSuffix(e.Type, requestSuffix) + responseSuffix
	return Envelope{ID: e.ID, To: e.From, From: e.To, Type: typ, Data: data}
}

// Refuse returns the error reply to the request e. Only the text of an [*ilp.Error]
// is passed on.
func (e Envelope) Refuse(err error) Envelope {
	data, _ := jsonx.Marshal(jsonx.Refusal(err)) // two strings always encode
	return Envelope{ID: e.ID, To: e.From, From: e.To, Type: TypeError, Data: data}
}

// Err returns the [*ilp.Error] in an error reply, and nil for any other type.
func (e Envelope) Err() error {
	if e.Type != TypeError {
		return nil
	}
	var refusal ilp.Error
	if err := jsonx.Unmarshal(e.Data, &refusal); err != nil || refusal.Code == "" {
		return ilp.ErrInvalidBody.Errorf("%s answered with an unreadable error: %.200q", e.From, e.Data)
	}
	return &refusal
}

func (e Envelope) validate() error {
	for _, field := range [][2]string{{"id", e.ID}, {"type", e.Type}} {
		if name, value := field[0], field[1]; value == "" || len(value) > maxLabel {
			return ilp.ErrInvalidBody.Errorf("an envelope needs a field %q of 1 to %d bytes", name, maxLabel)
		}
	}
	if err := e.To.Validate(); err != nil {
		return ilp.ErrInvalidBody.Errorf("to: %s", jsonx.Refusal(err).Message)
	}
	if err := e.From.Validate(); err != nil {
		return ilp.ErrInvalidBody.Errorf("from: %s", jsonx.Refusal(err).Message)
	}
	if len(e.Data) > 0 && !jsonx.Valid(e.Data) {
		return ilp.ErrInvalidBody.Errorf("an envelope's data is a JSON value")
	}
	for name, value := range e.Extra {
		switch name {
		case "id", "to", "from", "type", "data":
			return ilp.ErrInvalidBody.Errorf("an extra field cannot be named %q", name)
		}
		if !jsonx.Valid(value) {
			return ilp.ErrInvalidBody.Errorf("the extra field %.64q is not a JSON value", name)
		}
	}
	return nil
}
