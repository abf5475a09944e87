// Package frame is the header of a typed message: a uvarint that holds a kind and a
// number, then the texts that the kind has, each after its length.
package frame

import (
	"encoding/binary"
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
)

// A Kind says what a frame holds. Unknown ones are skipped.
type Kind uint8

// What a caller sends.
const (
	Value  Kind = iota // of the type with that number
	Asking             // the same, from a caller who lacks the reply's description
	Define             // gives the next number a name and a description
	Named              // a name and a value, where a definition could be lost
	Whole              // the same with a description between them, for a codec that has those
)

// What comes back.
const (
	Reply        Kind = iota // a value
	Described                // a description and a value
	Unknown                  // the type has no handler
	Incompatible             // why the request could not be decoded, as text
)

const kindBits = 3

// ErrMalformed means that a frame is cut short.
var ErrMalformed = errors.New("a malformed typed message")

// Append adds a header to dst.
func Append(dst []byte, kind Kind, number int, texts ...[]byte) []byte {
	dst = binary.AppendUvarint(dst, uint64(number)<<kindBits|uint64(kind))
	for _, text := range texts {
		dst = protowire.AppendBytes(dst, text)
	}
	return dst
}

// Cut splits the kind and number from a frame.
func Cut(data []byte) (kind Kind, number uint64, rest []byte, err error) {
	header, size := binary.Uvarint(data)
	if size <= 0 {
		return 0, 0, nil, ErrMalformed
	}
	return Kind(header & (1<<kindBits - 1)), header >> kindBits, data[size:], nil
}

// CutText splits the next text from what is left of a frame.
func CutText(data []byte) (text, rest []byte, err error) {
	text, size := protowire.ConsumeBytes(data)
	if size < 0 {
		return nil, nil, ErrMalformed
	}
	return text, data[size:], nil
}
