package wire

import (
	"time"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/envelope"
)

// Mail is the family of protocols by which an intermediary carries envelopes.
type Mail string

// The two kinds of intermediary, which may share a node.
const (
	LedgerMail Mail = ledger
	HubMail    Mail = "/ilp/hub/1/"
)

const (
	// RenewEvery is how often a listener repeats its Lease, which is also how it
	// returns to an intermediary that has restarted.
	RenewEvery = time.Second
	leaseTime  = 10 * time.Second
)

// Post hands over a notification or a reply.
func (m Mail) Post() Op[envelope.Envelope, Nothing] {
	return Op[envelope.Envelope, Nothing](m + "post")
}

// Ask hands over a request, and returns its reply.
func (m Mail) Ask() Op[envelope.Envelope, *envelope.Envelope] {
	return Op[envelope.Envelope, *envelope.Envelope](m + "ask")
}

// Listen takes, renews or ends a Lease.
func (m Mail) Listen() Op[Lease, Nothing] { return Op[Lease, Nothing](m + "listen") }

// A Lease asks for the envelopes to an address to be pushed to an inbox on the
// caller's node, in the way that it chooses.
type Lease struct {
	Address  ilp.Address `json:"address"`
	Inbox    string      `json:"inbox"`
	Encoding Encoding    `json:"encoding"`
	Events   bool        `json:"events,omitempty"` // requests arrive one-way too, and replies are posted
	End      bool        `json:"end,omitempty"`
}

// Protocol is where the lease's envelopes arrive.
func (l Lease) Protocol() string { return "/ilp/inbox/1/" + l.Inbox }

// An Encoding is one of the envelope's two forms.
type Encoding string

// The encodings.
const (
	Binary Encoding = "binary"
	JSON   Encoding = "json"
)

// Marshal encodes e.
func (enc Encoding) Marshal(e envelope.Envelope) ([]byte, error) {
	if enc == JSON {
		return e.MarshalJSON()
	}
	return e.MarshalBinary()
}

// Unmarshal decodes an envelope that shares no memory with data.
func (enc Encoding) Unmarshal(data []byte) (e envelope.Envelope, err error) {
	if enc == JSON {
		err = e.UnmarshalJSON(data)
	} else {
		err = e.UnmarshalBinary(data)
	}
	return e, err
}

// Reply decodes the reply to request, and refuses any other envelope.
func (enc Encoding) Reply(request envelope.Envelope, data []byte) (envelope.Envelope, error) {
	reply, err := enc.Unmarshal(data)
	if err == nil && !reply.Answers(request) {
		err = ilp.ErrInvalidBody.Errorf("the reply of %s does not answer the request", request.To)
	}
	return reply, err
}
