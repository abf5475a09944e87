package netconn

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

// Pump lends what it reads to receive until a read fails. The messages inherit the
// connection's context, with its two addresses the other way round.
func Pump(from io.Reader, conn *message.Context, receive func(...*message.Message)) error {
	ctx := new(message.Context)
	ctx.Inherit(conn)
	ctx.SetSource(conn.Destination())
	ctx.SetDestination(conn.Source())
	batch := []*message.Message{new(message.Message)}
	idle := make([]byte, idleBuffer)
	buf := idle
	for {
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
