package record

import (
	"encoding/binary"

	"github.com/missive/missive/internal/base/queue"
)

// A Cursor goes through the messages in a block of records that were checked on arrival.
type Cursor struct {
	bundle []byte // the last that was begun
	at     int    // how much of that has been taken
	block  queue.Block
}

// NewCursor returns a cursor at the start of block.
func NewCursor(block queue.Block) Cursor { return Cursor{block: block} }

// Done reports whether no message is left.
func (c *Cursor) Done() bool { return c.at == len(c.bundle) && len(c.block) == 0 }

// OneWay takes the next message, if there is one and it is a one-way message.
func (c *Cursor) OneWay() (data []byte, ok bool) {
	if c.at == len(c.bundle) {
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
		c.bundle, c.at = record, 1
	}
	start := c.at + 1
	c.at = start + int(c.bundle[c.at])
	return c.bundle[start:c.at:c.at], true
}

// Take takes the next record if it is of that kind. The cursor must not be done.
func (c *Cursor) Take(kind byte) (number uint64, data []byte, ok bool) {
	if c.at < len(c.bundle) {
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
