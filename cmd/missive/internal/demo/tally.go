package demo

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/missive/missive/cmd/missive/internal/cli"
)

const demoPiece = 1024

// cut splits a file into messages; an empty file makes one.
func cut(file []byte) [][]byte {
	if len(file) == 0 {
		return [][]byte{{}}
	}
	return slices.Collect(slices.Chunk(file, demoPiece))
}

// number appends a piece to b, after its index in the file.
func number(b []byte, i int, piece []byte) []byte {
	return append(binary.BigEndian.AppendUint32(b, uint32(i)), piece...)
}

func checksum(pieces [][]byte) []byte {
	h := sha256.New()
	for _, piece := range pieces {
		h.Write(piece)
	}
	return h.Sum(nil)
}

// A tally puts a file together again, and counts the losses, repeats and reorderings that a guarantee could forbid.
type tally struct {
	sent  [][]byte
	route string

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

func newTally(sent [][]byte) *tally {
	return &tally{sent: sent, got: make([][]byte, len(sent))}
}

func (t *tally) begin(route string) { t.route, t.start = route, time.Now() }

func (t *tally) record(message []byte) {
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
func (t *tally) intact() bool {
	expected := slices.Clone(t.sent)
	for i, piece := range t.got {
		if piece == nil {
			expected[i] = nil
		}
	}
	return t.unknown == 0 && bytes.Equal(checksum(t.got), checksum(expected))
}

// check returns the guarantees of a mode that were broken.
func (t *tally) check(mode cli.DeliveryFlags) error {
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

func (t *tally) summary() string {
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
