package envelope

import (
	"encoding/json"
	"errors"
	"maps"

	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/envelopepb"
	"github.com/missive/missive/ilp/internal/jsonx"
)

// binaryFields names the extra field that keeps, in base64, the fields of the binary
// form that this version does not know, so that they survive a hop in JSON.
const binaryFields = "binary_fields"

type knownFields struct {
	ID   string          `json:"id"`
	To   ilp.Address     `json:"to"`
	From ilp.Address     `json:"from"`
	Type string          `json:"type"`
	Data json.RawMessage `json:"data,omitempty"`
}

// MarshalJSON returns the JSON form, or an error if e is malformed or too large.
func (e Envelope) MarshalJSON() ([]byte, error) {
	if err := e.validate(); err != nil {
		return nil, err
	}
	out, err := jsonx.Marshal(knownFields{e.ID, e.To, e.From, e.Type, e.Data})
	if err != nil {
		return nil, err
	}
	if len(e.Extra) > 0 {
		extra, err := jsonx.Marshal(e.Extra)
		if err != nil {
			return nil, err
		}
		out[len(out)-1] = ',' // joins the two objects
		out = append(out, extra[1:]...)
	}
	return out, checkSize(out)
}

// UnmarshalJSON reads and checks the JSON form.
func (e *Envelope) UnmarshalJSON(data []byte) error {
	if err := checkSize(data); err != nil {
		return err
	}
	// A map, because a struct would also take "From" for "from".
	var fields map[string]json.RawMessage
	if err := jsonx.Unmarshal(data, &fields); err != nil {
		return err
	}
	read := Envelope{Data: fields["data"]}
	delete(fields, "data")
	if errors.Join(take(fields, "id", &read.ID), take(fields, "to", &read.To),
		take(fields, "from", &read.From), take(fields, "type", &read.Type)) != nil {
		return ilp.ErrInvalidBody.Errorf("an envelope needs the strings id, to, from and type")
	}
	if len(fields) > 0 {
		read.Extra = fields
	}
	*e = read
	return e.validate()
}

func take[T any](fields map[string]json.RawMessage, name string, into *T) error {
	defer delete(fields, name)
	return json.Unmarshal(fields[name], into)
}

// MarshalBinary returns the binary form, or an error if e is malformed or too large.
func (e Envelope) MarshalBinary() ([]byte, error) {
	if err := e.validate(); err != nil {
		return nil, err
	}
	message := &envelopepb.Envelope{
		Id: e.ID, To: string(e.To), From: string(e.From), Type: e.Type, Data: e.Data,
		Extra: map[string][]byte{},
	}
	extra := maps.Clone(e.Extra)
	if _, ok := extra[binaryFields]; ok {
		var unknown []byte
		if take(extra, binaryFields, &unknown) != nil || !onlyUnknown(unknown) {
			return nil, ilp.ErrInvalidBody.Errorf("%s must hold unknown protobuf fields in base64", binaryFields)
		}
		message.ProtoReflect().SetUnknown(unknown)
	}
	for name, value := range extra {
		message.Extra[name] = value
	}
	out, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	if err != nil {
		return nil, ilp.ErrInvalidBody.Errorf("malformed envelope: %v", err)
	}
	return out, checkSize(out)
}

// onlyUnknown stops a sender from smuggling a second, unauthenticated from.
func onlyUnknown(fields []byte) bool {
	var probe envelopepb.Envelope
	return proto.Unmarshal(fields, &probe) == nil && len(probe.ProtoReflect().GetUnknown()) == len(fields)
}

// UnmarshalBinary reads and checks the binary form.
func (e *Envelope) UnmarshalBinary(data []byte) error {
	if err := checkSize(data); err != nil {
		return err
	}
	var message envelopepb.Envelope
	if err := proto.Unmarshal(data, &message); err != nil {
		return ilp.ErrInvalidBody.Errorf("malformed envelope: %v", err)
	}
	*e = Envelope{
		ID: message.GetId(), To: ilp.Address(message.GetTo()), From: ilp.Address(message.GetFrom()),
		Type: message.GetType(), Data: message.GetData(),
	}
	extra := map[string]json.RawMessage{}
	for name, value := range message.GetExtra() {
		extra[name] = value
	}
	if unknown := message.ProtoReflect().GetUnknown(); len(unknown) > 0 {
		extra[binaryFields], _ = jsonx.Marshal([]byte(unknown)) // bytes always encode
	}
	if len(extra) > 0 {
		e.Extra = extra
	}
	return e.validate()
}

func checkSize(encoded []byte) error {
	if len(encoded) > MaxSize {
		return ilp.ErrTooLarge.Errorf("an envelope has at most %d bytes, not %d", MaxSize, len(encoded))
	}
	return nil
}
