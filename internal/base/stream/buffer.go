package stream

import "github.com/missive/missive/internal/base/queue"

// A Buffer holds received messages until they are read. The zero value is empty.
type Buffer struct {
	records queue.Records
	rest    []byte // of the message being read
	size    int
}

// Push copies a message.
func (b *Buffer) Push(data []byte) { b.size += b.records.Push(data) }

// Size returns the memory taken by the messages that no Read has begun.
func (b *Buffer) Size() int { return b.size }

// Empty reports whether there is nothing to read.
func (b *Buffer) Empty() bool { return len(b.rest) == 0 && b.size == 0 }

// Read copies from one message to p. The buffer must not be empty.
func (b *Buffer) Read(p []byte) int {
	if len(b.rest) == 0 {
		var size int
		b.rest, size = b.records.Pop()
		b.size -= size
	}
	n := copy(p, b.rest)
	b.rest = b.rest[n:]
	if len(b.rest) == 0 {
		b.records.Trim()
	}
	return n
}

// Discard empties the buffer.
func (b *Buffer) Discard() {
	for !b.records.Empty() {
		b.records.Take().Free()
	}
	*b = Buffer{}
}
