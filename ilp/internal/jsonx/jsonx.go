// Package jsonx holds the JSON conventions that the Interledger packages share.
package jsonx

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"reflect"
	"unicode/utf8"

	"github.com/missive/missive/ilp"
)

// MaxBody limits what a client may send in one piece: a call, a body or a frame.
const MaxBody = 64 << 10

// Marshal is json.Marshal without HTML escapes, so that memos pass unchanged.
func Marshal[T any](value T) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, ilp.ErrInvalidBody.Errorf("malformed JSON: %v", err)
	}
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), nil
}

// Unmarshal reads a peer's JSON, and reports any fault as an *ilp.Error.
func Unmarshal[T any](data []byte, into *T) error {
	if !utf8.Valid(data) {
		return ilp.ErrInvalidBody.Errorf("malformed JSON: it is not UTF-8")
	}
	return explain(json.Unmarshal(data, into))
}

// UnmarshalStrict is Unmarshal that refuses unknown fields.
func UnmarshalStrict[T any](data []byte, into *T) error {
	if !IsObject(data) {
		return cmp.Or(Unmarshal(data, into), ilp.ErrInvalidBody.Errorf("malformed JSON: the body is not an object"))
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return explain(decoder.Decode(into))
}

func explain(err error) error {
	if _, known := errors.AsType[*ilp.Error](err); known || err == nil {
		return err
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field == "" {
			return ilp.ErrInvalidBody.Errorf("malformed JSON: unexpected %s", wrong.Value)
		}
		return ilp.ErrInvalidBody.Errorf("the field %s cannot be a JSON %s", wrong.Field, wrong.Value)
	}
	return ilp.ErrInvalidBody.Errorf("malformed JSON: %v", err)
}

// Valid reports whether data is JSON in UTF-8.
func Valid(data []byte) bool { return utf8.Valid(data) && json.Valid(data) }

// IsObject reports whether data is a JSON object.
func IsObject(data []byte) bool {
	return bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) && Valid(data)
}

// Equal compares two JSON values, whatever their spacing and order of keys.
func Equal(a, b []byte) bool {
	return bytes.Equal(a, b) || reflect.DeepEqual(tree(a), tree(b))
}

func tree(data []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil {
		return data
	}
	return value
}

// Refusal returns the form of err that a peer may see. The text of any error that
// is not an *ilp.Error is withheld.
func Refusal(err error) *ilp.Error {
	if refusal, ok := errors.AsType[*ilp.Error](err); ok {
		return refusal
	}
	if code, ok := errors.AsType[ilp.Code](err); ok {
		return &ilp.Error{Code: code, Message: "refused"}
	}
	return &ilp.Error{Code: ilp.ErrUnavailable, Message: "the request could not be completed"}
}
