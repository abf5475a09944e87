// Package wire is the mesh's frames: their schema, their framing and their signatures.
package wire

//go:generate go run github.com/missive/missive/internal/tools/protogen mesh.proto

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"

	"google.golang.org/protobuf/proto"
)

// Limits, in bytes.
const (
	MaxPayload = 1 << 20
	MaxName    = 128
	// MaxHeader bounds a hello, a record, and what a frame holds beside a payload.
	MaxHeader = 16 << 10
	MaxFrame  = MaxPayload + MaxHeader
)

// Why input is dropped. The texts name the mesh's counters.
var (
	ErrMalformed = errors.New("malformed")
	ErrTooLarge  = errors.New("too large")
	ErrForged    = errors.New("forged")
)

// Append adds f to dst, after its length.
func Append(dst []byte, f *Frame) []byte {
	dst = binary.AppendUvarint(dst, uint64(proto.Size(f)))
	dst, _ = proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(dst, f) // fails only for a name that is not text, and those are checked
	return dst
}

// Read returns the next frame. One that is malformed or past limit is passed over, so
// after ErrMalformed and ErrTooLarge there is more to read.
func Read(r *bufio.Reader, limit int) (*Frame, error) {
	size, err := binary.ReadUvarint(r)
	if err != nil {
		return nil, err
	}
	if size > uint64(limit) {
		if _, err := io.CopyN(io.Discard, r, int64(min(size, math.MaxInt64))); err != nil {
			return nil, err
		}
		return nil, ErrTooLarge
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(r, data); err != nil {
		return nil, err
	}
	f := new(Frame)
	if proto.Unmarshal(data, f) != nil {
		return nil, ErrMalformed
	}
	return f, nil
}

// Carrying returns gossip like f, unknown fields and all, but with another payload.
func (f *Frame) Carrying(payload []byte) *Frame {
	gossip := &Gossip{Channel: f.GetGossip().GetChannel(), Payload: payload}
	gossip.ProtoReflect().SetUnknown(f.GetGossip().ProtoReflect().GetUnknown())
	other := &Frame{Kind: &Frame_Gossip{gossip}, Hops: f.GetHops()}
	other.ProtoReflect().SetUnknown(f.ProtoReflect().GetUnknown())
	return other
}

// Frame returns a frame that holds r.
func (r *Repair) Frame() *Frame { return &Frame{Kind: &Frame_Repair{r}} }

// Patching returns the step of r's round that carries a patch.
func (r *Repair) Patching(p *Patch) *Repair {
	return &Repair{Channel: r.GetChannel(), Round: r.GetRound(), Route: r.GetRoute(), Step: &Repair_Patch{p}}
}

// End returns the step that ends r's round with nothing to repair.
func (r *Repair) End() *Repair { return r.Patching(&Patch{Last: true}) }
