package prefix

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/missive/missive/route"
)

// firstAllocation is the most that Read allocates for a record of which nothing has arrived.
const firstAllocation = 64 << 10

// Read reads one record of at most limit bytes, and not a byte more. It spends memory only as
// the record arrives. It returns io.EOF only if the stream ends before the record begins.
func Read(r io.Reader, limit int) ([]byte, error) {
	size, err := ReadSize(r, limit)
	if err != nil {
		return nil, err
	}
	record := []byte{}
	for len(record) < size {
		got := len(record)
		more := min(size-got, max(3*got, firstAllocation))
		record = slices.Grow(record, more)[:got+more]
		if err := ReadBody(r, record[got:]); err != nil {
			return nil, err
		}
	}
	return record, nil
}

// ReadSize is the first half of Read: it reads the record's length, a uvarint.
func ReadSize(r io.Reader, limit int) (int, error) {
	parser := Reader{Max: limit}
	for {
		b, err := readByte(r)
		if parser.headerSize > 0 {
			err = truncated(err)
		}
		if err != nil {
			return 0, err
		}
		ok, err := parser.takeHeader(&[]byte{b})
		if ok || err != nil {
			return parser.size, err
		}
	}
}

// ReadBody is the second half of Read: it fills b with the record, or with its next part.
func ReadBody(r io.Reader, b []byte) error {
	_, err := io.ReadFull(r, b)
	return truncated(err)
}

func readByte(r io.Reader) (byte, error) {
	if buffered, ok := r.(io.ByteReader); ok {
		return buffered.ReadByte()
	}
	var b [1]byte
	_, err := io.ReadFull(r, b[:])
	return b[0], err
}

// truncated translates an error that came in the middle of a record.
func truncated(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%w: the stream ends inside a message", route.ErrMalformed)
	}
	return err
}
