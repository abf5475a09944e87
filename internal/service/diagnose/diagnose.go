// Package diagnose is libp2p's two protocols for measuring a connection: ping and perf.
package diagnose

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
	// silence is how long a served stream may stand still.
	silence = time.Minute
	block   = 64 << 10
)

// ServePerf reads how many bytes the peer wants and its upload, and then sends that many.
func ServePerf(_ context.Context, stream session.Stream) error {
	var wanted uint64
	if err := binary.Read(patient{stream}, binary.BigEndian, &wanted); err != nil {
		return err
	}
	if wanted > math.MaxInt64 {
		return fmt.Errorf("%w: a download of %d bytes", route.ErrMalformed, wanted)
	}
	if _, err := Drain(patient{stream}); err != nil {
		return err
	}
	return Fill(patient{stream}, int64(wanted))
}

// Fill writes n zeros.
func Fill(w io.Writer, n int64) error {
	for zeros := make([]byte, min(n, block)); n > 0; n -= block {
		if _, err := w.Write(zeros[:min(n, block)]); err != nil {
			return err
		}
	}
	return nil
}

// Drain reads to the end, and returns how much that was.
func Drain(r io.Reader) (int64, error) {
	return io.CopyBuffer(struct{ io.Writer }{io.Discard}, r, make([]byte, block)) // Discard's own buffer is small
}

// patient gives each call on a stream its own deadline.
type patient struct{ stream session.Stream }

func (p patient) Read(b []byte) (int, error) {
	_ = p.stream.SetReadDeadline(time.Now().Add(silence)) // the read reports a failure
	return p.stream.Read(b)
}

func (p patient) Write(b []byte) (int, error) {
	_ = p.stream.SetWriteDeadline(time.Now().Add(silence)) // the write reports a failure
	return p.stream.Write(b)
}
