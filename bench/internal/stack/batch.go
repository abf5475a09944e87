package stack

import (
	"encoding/binary"
	"io"
	"net"
	"runtime"
	"sync"
)

// This file and pipeline.go are the hand tuning: what an expert builds on a
// byte stream to move small messages quickly. A frame is a uvarint length and
// that many bytes.

// batchSize is the most that yamux puts in one frame: 64 KiB less its header.
const batchSize = 64<<10 - 12

func appendFrame(buf, head, body []byte) []byte {
	buf = binary.AppendUvarint(buf, uint64(len(head)+len(body)))
	return append(append(buf, head...), body...)
}

// A batcher queues frames in one buffer while its goroutine writes another.
// Whatever is queued leaves as soon as the stream is free, so a lone message
// waits for no timer, and a busy sender pays for one write in 64 KiB.
type batcher struct {
	mu           sync.Mutex
	filled, room sync.Cond
	queue        []byte
	err          error
}

func newBatcher(w io.Writer, c *closers) *batcher {
	b := &batcher{queue: make([]byte, 0, batchSize)}
	b.filled.L, b.room.L = &b.mu, &b.mu
	c.add(func() error { b.fail(net.ErrClosed); return nil })
	go b.run(w)
	return b
}

func (b *batcher) send(data []byte) error { return b.sendFrame(nil, data) }

func (b *batcher) sendFrame(head, body []byte) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.err == nil && len(b.queue) > 0 && len(b.queue)+binary.MaxVarintLen32+len(head)+len(body) > batchSize {
		b.room.Wait()
	}
	if len(b.queue) == 0 {
		b.filled.Signal()
	}
	if b.err == nil {
		b.queue = appendFrame(b.queue, head, body)
	}
	return b.err
}

func (b *batcher) run(w io.Writer) {
	batch := make([]byte, 0, batchSize)
	for b.await() {
		// Senders that are ready to run get to join this batch.
		runtime.Gosched()
		b.mu.Lock()
		batch, b.queue = b.queue, batch[:0]
		b.mu.Unlock()
		b.room.Broadcast()
		if _, err := w.Write(batch); err != nil {
			b.fail(err)
		}
	}
}

// await waits for a frame, and reports false if the batcher has ended instead.
func (b *batcher) await() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.err == nil && len(b.queue) == 0 {
		b.filled.Wait()
	}
	return b.err == nil
}

func (b *batcher) fail(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.err = err
	b.filled.Signal()
	b.room.Broadcast()
}

// readFrames lends each frame to handle straight from the read buffer, until
// the stream fails.
func readFrames(r io.Reader, handle func(frame []byte)) error {
	buf := make([]byte, 64<<10)
	for held := 0; held < len(buf); {
		n, err := r.Read(buf[held:])
		rest := buf[:held+n]
		for {
			size, prefix := binary.Uvarint(rest)
			if prefix <= 0 || size > uint64(len(rest)-prefix) {
				break
			}
			end := prefix + int(size)
			handle(rest[prefix:end])
			rest = rest[end:]
		}
		if err != nil {
			return err
		}
		held = copy(buf, rest)
	}
	return io.ErrShortBuffer
}
