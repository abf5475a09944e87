// Package delimited reads and writes the small protobufs, each after its length, by
// which libp2p's relay and hole punching protocols talk.
package delimited

import (
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/route"
)

const maxSize = 4 << 10

// Read reads one message, and not a byte more.
func Read(r io.Reader, m proto.Message) error {
	err := protodelim.UnmarshalOptions{MaxSize: maxSize}.UnmarshalFrom(unbuffered{r}, m)
	_, tooLarge := errors.AsType[*protodelim.SizeTooLargeError](err)
	switch {
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("%w: a message is missing or cut short", route.ErrMalformed)
	case tooLarge || errors.Is(err, proto.Error):
		return fmt.Errorf("%w: %w", route.ErrMalformed, err)
	}
	return err
}

// Write writes one message in one call.
func Write(w io.Writer, m proto.Message) error {
	data, err := proto.Marshal(m)
	if err == nil {
		_, err = w.Write(protowire.AppendBytes(nil, data))
	}
	return err
}

type unbuffered struct{ io.Reader }

func (u unbuffered) ReadByte() (byte, error) {
	var b [1]byte
	_, err := io.ReadFull(u.Reader, b[:])
	return b[0], err
}
