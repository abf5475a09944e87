package ilqp

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"strconv"
	"strings"

	"golang.org/x/crypto/cryptobyte"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/jsonx"
	"github.com/missive/missive/ilp/internal/money"
)

const paymentPacket = 1

// A Header names a payment's final payee, and the amount due there.
type Header struct {
	Account ilp.Address `json:"account"`
	Amount  ilp.Amount  `json:"amount"`
	inUnits bool        // Amount counts the last ledger's smallest units
}

type memo struct {
	Header *Header `json:"ilp_header,omitempty"` // the form of 2016
	Packet string  `json:"ilp,omitempty"`        // the form of 2017
}

// Memo returns the memo that carries h.
func (h Header) Memo() json.RawMessage {
	data, _ := jsonx.Marshal(memo{Header: &h}) // two strings always encode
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
	var m memo
	err := jsonx.Unmarshal(data, &m)
	if err == nil && m.Packet != "" {
		m.Header, err = readPacket(m.Packet)
	}
	if err != nil || m.Header == nil {
		return nil, err
	}
	return m.Header, m.Header.Account.Validate()
}

func readPacket(text string) (*Header, error) {
	raw, err := DecodeBase64(text)
	var (
		packet        = cryptobyte.String(raw)
		body, address cryptobyte.String
		kind          uint8
		units         uint64
	)
	if err != nil || !packet.ReadUint8(&kind) || kind != paymentPacket || !readPrefixed(&packet, &body) ||
		!body.ReadUint64(&units) || !readPrefixed(&body, &address) {
		return nil, errors.New("the memo's ilp is not an ILP payment packet")
	}
	return &Header{Account: ilp.Address(address), Amount: ilp.Amount(strconv.FormatUint(units, 10)), inUnits: true}, nil
}

// readPrefixed reads bytes behind an OER length: one byte below 128, or 0x80+n and n bytes.
func readPrefixed(from, into *cryptobyte.String) bool {
	switch {
	case from.Empty():
		return false
	case (*from)[0] < 0x80:
		return from.ReadUint8LengthPrefixed(into)
	case (*from)[0] == 0x81:
		return from.Skip(1) && from.ReadUint8LengthPrefixed(into)
	default: // a memo is too small for more than two bytes of length
		return (*from)[0] == 0x82 && from.Skip(1) && from.ReadUint16LengthPrefixed(into)
	}
}

// DecodeBase64 reads either alphabet, padded or not, as the JavaScript clients do.
func DecodeBase64(text string) ([]byte, error) {
	return base64.RawURLEncoding.DecodeString(strings.NewReplacer("+", "-", "/", "_", "=", "").Replace(text))
}
