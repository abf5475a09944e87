package chaos

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
)

// A payload is its call's id, and then noise from an offset that depends on the id and
// on the direction. So any end can tell what it should have got.
const (
	maxSize = 512 << 10
	offsets = 1 << 16
)

var noise = func() []byte {
	b := make([]byte, maxSize+offsets)
	rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

func (c call) payload() []byte { return c.bytes(0) }

func (c call) reply() []byte { return c.bytes(1) }

func (c call) bytes(direction int) []byte {
	b := binary.BigEndian.AppendUint64(make([]byte, 0, c.size), uint64(c.id))
	return append(b, noise[(2*c.id+direction)%offsets:][:c.size-idSize]...)
}

// write writes data in pieces of random size, and calls pause after each.
func (e *streamEnd) write(w io.Writer, data []byte, r dice, pause func()) error {
	for len(data) > 0 {
		n, err := w.Write(data[:1+r.IntN(len(data))])
		e.written += n
		if err != nil {
			return err
		}
		data = data[n:]
		pause()
	}
	return nil
}

// readAll reads on to the end, and compares what comes with want.
func (e *streamEnd) readAll(from io.Reader, want []byte) error {
	buffer := make([]byte, min(len(want), 16<<10))
	for {
		n, err := from.Read(buffer)
		e.garbled = e.garbled || !bytes.HasPrefix(want[e.read:], buffer[:n])
		e.read += n
		if err == io.EOF { // a wrapped EOF is a failure, as for io.Copy
			e.eof = true
			return nil
		}
		if err != nil {
			return err
		}
	}
}
