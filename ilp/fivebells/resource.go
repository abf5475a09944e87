package fivebells

// Clients check a transfer against a closed schema, and silently drop one with an
// unknown key or a null. So every optional field here is omitted when empty.

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/books"
	"github.com/missive/missive/ilp/internal/jsonx"
	"github.com/missive/missive/ilp/internal/money"
	"github.com/missive/missive/internal/base/pasted"
)

type transfer struct {
	ID              string            `json:"id"`
	Ledger          string            `json:"ledger"`
	Debits          []funds           `json:"debits"`
	Credits         []funds           `json:"credits"`
	Condition       *string           `json:"execution_condition,omitempty"`
	Cancellation    string            `json:"cancellation_condition,omitempty"`
	ExpiresAt       *string           `json:"expires_at,omitempty"`
	AdditionalInfo  json.RawMessage   `json:"additional_info,omitempty"`
	State           ilp.State         `json:"state,omitempty"`
	RejectionReason string            `json:"rejection_reason,omitempty"`
	Timeline        map[string]string `json:"timeline,omitempty"`
}

type funds struct {
	Account    string          `json:"account"`
	Amount     ilp.Amount      `json:"amount"`
	Authorized bool            `json:"authorized,omitempty"`
	Memo       json.RawMessage `json:"memo,omitempty"`
	Invoice    string          `json:"invoice,omitempty"`
	Rejected   bool            `json:"rejected,omitempty"`
	Rejection  json.RawMessage `json:"rejection_message,omitempty"`
}

type rejection struct {
	Code           string          `json:"code"`
	Name           string          `json:"name"`
	Message        string          `json:"message"`
	TriggeredBy    ilp.Address     `json:"triggered_by"`
	TriggeredAt    string          `json:"triggered_at,omitempty"`
	ForwardedBy    ilp.Address     `json:"forwarded_by,omitempty"`
	AdditionalInfo json.RawMessage `json:"additional_info"`
}

// plainText is the additional_info of a rejection that came as text, from the 2016 client.
const plainText = `{"plain_text":true}`

func (c *call) readTransfer(id string, in transfer) (t books.Transfer, err error) {
	if err := c.checkShape(id, in); err != nil {
		return t, err
	}
	debit, credit := in.Debits[0], in.Credits[0]
	t.Transfer = ilp.Transfer{ID: id, Amount: debit.Amount, Memo: credit.Memo, Note: debit.Memo}
	t.From, err = c.address(debit.Account)
	if err != nil {
		return t, err
	}
	t.To, err = c.address(credit.Account)
	if err != nil {
		return t, err
	}
	if in.ExpiresAt != nil {
		t.ExpiresAt, err = readTime("expires_at", *in.ExpiresAt)
		if err != nil {
			return t, err
		}
	}
	extra := books.Annex{AdditionalInfo: in.AdditionalInfo, DebitInvoice: debit.Invoice, CreditInvoice: credit.Invoice}
	if in.Condition != nil {
		t.Condition, extra.Spelling2016, err = readCondition(*in.Condition)
		if err != nil {
			return t, err
		}
	}
	return books.Annexed(t.Transfer, extra)
}

func (c *call) checkShape(id string, in transfer) error {
	switch {
	case in.ID != "" && !strings.EqualFold(in.ID, id) && !strings.EqualFold(in.ID, c.base+"/transfers/"+id):
		return ilp.ErrInvalidBody.Errorf("the id in the body must be %s/transfers/%s", c.base, id)
	case len(in.Debits) == 0 || len(in.Credits) == 0:
		return ilp.ErrInvalidBody.Errorf("a transfer needs a debit and a credit")
	case len(in.Debits) > 1 || len(in.Credits) > 1:
		return ilp.ErrUnprocessable.Errorf("this ledger takes one debit and one credit in a transfer")
	case !in.Debits[0].Authorized:
		return ilp.ErrUnprocessable.Errorf("this ledger keeps no proposed transfers: the debit must be authorized")
	case in.Cancellation != "":
		return ilp.ErrUnprocessable.Errorf("this ledger does not support cancellation_condition")
	}
	scale := money.Scale(c.books.Info().Scale)
	debit, debitErr := scale.Units(in.Debits[0].Amount)
	credit, creditErr := scale.Units(in.Credits[0].Amount)
	if err := cmp.Or(debitErr, creditErr, c.checkLedger(in.Ledger), books.OptionalObject("additional_info", in.AdditionalInfo)); err != nil {
		return err
	}
	if debit != credit {
		return ilp.ErrUnprocessable.Errorf("the debit and the credit must be equal")
	}
	return nil
}

func (c *call) showTransfer(t books.Transfer) transfer {
	extra := t.ReadAnnex()
	shown := transfer{
		ID: c.base + "/transfers/" + t.ID, Ledger: c.base, AdditionalInfo: extra.AdditionalInfo, State: t.State,
		Debits:   []funds{{Account: c.accountURL(t.From), Amount: t.Amount, Authorized: true, Memo: t.Note, Invoice: extra.DebitInvoice}},
		Credits:  []funds{{Account: c.accountURL(t.To), Amount: t.Amount, Memo: t.Memo, Invoice: extra.CreditInvoice}},
		Timeline: map[string]string{"proposed_at": showTime(t.PreparedAt), "prepared_at": showTime(t.PreparedAt)},
	}
	if t.Condition != (ilp.Condition{}) {
		shown.Condition = new(spellingOf(extra).condition(t.Condition))
	}
	if !t.ExpiresAt.IsZero() {
		shown.ExpiresAt = new(showTime(t.ExpiresAt))
	}
	switch t.State {
	case ilp.Rejected:
		shown.RejectionReason = "cancelled"
		shown.Credits[0].Rejected, shown.Credits[0].Rejection = true, c.showRejection(t)
	case ilp.Expired:
		shown.State, shown.RejectionReason = ilp.Rejected, "expired"
	}
	if t.State != ilp.Prepared {
		shown.Timeline[string(shown.State)+"_at"] = showTime(t.SettledAt)
	}
	return shown
}

// showRejection picks the form that the reader understands: base64 text for the 2016
// client, an object for later ones. Each drops the event if given the other's.
func (c *call) showRejection(t books.Transfer) (shown json.RawMessage) {
	if r := t.Rejection; c.readsRejectionAsText(t) {
		shown, _ = jsonx.Marshal(base64.StdEncoding.EncodeToString([]byte(r.Message))) // a string always encodes
	} else {
		shown, _ = jsonx.Marshal(structured(*r)) // it was stored as JSON
	}
	return shown
}

// readsRejectionAsText tells the reader's generation by what the transfer shows of it.
func (c *call) readsRejectionAsText(t books.Transfer) bool {
	memo, payer := objectOf(t.Memo), c.caller.Name == nameOf(t.From)
	switch {
	case t.ReadAnnex().Spelling2016:
		return true
	case payer && memo.text("ilp") != "":
		return false
	case payer && memo["ilp_header"] != nil && c.upgraded: // of the published clients, only that of 2016 writes one
		return true
	default:
		return string(t.Rejection.AdditionalInfo) == plainText
	}
}

func structured(r ilp.Rejection) rejection {
	if len(r.AdditionalInfo) == 0 {
		r.AdditionalInfo = json.RawMessage("{}")
	}
	return rejection{r.Code, r.Name, r.Message, r.TriggeredBy, showTime(r.TriggeredAt), r.ForwardedBy, r.AdditionalInfo}
}

func readTime(field, text string) (time.Time, error) {
	t, err := pasted.Time(text)
	if err != nil || t.IsZero() {
		return t, ilp.ErrInvalidBody.Errorf("%s is %.64q, not a time such as 2030-01-02T03:04:05.678Z", field, text)
	}
	return t, nil
}

func showTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format("2006-01-02T15:04:05.000Z")
}
