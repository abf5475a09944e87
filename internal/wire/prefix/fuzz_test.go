package prefix

import (
	"errors"
	"slices"
	"testing"

	"github.com/missive/missive/route"
)

// FuzzReader checks that where a stream is cut makes no difference.
func FuzzReader(f *testing.F) {
	f.Add([]byte("\x02hi\x00\x81\x00!\x80\x80\x80\x80\x04"), uint8(0), false)
	f.Add([]byte("\x00\x02hi\x00\x00\xff\xff"), uint8(2), true)
	f.Add([]byte("\x80\x80\x80\x80\x80\x80"), uint8(1), false)
	f.Fuzz(func(t *testing.T, stream []byte, cut uint8, fixed bool) {
		const limit = 200
		read := func(size int) (records []string, err error) {
			r := Reader{Max: limit, Fixed: fixed}
			defer r.Free()
			for piece := range slices.Chunk(stream, size) {
				for {
					record, ok, err := r.Next(&piece)
					if err != nil {
						return records, err
					}
					if len(record) > limit || !ok && len(piece) > 0 {
						t.Fatalf("a record of %d bytes, with %d left", len(record), len(piece))
					}
					if !ok {
						break
					}
					records = append(records, string(record))
				}
			}
			return records, nil
		}
		whole, wholeErr := read(len(stream) + 1)
		pieces, piecesErr := read(int(cut) + 1)
		if !slices.Equal(whole, pieces) || (wholeErr != nil) != errors.Is(piecesErr, route.ErrMalformed) {
			t.Fatalf("whole: %q, %v; in pieces: %q, %v", whole, wholeErr, pieces, piecesErr)
		}
	})
}
