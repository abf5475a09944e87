package fivebells

// Old clients know no envelope: they send {ledger, from, to, data}, and drop a message
// with any other top-level field. The ledger routes envelopes, so an old message is
// read into one, and an envelope is shown to old clients inside data. A message between
// two old clients keeps its original form.

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"strings"

	"github.com/google/uuid"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/internal/books"
	"github.com/missive/missive/ilp/internal/exchange"
	"github.com/missive/missive/ilp/internal/ilqp"
	"github.com/missive/missive/ilp/internal/jsonx"
)

// An object is a JSON object whose values are left unread.
type object map[string]json.RawMessage

// objectOf returns nil if data is not an object.
func objectOf(data json.RawMessage) (o object) {
	if json.Unmarshal(data, &o) != nil {
		return nil
	}
	return o
}

// text returns the field if it is a string, and otherwise "".
func (o object) text(name string) (s string) {
	_ = json.Unmarshal(o[name], &s)
	return s
}

func (o object) method() string { return cmp.Or(o.text("method"), o.text("type")) }

func (o object) set(name, value string) { o[name], _ = jsonx.Marshal(value) } // a string always encodes

func (o object) raw() json.RawMessage {
	data, _ := jsonx.Marshal(o) // its values were read as JSON
	return data
}

func (c *call) postMessage() error {
	in, err := read[object](c)
	if err != nil {
		return err
	}
	letter, err := c.readMessage(in)
	if err != nil {
		return err
	}
	if err := c.books.CheckSender(c.caller, &letter.Envelope); err != nil {
		return err
	}
	var answer *envelope.Envelope
	if letter.Original != nil { // old clients look for replies only on their socket
		err = c.books.Exchange().Post(c.r.Context(), letter)
	} else {
		answer, err = c.books.Exchange().Submit(c.r.Context(), letter)
	}
	switch {
	case err != nil:
		return err
	case answer != nil:
		return reply(c, http.StatusCreated, answer)
	default:
		return reply(c, http.StatusCreated, map[string]string{"id": letter.Envelope.ID})
	}
}

func (c *call) readMessage(in object) (letter exchange.Letter, err error) {
	for _, name := range []string{"id", "type", "ledger", "from", "to", "account"} {
		if _, present := in[name]; present && in.text(name) == "" {
			return letter, ilp.ErrInvalidBody.Errorf("a message's %s is a string that is not empty", name)
		}
	}
	e := &letter.Envelope
	if err := c.checkLedger(in.text("ledger")); err != nil {
		return letter, err
	}
	e.From, err = c.address(cmp.Or(in.text("from"), string(c.books.Address(c.caller.Name))))
	if err != nil {
		return letter, err
	}
	e.To, err = c.address(cmp.Or(in.text("to"), in.text("account")))
	if err != nil {
		return letter, err
	}
	for _, name := range []string{"ledger", "from", "to", "account"} {
		delete(in, name)
	}
	e.Type = in.text("type")
	if e.Type == "" {
		letter.Original = in.raw()
		return letter, readOldMessage(in, e)
	}
	e.ID, e.Data = cmp.Or(in.text("id"), uuid.NewString()), in["data"]
	for _, name := range []string{"id", "type", "data"} {
		delete(in, name)
	}
	e.Extra = in
	return letter, nil
}

// readOldMessage finds {method, id, data} where either generation of client puts it.
func readOldMessage(in object, e *envelope.Envelope) error {
	for name, value := range in {
		var err error
		switch name {
		case "data", "custom":
			err = books.OptionalObject("without a type, a message's "+name, value)
		case "id":
			_, err = books.ParseID(in.text(name))
		case "ilp":
		default:
			err = ilp.ErrInvalidBody.Errorf("a message without a type has no field %.64q", name)
		}
		if err != nil {
			return err
		}
	}
	content := objectOf(in["data"])
	if content == nil {
		content = in
		if in["id"] == nil {
			return ilp.ErrInvalidBody.Errorf("a message needs data")
		}
	}
	e.ID = cmp.Or(content.text("id"), in.text("id"), uuid.NewString())
	e.Type, e.Data = ilqp.TypeUntyped, content.raw()
	for _, inner := range []object{content, objectOf(content["custom"])} {
		if typ := inner.method(); typ != "" && inner["data"] != nil {
			e.Type, e.Data = typ, inner["data"]
			break
		}
	}
	if !e.IsRequest() && cmp.Or(content.text("id"), in.text("id")) != "" && !isReply(content) {
		e.Extra = object{ilqp.AwaitsReplyField: json.RawMessage("true")}
	}
	return nil
}

// isReply reports whether an old message's method or packet makes it a response or an error.
// Any other message that has an id may be a request.
func isReply(content object) bool {
	for _, inner := range []object{content, objectOf(content["custom"])} {
		if method := inner.method(); method == envelope.TypeError || strings.HasSuffix(method, "_response") {
			return true
		}
	}
	return ilqp.IsReply(content.text(ilqp.PacketField))
}

// showMessage returns a letter in the form that both generations of client accept.
func (c *call) showMessage(letter exchange.Letter) json.RawMessage {
	e, shown := letter.Envelope, objectOf(letter.Original)
	if shown == nil {
		shown = object{"data": oldData(e)}
	}
	shown.set("ledger", c.base)
	shown.set("from", c.accountURL(e.From))
	shown.set("account", c.accountURL(e.From))
	shown.set("to", c.accountURL(e.To))
	return shown.raw()
}

// oldData is the envelope, with its type again as method for the 2016 client, and all of
// that again as custom, the only part that the later client shows its callers.
func oldData(e envelope.Envelope) json.RawMessage {
	if e.Type == ilqp.TypeUntyped && jsonx.IsObject(e.Data) {
		return e.Data
	}
	data := object{}
	maps.Copy(data, e.Extra)
	data.set("id", e.ID)
	data.set("from", string(e.From))
	data.set("to", string(e.To))
	data.set("type", e.Type)
	data.set("method", e.Type)
	if len(e.Data) > 0 {
		data["data"] = e.Data
	}
	data["custom"] = data.raw()
	return data.raw()
}
