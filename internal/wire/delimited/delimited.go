// Package delimited reads and writes protobufs on a blocking stream, each after its length.
package delimited

import (
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/route"
)

// maxSize is the limit of libp2p's relay and hole punching protocols.
const maxSize = 4 << 10

// Read reads one message of at most 4 KiB, and not a byte more. The message must be there.
func Read(r io.Reader, m proto.Message) error {
	err := ReadNext(r, m, maxSize)
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%w: a message is missing or cut short", route.ErrMalformed)
	}
	return err
}

// ReadNext reads one message of at most limit bytes, and not a byte more. It returns io.EOF
// if the stream ends before the message begins.
func ReadNext(r io.Reader, m proto.Message, limit int) error {
	data, err := prefix.Read(r, limit)
	if err != nil {
		return err
	}
	if err := proto.Unmarshal(data, m); err != nil {
		return fmt.Errorf("%w: %w", route.ErrMalformed, err)
	}
	return nil
}

// Write writes one message in one call.
func Write(w io.Writer, m proto.Message) error {
	data, err := proto.Marshal(m)
	if err == nil {
		_, err = w.Write(prefix.Append(nil, data))
	}
	return err
}
