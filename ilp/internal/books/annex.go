package books

import (
	"encoding/json"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/jsonx"
)

const scheme2016 = "cc"

// An Annex is stored with a transfer, as JSON, for what its row has no column for.
type Annex struct {
	Spelling2016   bool            `json:"cc,omitempty"`
	AdditionalInfo json.RawMessage `json:"additional_info,omitempty"`
	DebitInvoice   string          `json:"debit_invoice,omitempty"`
	CreditInvoice  string          `json:"credit_invoice,omitempty"`
}

// ReadAnnex decodes t's annex.
func (t Transfer) ReadAnnex() (a Annex) {
	if t.Annex != nil {
		_ = json.Unmarshal(t.Annex, &a) // written by Annexed
	}
	return a
}

// Annexed returns t with the annex a. An empty one is not stored.
func Annexed(t ilp.Transfer, a Annex) (Transfer, error) {
	stored, err := jsonx.Marshal(a)
	if string(stored) == "{}" {
		stored = nil
	}
	return Transfer{Transfer: t, Annex: stored}, err
}

// FromNative reads a transfer that came by the native protocol.
func FromNative(t ilp.Transfer) (Transfer, error) {
	switch t.ConditionScheme {
	case "":
		return Transfer{Transfer: t}, nil
	case scheme2016:
		return Annexed(t, Annex{Spelling2016: t.Condition != ilp.Condition{}})
	default:
		return Transfer{}, ilp.ErrInvalidBody.Errorf("a condition's scheme is %q or empty, not %.64q", scheme2016, t.ConditionScheme)
	}
}

// Native returns t as the native protocol shows it.
func (t Transfer) Native() ilp.Transfer {
	if t.ReadAnnex().Spelling2016 {
		t.ConditionScheme = scheme2016
	}
	return t.Transfer
}
