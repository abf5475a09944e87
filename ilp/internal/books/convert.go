package books

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/google/uuid"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/jsonx"
	"github.com/missive/missive/ilp/internal/store"
)

// ParseID reads a transfer's id.
func ParseID(id string) (uuid.UUID, error) {
	key, err := uuid.Parse(id)
	if err != nil || len(id) != len("00000000-0000-0000-0000-000000000000") {
		return key, ilp.ErrInvalidBody.Errorf("the transfer id %.64q is not a UUID", id)
	}
	return key, nil
}

// readTransfer checks all that can be checked without the database.
func (b *Books) readTransfer(request Transfer) (t *store.Transfer, err error) {
	t = &store.Transfer{Memo: request.Memo, Note: request.Note, Annex: request.Annex}
	t.ID, err = ParseID(request.ID)
	if err != nil {
		return nil, err
	}
	t.Payer, err = b.Name(request.From)
	if err != nil {
		return nil, err
	}
	t.Payee, err = b.Name(request.To)
	if err != nil {
		return nil, err
	}
	t.Amount, err = b.scale.Units(request.Amount)
	if err != nil {
		return nil, err
	}
	if t.Amount <= 0 {
		return nil, ilp.ErrUnprocessable.Errorf("the amount %s is not above zero", request.Amount)
	}
	if request.Condition != (ilp.Condition{}) {
		t.Condition = request.Condition[:]
	}
	if !request.ExpiresAt.IsZero() {
		if request.ExpiresAt.UTC().Year() > 9999 {
			return nil, ilp.ErrInvalidBody.Errorf("expires_at is beyond the year 9999")
		}
		t.ExpiresAt = max(request.ExpiresAt.UnixMilli(), 1) // 1970 is long past, not "never"
	}
	return t, cmp.Or(OptionalObject("a memo", t.Memo), OptionalObject("a note", t.Note))
}

// readRejection checks a rejection and returns its stored form. Five Bells clients
// silently drop the event of a transfer whose rejection breaks their schema.
func readRejection(reason ilp.Rejection) ([]byte, error) {
	if reason.Code == "" || reason.Name == "" {
		return nil, ilp.ErrInvalidBody.Errorf("a rejection needs a name, and a code such as F99")
	}
	if err := cmp.Or(reason.TriggeredBy.Validate(), OptionalObject("additional_info", reason.AdditionalInfo)); err != nil {
		return nil, err
	}
	if reason.ForwardedBy != "" {
		if err := reason.ForwardedBy.Validate(); err != nil {
			return nil, err
		}
	}
	stored, err := jsonx.Marshal(reason)
	if len(stored) > jsonx.MaxBody { // escapes can make it larger than it arrived
		return nil, ilp.ErrTooLarge.Errorf("a rejection has at most %d bytes as JSON", jsonx.MaxBody)
	}
	return stored, err
}

// OptionalObject refuses a value that is present but not a JSON object.
func OptionalObject(what string, value []byte) error {
	if len(value) > 0 && !jsonx.IsObject(value) {
		return ilp.ErrInvalidBody.Errorf("%s is a JSON object", what)
	}
	return nil
}

// show returns t as caller may see it.
func (b *Books) show(caller Caller, t *store.Transfer) Transfer {
	shown := ilp.Transfer{
		ID: t.ID.String(), From: b.Address(t.Payer), To: b.Address(t.Payee), Amount: b.scale.Amount(t.Amount),
		ExpiresAt: timeOf(t.ExpiresAt), Memo: t.Memo,
		State: t.State, PreparedAt: timeOf(t.PreparedAt), SettledAt: timeOf(t.SettledAt), FulfillmentData: t.FulfillmentData,
	}
	copy(shown.Condition[:], t.Condition)
	if caller.ActsFor(t.Payer) {
		shown.Note = t.Note
	}
	if t.Fulfillment != nil {
		shown.Fulfillment = new(ilp.Fulfillment)
		copy(shown.Fulfillment[:], t.Fulfillment)
	}
	if t.Rejection != nil {
		shown.Rejection = new(ilp.Rejection)
		if err := json.Unmarshal(t.Rejection, shown.Rejection); err != nil {
			b.logFault(err)
		}
	}
	return Transfer{Transfer: shown, Annex: t.Annex}
}

func timeOf(millis int64) time.Time {
	if millis == 0 {
		return time.Time{}
	}
	return time.UnixMilli(millis).UTC()
}
