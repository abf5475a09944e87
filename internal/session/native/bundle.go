package native

// Small one-way messages that come in a burst share a record, so that the layers below
// are called once for many. The first of a burst leaves alone, and waits for nothing.

import (
	"encoding/binary"
	"fmt"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	bundleSize = 8 << 10
	// maxBundled is the largest message in a bundle, where its length is one byte.
	maxBundled = 255
)

// mayBundle reports whether no message could tell that it shared a record: each waits
// for those before it anyway, none expires, and no layer of the user's looks at them.
func (c *sender) mayBundle() bool {
	return c.terms.Require.Has(message.Reliable|message.Ordered) && !c.terms.Expiring && !custom(c.terms)
}

// openBundle counts the bundle as sent, so that whoever waits for the channel waits for it.
func (c *sender) openBundle() {
	c.bundle = pool.Get(bundleSize)[:1]
	c.bundle[0] = bundled
	c.sent++
	c.hop.Wake()
}

// addToBundle reports false if no bundle is open, or data does not fit it.
func (c *sender) addToBundle(data []byte) bool {
	n := len(c.bundle)
	if len(data) > maxBundled || len(data) >= cap(c.bundle)-n {
		return false
	}
	c.bundle = c.bundle[:n+1+len(data)]
	c.bundle[n] = byte(len(data))
	copy(c.bundle[n+1:], data)
	return true
}

// sendBundle must come before any other record is pushed.
func (c *sender) sendBundle() {
	if c.bundle == nil {
		return
	}
	m := &c.out
	m.SetData(c.bundle)
	m.Receipt = message.Receipt{To: &c.channel, Token: c.sent}
	if err := c.hop.Down(m); err != nil {
		c.hop.Fail(err)
	}
	m.SetData(nil)
	c.dropBundle()
}

func (c *sender) dropBundle() {
	pool.Put(c.bundle)
	c.bundle = nil
}

var errBundle = fmt.Errorf("%w: a bundle that its messages do not fill", route.ErrMalformed)

// countBundled checks a bundle that has arrived, and returns how many messages it holds.
func countBundled(bundle []byte) (count uint64, err error) {
	end := 0
	for ; end < len(bundle); end += 1 + int(bundle[end]) {
		count++
	}
	if count == 0 || end != len(bundle) {
		return 0, errBundle
	}
	return count, nil
}

// A cursor goes through a block of records that were checked on arrival.
type cursor struct {
	bundle []byte // what is left of one
	block  queue.Block
}

func (c *cursor) done() bool { return len(c.bundle) == 0 && len(c.block) == 0 }

// oneWay takes the next message, unless there is none or it is a request.
func (c *cursor) oneWay() (data []byte, ok bool) {
	if len(c.bundle) == 0 {
		if len(c.block) == 0 {
			return nil, false
		}
		record, rest := c.block.Next()
		if record[0] == request {
			return nil, false
		}
		c.block = rest
		if record[0] == oneWay {
			return record[1:], true
		}
		c.bundle = record[1:]
	}
	end := 1 + int(c.bundle[0])
	data, c.bundle = c.bundle[1:end:end], c.bundle[end:]
	return data, true
}

// request takes the next message if it is a request.
func (c *cursor) request() (number uint64, data []byte, ok bool) {
	if len(c.bundle) > 0 {
		return 0, nil, false
	}
	record, rest := c.block.Next()
	if record[0] != request {
		return 0, nil, false
	}
	c.block = rest
	number, n := binary.Uvarint(record[1:])
	return number, record[1+n:], true
}
