// Package perf is libp2p's protocol for measuring a connection's throughput.
package perf

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/route"
)

const (
	// idleTimeout is how long a served stream may stand still.
	idleTimeout = time.Minute
	blockSize   = 64 << 10
)

// Serve reads how many bytes the peer wants and its upload, and then sends that many.
func Serve(_ context.Context, stream session.Stream) error {
	var wanted uint64
	if err := binary.Read(idleLimited{stream}, binary.BigEndian, &wanted); err != nil {
		return err
	}
	if wanted > math.MaxInt64 {
		return fmt.Errorf("%w: a download of %d bytes", route.ErrMalformed, wanted)
	}
	if _, err := Drain(idleLimited{stream}); err != nil {
		return err
	}
	return Fill(idleLimited{stream}, int64(wanted))
}

// Fill writes n zeros.
func Fill(w io.Writer, n int64) error {
	for zeros := make([]byte, min(n, blockSize)); n > 0; n -= blockSize {
		if _, err := w.Write(zeros[:min(n, blockSize)]); err != nil {
			return err
		}
	}
	return nil
}

// Drain reads to the end, and returns how much that was.
func Drain(r io.Reader) (int64, error) {
	return io.CopyBuffer(struct{ io.Writer }{io.Discard}, r, make([]byte, blockSize)) // Discard's own buffer is small
}

// An idleLimited stream gives each call its own deadline.
type idleLimited struct{ stream session.Stream }

func (s idleLimited) Read(b []byte) (int, error) {
	_ = s.stream.SetReadDeadline(time.Now().Add(idleTimeout)) // the read reports a failure
	return s.stream.Read(b)
}

func (s idleLimited) Write(b []byte) (int, error) {
	_ = s.stream.SetWriteDeadline(time.Now().Add(idleTimeout)) // the write reports a failure
	return s.stream.Write(b)
}
