// Package record is the format of what a channel between two Missive nodes carries: a byte
// for the kind, for some kinds a request's number as a uvarint, and then the data.
package record

import (
	"encoding/binary"
	"fmt"

	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// The kinds of record.
const (
	OneWay  byte = iota // also a stream's bytes, and a control message
	Request             // has a number
	Reply               // has its request's number
	Failure             // likewise; the data is the error's text
	Fin                 // the end of a stream
	Bundled             // one-way messages, each after a byte that gives its length
	Coded               // a Failure whose text follows a code of four bytes
	Timed               // Times, and then a OneWay or a Request
)

// IsAnswer reports whether a record of that kind ends a request.
func IsAnswer(kind byte) bool { return kind == Reply || kind == Failure || kind == Coded }

func isNumbered(kind byte) bool { return kind == Request || IsAnswer(kind) }

// CutCode splits the data of a Coded record. That of a Failure has the code zero.
func CutCode(kind byte, data []byte) (code uint32, text []byte, err error) {
	if kind != Coded {
		return 0, data, nil
	}
	if len(data) < 4 {
		return 0, nil, fmt.Errorf("%w: a failure with no code", route.ErrMalformed)
	}
	return binary.BigEndian.Uint32(data), data[4:], nil
}

// PushHeader makes a record of m. Number is ignored if the kind has none.
func PushHeader(m *message.Message, kind byte, number uint64) {
	if isNumbered(kind) {
		prefix.PushUvarint(m, number)
	}
	m.Push(1)[0] = kind
}

// Parse splits a record, whose data may have up to maxSize bytes. The kind may be an unknown one.
func Parse(record []byte, maxSize int) (kind byte, number uint64, data []byte, err error) {
	if len(record) == 0 {
		return 0, 0, nil, fmt.Errorf("%w: an empty record", route.ErrMalformed)
	}
	kind, data = record[0], record[1:]
	if isNumbered(kind) {
		var ok bool
		number, ok = prefix.Uvarint(&data)
		if !ok {
			return 0, 0, nil, fmt.Errorf("%w: a record with no number", route.ErrMalformed)
		}
	}
	if len(data) > maxSize {
		err = fmt.Errorf("%w: %w", route.ErrMalformed, &message.TooLargeError{Size: len(data), Limit: maxSize})
	}
	return kind, number, data, err
}
