package muxer

import "sync"

// Unread counts, for each stream of a connection, the bytes that a library has received and
// nobody has read. The libraries do not say, so the muxer reports both sides. It is safe for
// concurrent use, and the zero value counts nothing until Meter is called.
type Unread struct {
	mu      sync.Mutex
	count   func(change, unread int) error
	streams map[uint64]*offsets // nil unless counting
}

// offsets is how far a stream has been received, and read.
type offsets struct{ received, read int64 }

// unread is never negative, though bytes may be read that arrived before the stream was opened.
func (o *offsets) unread() int { return int(max(0, o.received-o.read)) }

// Meter implements route.MeteredMuxer.
func (u *Unread) Meter(count func(change, unread int) error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.count = count
	u.streams = map[uint64]*offsets{}
}

// Open starts counting a stream, unless it is counted already.
func (u *Unread) Open(stream uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.streams != nil && u.streams[stream] == nil {
		u.streams[stream] = new(offsets)
	}
}

// Received counts a stream's next n bytes. It returns the meter's error if they are too many.
func (u *Unread) Received(stream uint64, n int64) error {
	return u.update(stream, func(o *offsets) { o.received = max(o.received, o.read) + n })
}

// ReceivedUpTo is Received for data that may come twice, or out of order.
func (u *Unread) ReceivedUpTo(stream uint64, offset int64) error {
	return u.update(stream, func(o *offsets) { o.received = max(o.received, offset) })
}

// Read releases n bytes of a stream.
func (u *Unread) Read(stream uint64, n int) {
	_ = u.update(stream, func(o *offsets) { o.read += int64(n) }) // only growth is refused
}

func (u *Unread) update(stream uint64, move func(*offsets)) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	o := u.streams[stream]
	if o == nil {
		return nil
	}
	before := o.unread()
	move(o)
	if o.unread() == before {
		return nil
	}
	return u.count(o.unread()-before, o.unread())
}

// Forget releases what a stream holds, and stops counting it.
func (u *Unread) Forget(stream uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if o := u.streams[stream]; o != nil {
		_ = u.count(-o.unread(), 0) // only growth is refused
		delete(u.streams, stream)
	}
}

// Close forgets all streams, and any that are opened later.
func (u *Unread) Close() {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, o := range u.streams {
		_ = u.count(-o.unread(), 0) // only growth is refused
	}
	u.streams = nil
}
