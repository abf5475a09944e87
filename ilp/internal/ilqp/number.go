package ilqp

import (
	"encoding/json"
	"slices"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/jsonx"
)

// numberFields are strings, for which the clients of 2016 may send a JSON number.
var numberFields = []string{"amount", "source_amount", "destination_amount", "source_expiry_duration", "destination_expiry_duration", "slippage"}

// ReadRequest decodes a JSON request for a quote.
func ReadRequest(data json.RawMessage) (ilp.QuoteRequest, error) {
	return readExactly[ilp.QuoteRequest](data)
}

// readExactly decodes an object, and takes a number's digits for a string, so that it never
// passes through a float.
func readExactly[T any](data json.RawMessage) (value T, err error) {
	var fields map[string]json.RawMessage
	if err := jsonx.Unmarshal(data, &fields); err != nil {
		return value, err
	}
	for _, name := range numberFields {
		if text := fields[name]; len(text) > 0 && (text[0] == '-' || '0' <= text[0] && text[0] <= '9') {
			fields[name] = slices.Concat([]byte(`"`), text, []byte(`"`))
		}
	}
	data, _ = jsonx.Marshal(fields) // its values were read as JSON
	err = jsonx.Unmarshal(data, &value)
	return value, err
}
