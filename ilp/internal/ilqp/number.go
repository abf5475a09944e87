package ilqp

import (
	"encoding/json"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/jsonx"
)

// A number is a JSON string, or the digits of a JSON number, which never pass through a
// float. The clients of 2016 send either.
type number string

func (n *number) UnmarshalJSON(data []byte) error {
	if data[0] == '-' || '0' <= data[0] && data[0] <= '9' {
		*n = number(data)
		return nil
	}
	return json.Unmarshal(data, (*string)(n))
}

// ReadRequest decodes a JSON request for a quote.
func ReadRequest(data json.RawMessage) (ilp.QuoteRequest, error) {
	var in struct {
		ilp.QuoteRequest
		SourceAmount      number `json:"source_amount"`
		DestinationAmount number `json:"destination_amount"`
		SourceHold        number `json:"source_expiry_duration"`
		DestinationHold   number `json:"destination_expiry_duration"`
		Slippage          number `json:"slippage"`
	}
	err := jsonx.Unmarshal(data, &in)
	q := in.QuoteRequest
	q.SourceAmount, q.DestinationAmount = ilp.Amount(in.SourceAmount), ilp.Amount(in.DestinationAmount)
	q.SourceExpiryDuration, q.DestinationExpiryDuration = string(in.SourceHold), string(in.DestinationHold)
	q.Slippage = string(in.Slippage)
	return q, err
}

func readQuote(data json.RawMessage) (ilp.Quote, error) {
	var in struct {
		ilp.Quote
		SourceAmount      number `json:"source_amount"`
		DestinationAmount number `json:"destination_amount"`
		SourceHold        number `json:"source_expiry_duration"`
		DestinationHold   number `json:"destination_expiry_duration"`
	}
	err := jsonx.Unmarshal(data, &in)
	q := in.Quote
	q.SourceAmount, q.DestinationAmount = ilp.Amount(in.SourceAmount), ilp.Amount(in.DestinationAmount)
	q.SourceExpiryDuration, q.DestinationExpiryDuration = string(in.SourceHold), string(in.DestinationHold)
	return q, err
}
