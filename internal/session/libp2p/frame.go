package libp2p

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

func appendSize(dst []byte, size int) []byte { return binary.AppendUvarint(dst, uint64(size)) }

func appendFrame(dst, data []byte) []byte {
	return append(appendSize(dst, len(data)), data...)
}

// readSize reads a frame's length. It returns io.EOF only if the stream ends before it.
func readSize(r io.ByteReader, limit int) (int, error) {
	var size uint64
	for i := range binary.MaxVarintLen32 {
		b, err := r.ReadByte()
		if i > 0 {
			err = cutShort(err)
		}
		if err != nil {
			return 0, err
		}
		size |= uint64(b&0x7f) << (7 * i)
		if b >= 0x80 {
			continue
		}
		if size > uint64(limit) {
			return 0, fmt.Errorf("%w: %w", route.ErrMalformed, &message.TooLargeError{Size: int(min(size, message.Unlimited)), Limit: limit})
		}
		return int(size), nil
	}
	return 0, fmt.Errorf("%w: a length that does not end", route.ErrMalformed)
}

// cutShort is for an error in the middle of a frame.
func cutShort(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%w: the stream ends inside a message", route.ErrMalformed)
	}
	return err
}

// readReply reads one frame, spending memory only as it arrives. A stream that ends
// without one is an empty reply.
func readReply(r io.Reader, limit int) ([]byte, error) {
	size, err := readSize(oneByOne{r}, limit)
	if errors.Is(err, io.EOF) {
		return []byte{}, nil
	} else if err != nil {
		return nil, err
	}
	reply := make([]byte, min(size, smallFrame))
	for got := 0; ; {
		if _, err := io.ReadFull(r, reply[got:]); err != nil {
			return nil, cutShort(err)
		}
		got = len(reply)
		if got == size {
			return reply, nil
		}
		more := min(size-got, 3*got)
		reply = slices.Grow(reply, more)[:got+more]
	}
}
