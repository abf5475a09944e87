package ilp

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"time"
)

// A Transfer moves money between two accounts of one ledger. With a Condition the
// money is held until the transfer is fulfilled, is rejected or expires; without
// one it moves at once.
type Transfer struct {
	ID        string          `json:"id"` // a UUID; repeating a transfer under its ID moves nothing
	From      Address         `json:"from"`
	To        Address         `json:"to"`
	Amount    Amount          `json:"amount"`
	Condition Condition       `json:"condition,omitzero"`
	ExpiresAt time.Time       `json:"expires_at,omitzero"` // kept to the millisecond; zero holds for ever
	Memo      json.RawMessage `json:"memo,omitempty"`      // a JSON object for the payee
	Note      json.RawMessage `json:"note,omitempty"`      // a JSON object that the payee does not see
	// ConditionScheme is how Five Bells clients see the condition: "cc" for the cc:0:3:…
	// of 2016, or empty for ni:///sha-256;…. Payees compare the text, so whoever passes
	// a condition on passes this on too.
	ConditionScheme string `json:"condition_scheme,omitempty"`

	// The ledger sets the rest.

	State           State        `json:"state,omitempty"`
	PreparedAt      time.Time    `json:"prepared_at,omitzero"`
	SettledAt       time.Time    `json:"settled_at,omitzero"` // the clock reading that decided the final state
	Fulfillment     *Fulfillment `json:"fulfillment,omitempty"`
	FulfillmentData []byte       `json:"fulfillment_data,omitempty"`
	Rejection       *Rejection   `json:"rejection,omitempty"`
}

// A State is where a transfer stands. All but Prepared are final.
type State string

// The states of a transfer.
const (
	Prepared State = "prepared" // the money is held
	Executed State = "executed" // the payee has it
	Rejected State = "rejected" // the payee declined; the payer has it back
	Expired  State = "expired"  // time ran out; the payer has it back
)

// A Rejection says why a transfer was declined. It travels back through connectors.
type Rejection struct {
	Code           string          `json:"code"` // an ILP error code, such as F02
	Name           string          `json:"name"`
	Message        string          `json:"message"`
	TriggeredBy    Address         `json:"triggered_by"`
	TriggeredAt    time.Time       `json:"triggered_at,omitzero"`
	ForwardedBy    Address         `json:"forwarded_by,omitempty"`
	AdditionalInfo json.RawMessage `json:"additional_info,omitempty"` // a JSON object
}

// A Fulfillment is the secret that releases a held transfer. As text it is base64url.
type Fulfillment [32]byte

// A Condition is the SHA-256 hash of a Fulfillment. As text it is base64url.
// The zero Condition means none.
type Condition [sha256.Size]byte

// NewFulfillment returns a random secret.
func NewFulfillment() (f Fulfillment) {
	_, _ = rand.Read(f[:]) // never fails
	return f
}

// Condition returns the condition that f meets.
func (f Fulfillment) Condition() Condition { return sha256.Sum256(f[:]) }

// MarshalText implements [encoding.TextMarshaler].
func (f Fulfillment) MarshalText() ([]byte, error) {
	return base64.RawURLEncoding.AppendEncode(nil, f[:]), nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (f *Fulfillment) UnmarshalText(text []byte) error { return decode32(f[:], text, "fulfillment") }

func (c Condition) String() string { return base64.RawURLEncoding.EncodeToString(c[:]) }

// MarshalText implements [encoding.TextMarshaler].
func (c Condition) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler]. It refuses the hash of all
// zeros, which would turn a conditional transfer into an unconditional one.
func (c *Condition) UnmarshalText(text []byte) error {
	if err := decode32(c[:], text, "condition"); err != nil {
		return err
	}
	if *c == (Condition{}) {
		return ErrInvalidBody.Errorf("a condition of all zeros can never be fulfilled")
	}
	return nil
}

func decode32(into, text []byte, what string) error {
	raw, err := base64.RawURLEncoding.AppendDecode(nil, text)
	if err != nil || len(raw) != len(into) {
		return ErrInvalidBody.Errorf("a %s is 32 bytes in base64url without padding", what)
	}
	copy(into, raw)
	return nil
}
