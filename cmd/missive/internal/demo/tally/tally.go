// Package tally cuts a file into numbered messages, and checks what arrives of them.
package tally

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// PieceSize is the most that a message holds of the file.
const PieceSize = 1024

// Cut splits a file into messages; an empty file makes one.
func Cut(file []byte) [][]byte {
	if len(file) == 0 {
		return [][]byte{{}}
	}
	return slices.Collect(slices.Chunk(file, PieceSize))
}

// Number appends a piece to b, after its index in the file.
func Number(b []byte, i int, piece []byte) []byte {
	return append(binary.BigEndian.AppendUint32(b, uint32(i)), piece...)
}

// Checksum returns the SHA-256 of the pieces, joined.
func Checksum(pieces [][]byte) []byte {
	h := sha256.New()
	for _, piece := range pieces {
		h.Write(piece)
	}
	return h.Sum(nil)
}

// A Tally puts a file together again, and counts the losses, repeats and reorderings that a guarantee could forbid.
type Tally struct {
	Route string // as given to Begin
	sent  [][]byte

	mu          sync.Mutex
	got         [][]byte // nil where missing
	arrived     int
	size        int
	highest     int
	late        int // arrived after a higher number
	repeated    int
	unknown     int // with no number that was sent
	start, last time.Time
}

// New returns a tally of the pieces that are to be sent.
func New(sent [][]byte) *Tally {
	return &Tally{sent: sent, got: make([][]byte, len(sent))}
}

// Begin starts the clock.
func (t *Tally) Begin(route string) {
	t.Route = route
	t.start = time.Now()
}

// Record counts a message that has arrived.
func (t *Tally) Record(message []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(message) < 4 || uint64(binary.BigEndian.Uint32(message)) >= uint64(len(t.sent)) {
		t.unknown++
		return
	}
	i := int(binary.BigEndian.Uint32(message))
	if t.got[i] != nil {
		t.repeated++
		return
	}
	if i < t.highest {
		t.late++
	}
	t.got[i] = bytes.Clone(message[4:])
	t.highest = max(t.highest, i)
	t.size += len(t.got[i])
	t.last = time.Now()
	t.arrived++
}

// intact compares the checksum of what arrived with that of the same pieces of the file.
func (t *Tally) intact() bool {
	expected := slices.Clone(t.sent)
	for i, piece := range t.got {
		if piece == nil {
			expected[i] = nil
		}
	}
	return t.unknown == 0 && bytes.Equal(Checksum(t.got), Checksum(expected))
}

// A Mode is the guarantees that the sender gave up.
type Mode struct{ Unreliable, Unordered bool }

// Check returns the guarantees of a mode that were broken.
func (t *Tally) Check(mode Mode) error {
	var broken []error
	if !t.intact() {
		broken = append(broken, errors.New("what arrived is not what was sent"))
	}
	if t.repeated > 0 {
		broken = append(broken, fmt.Errorf("%d arrived twice", t.repeated))
	}
	if !mode.Unreliable && t.arrived < len(t.sent) {
		broken = append(broken, fmt.Errorf("%d never arrived", len(t.sent)-t.arrived))
	}
	if !mode.Unordered && t.late > 0 {
		broken = append(broken, fmt.Errorf("%d arrived out of order", t.late))
	}
	return errors.Join(broken...)
}

// Summary says in one line what arrived, and how fast.
func (t *Tally) Summary() string {
	rate := float64(t.size) / (1 << 20) / max(t.last.Sub(t.start), time.Microsecond).Seconds()
	verdict := "checksum matches"
	switch {
	case !t.intact():
		verdict = "CHECKSUM DIFFERS"
	case t.arrived == 0:
		verdict = "nothing to compare"
	case t.arrived < len(t.sent):
		verdict = "checksum matches for those"
	}
	return fmt.Sprintf("%d of %d arrived, %d out of order, %.1f MiB/s, %s", t.arrived, len(t.sent), t.late, rate, verdict)
}
