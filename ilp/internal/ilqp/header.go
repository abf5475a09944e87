package ilqp

import (
	"cmp"
	"encoding/json"
	"errors"
	"strconv"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/jsonx"
	"github.com/missive/missive/ilp/internal/money"
)

// A Header names a payment's final payee, and the amount due there.
type Header struct {
	Account ilp.Address `json:"account"`
	Amount  ilp.Amount  `json:"amount"`
	inUnits bool        // Amount counts the last ledger's smallest units
}

// Memo returns the memo that carries h.
func (h Header) Memo() json.RawMessage {
	data, _ := jsonx.Marshal(map[string]Header{"ilp_header": h}) // two strings always encode
	return data
}

// Due returns the amount in whole units, given the scale of the last ledger.
func (h Header) Due(scale money.Scale) ilp.Amount {
	if h.inUnits {
		return h.Amount + "e-" + ilp.Amount(strconv.Itoa(int(scale)))
	}
	return h.Amount
}

// ReadHeader returns the header in a transfer's memo, or nil if there is none.
func ReadHeader(data json.RawMessage) (*Header, error) {
	if len(data) == 0 {
		return nil, nil
	}
	var memo struct {
		Header *json.RawMessage `json:"ilp_header"` // the form of 2016
		Packet string           `json:"ilp"`        // the form of 2017
	}
	switch err := jsonx.Unmarshal(data, &memo); {
	case err != nil:
		return nil, err
	case memo.Packet != "":
		return readPacket(memo.Packet)
	case memo.Header == nil:
		return nil, nil
	default:
		h, err := readExactly[Header](*memo.Header)
		return &h, cmp.Or(err, h.Account.Validate())
	}
}

func readPacket(text string) (*Header, error) {
	var (
		h     = &Header{inUnits: true}
		units uint64
	)
	kind, body, ok := openPacket(text)
	if !ok || kind != paymentPacket || !body.ReadUint64(&units) || !readText(&body, &h.Account) {
		return nil, errors.New("the memo's ilp is not an ILP payment packet")
	}
	h.Amount = ilp.Amount(strconv.FormatUint(units, 10))
	return h, h.Account.Validate()
}
