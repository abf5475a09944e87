package record

import (
	"encoding/binary"

	"github.com/missive/missive/internal/base/queue"
)

// A Cursor goes through the messages in a block of records that were checked on arrival.
type Cursor struct {
	bundle []byte // what is left of one
	block  queue.Block
}

// NewCursor returns a cursor at the start of block.
func NewCursor(block queue.Block) Cursor { return Cursor{block: block} }

// Done reports whether no message is left.
func (c *Cursor) Done() bool { return len(c.bundle) == 0 && len(c.block) == 0 }

// OneWay takes the next message, if there is one and it is a one-way message.
func (c *Cursor) OneWay() (data []byte, ok bool) {
	if len(c.bundle) == 0 {
		if len(c.block) == 0 {
			return nil, false
		}
		record, rest := c.block.Next()
		if record[0] != OneWay && record[0] != Bundled {
			return nil, false
		}
		c.block = rest
		if record[0] == OneWay {
			return record[1:], true
		}
		c.bundle = record[1:]
	}
	end := 1 + int(c.bundle[0])
	data, c.bundle = c.bundle[1:end:end], c.bundle[end:]
	return data, true
}

// Take takes the next record if it is of that kind. The cursor must not be done.
func (c *Cursor) Take(kind byte) (number uint64, data []byte, ok bool) {
	if len(c.bundle) > 0 {
		return 0, nil, false
	}
	record, rest := c.block.Next()
	if record[0] != kind {
		return 0, nil, false
	}
	c.block = rest
	width := 0
	if isNumbered(kind) {
		number, width = binary.Uvarint(record[1:])
	}
	return number, record[1+width:], true
}
