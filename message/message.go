// Package message defines what moves through a node: bytes, and a context that
// says how they travel.
//
// A message is always lent. Whoever is handed one may use it until the call
// returns, and must copy what it keeps. On the way up, towards the application,
// the bytes may be altered in place; on the way down they are read-only.
package message

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"time"
)

// A Message is a block of bytes with a context. The zero value is empty.
//
// Layers add headers with Push and remove them with Pop. Pushed headers are
// kept apart from the body, so adding one never moves the body.
type Message struct {
	// Receipt, if set, is settled once it is known whether the message arrived.
	Receipt Receipt
	// Expires, if set, is when the message stops being worth sending.
	Expires time.Time

	ctx    Context
	body   []byte
	room   []byte // headers fill it from the end
	pushed int
	stable bool
}

// A Receipt asks to be told whether a message arrived.
type Receipt struct {
	To    Tracker
	Token uint64
}

// A Tracker is told whether each message that it sent arrived, once for each. A layer that
// merges messages settles them in order. If several of them arrived and have consecutive
// tokens, it may report only the last.
type Tracker interface {
	Settle(token uint64, arrived bool)
}

// Settle reports the outcome to the receipt's tracker, if it has one.
func (r Receipt) Settle(arrived bool) {
	if r.To != nil {
		r.To.Settle(r.Token, arrived)
	}
}

var pool = sync.Pool{New: func() any { return new(Message) }}

// New returns a message that refers to data, with an empty context.
func New(data []byte) *Message {
	m := pool.Get().(*Message)
	m.body = data
	return m
}

// Release lets New reuse m. It is optional, and only for whoever called New.
func (m *Message) Release() {
	m.Reset(nil)
	pool.Put(m)
}

var empty Context

// Reset makes m as New would return it.
func (m *Message) Reset(data []byte) {
	m.Receipt = Receipt{}
	m.Expires = time.Time{}
	m.ctx.copyFrom(&empty)
	m.SetData(data)
}

// Context returns the message's own context, which lasts as long as the message.
func (m *Message) Context() *Context { return &m.ctx }

// Len returns the size of the headers and the body together.
func (m *Message) Len() int { return m.pushed + len(m.body) }

// Data returns all the bytes. If headers were pushed it joins them to the body,
// which allocates; AppendTo does not.
func (m *Message) Data() []byte {
	if m.pushed > 0 {
		m.join()
	}
	return m.body
}

func (m *Message) join() { m.SetData(slices.Concat(m.Headers(), m.body)) }

// SetData replaces all the bytes and keeps the rest of the message.
func (m *Message) SetData(data []byte) { m.body, m.pushed, m.stable = data, 0, false }

// SetStable is SetData, with a promise that data stays as it is until the receipt is
// settled or the route ends. Whoever must resend the message need not copy it.
func (m *Message) SetStable(data []byte) { m.body, m.pushed, m.stable = data, 0, true }

// Stable reports whether the body was set by SetStable.
func (m *Message) Stable() bool { return m.stable }

// Headers returns the bytes pushed since the data was set.
func (m *Message) Headers() []byte { return m.room[len(m.room)-m.pushed:] }

// Body returns the bytes after the pushed headers.
func (m *Message) Body() []byte { return m.body }

// AppendTo appends all the bytes to dst.
func (m *Message) AppendTo(dst []byte) []byte {
	if m.pushed == 1 { // common, and far quicker than a copy
		return append(append(dst, m.room[len(m.room)-1]), m.body...)
	}
	return append(append(dst, m.Headers()...), m.body...)
}

// Push adds n bytes at the front and returns them, for the caller to fill.
func (m *Message) Push(n int) []byte {
	if m.pushed+n > len(m.room) {
		room := make([]byte, m.pushed+n+64)
		copy(room[len(room)-m.pushed:], m.Headers())
		m.room = room
	}
	m.pushed += n
	return m.Headers()[:n]
}

// Pop removes n bytes from the front and returns them; ok is false, and m
// unchanged, if it is shorter.
func (m *Message) Pop(n int) (header []byte, ok bool) {
	if m.pushed > 0 && uint(n) <= uint(m.pushed) {
		header = m.Headers()[:n]
		m.pushed -= n
		return header, true
	}
	data := m.Data()
	if n < 0 || n > len(data) {
		return nil, false
	}
	m.body = data[n:]
	return data[:n], true
}

// Clone returns a copy that is the caller's to keep. It has no receipt.
func (m *Message) Clone() *Message {
	clone := &Message{Expires: m.Expires, body: bytes.Clone(m.Data())}
	clone.ctx.copyFrom(&m.ctx)
	return clone
}

// A TooLargeError reports a message over its route's limit. Nothing was sent.
type TooLargeError struct{ Size, Limit int }

func (e *TooLargeError) Error() string {
	return fmt.Sprintf("message too large: %d bytes, and the limit is %d", e.Size, e.Limit)
}
