// Package prefix cuts a byte stream into records that each begin with their length. A
// [Reader] is for bytes that are pushed to a layer, and [Read] for a stream that blocks.
package prefix

import (
	"encoding/binary"
	"fmt"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// A Reader takes the stream in pieces. It copies only a record that spans two.
type Reader struct {
	// Max is the size of the largest record.
	Max int
	// Fixed means two bytes of length, big-endian, and not a uvarint.
	Fixed bool

	header     [binary.MaxVarintLen32]byte
	headerSize int    // bytes of header that have come
	size       int    // of the record, once its header is whole
	body       []byte // of a record that spans pieces
	lent       bool   // body was returned, and is to be freed
}

// Next takes bytes from the front of *data until it has a record, which is good
// until the next call. If it has none, it has taken them all.
func (r *Reader) Next(data *[]byte) (record []byte, ok bool, err error) {
	if r.lent {
		r.Free()
	}
	if r.body == nil {
		ok, err = r.takeHeader(data)
		if !ok {
			return nil, false, err
		}
		if len(*data) >= r.size {
			record = (*data)[:r.size:r.size]
			*data = (*data)[r.size:]
			return record, true, nil
		}
		r.body = pool.Get(r.size)[:0]
	}
	n := min(r.size-len(r.body), len(*data))
	r.body = append(r.body, (*data)[:n]...)
	*data = (*data)[n:]
	r.lent = len(r.body) == r.size
	return r.body, r.lent, nil
}

// takeHeader takes bytes from the front of *data until it has a length, which it puts in r.size.
func (r *Reader) takeHeader(data *[]byte) (ok bool, err error) {
	for len(*data) > 0 {
		b := (*data)[0]
		*data = (*data)[1:]
		r.header[r.headerSize] = b
		r.headerSize++
		var size uint64
		switch {
		case r.Fixed && r.headerSize == 2:
			size = uint64(binary.BigEndian.Uint16(r.header[:]))
		case !r.Fixed && b < 0x80:
			size, _ = binary.Uvarint(r.header[:r.headerSize])
		case r.headerSize == len(r.header):
			return false, fmt.Errorf("%w: a length that does not end", route.ErrMalformed)
		default:
			continue
		}
		r.headerSize = 0
		if size > uint64(r.Max) {
			return false, fmt.Errorf("%w: %w", route.ErrMalformed, &message.TooLargeError{Size: int(min(size, message.Unlimited)), Limit: r.Max})
		}
		r.size = int(size)
		return true, nil
	}
	return false, nil
}

// Free releases the last record.
func (r *Reader) Free() {
	pool.Put(r.body)
	r.body, r.lent = nil, false
}

// Append adds record to dst, after its length as a uvarint.
func Append(dst, record []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(record))), record...)
}

// PushUvarint adds n at the front of m.
func PushUvarint(m *message.Message, n uint64) {
	if n < 0x80 {
		m.Push(1)[0] = byte(n)
		return
	}
	var buf [binary.MaxVarintLen64]byte
	size := binary.PutUvarint(buf[:], n)
	copy(m.Push(size), buf[:size])
}

// Uvarint takes a number from the front of *data.
func Uvarint(data *[]byte) (n uint64, ok bool) {
	switch b := *data; { // nearly all are this short
	case len(b) > 0 && b[0] < 0x80:
		*data = b[1:]
		return uint64(b[0]), true
	case len(b) > 1 && b[1] < 0x80:
		*data = b[2:]
		return uint64(b[0]&0x7f) | uint64(b[1])<<7, true
	}
	n, size := binary.Uvarint(*data)
	if size <= 0 {
		return 0, false
	}
	*data = (*data)[size:]
	return n, true
}
