package link

import (
	"io"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/message"
)

// A pump waits with a small buffer, and borrows a large one while reads fill it.
const (
	idleBuffer = 2 << 10
	busyBuffer = 256 << 10
)

// Pump lends what it reads to receive, as messages that inherit ctx, until a read fails.
func Pump(from io.Reader, ctx *message.Context, receive func(...*message.Message)) error {
	batch := []*message.Message{new(message.Message)}
	idle := make([]byte, idleBuffer)
	for buf := idle; ; {
		n, err := from.Read(buf)
		if n > 0 {
			batch[0].Reset(buf[:n])
			batch[0].Context().Inherit(ctx)
			receive(batch...)
			batch[0].Reset(nil)
		}
		switch {
		case err != nil:
			return err
		case n == idleBuffer && len(buf) == idleBuffer:
			buf = pool.Get(busyBuffer)
		case n < idleBuffer && len(buf) == busyBuffer:
			pool.Put(buf)
			buf = idle
		}
	}
}
