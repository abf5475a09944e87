package prefix

import (
	"bytes"
	"errors"
	"io"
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

// FuzzRead checks that Read finds the record that a Reader does, and stops at its end.
func FuzzRead(f *testing.F) {
	for _, seed := range []string{"", "\x00", "\x02hi and more", "\x03hi", "\x80", "\x80\x80\x80\x08", "\x80\x80\x80\x80\x80\x00"} {
		f.Add([]byte(seed))
	}
	f.Add(Append(nil, bytes.Repeat([]byte("abc"), 2*firstAllocation)))
	f.Fuzz(func(t *testing.T, input []byte) {
		const limit = 1 << 20
		pushed, rest := Reader{Max: limit}, input
		defer pushed.Free()
		want, whole, _ := pushed.Next(&rest)
		buffered, plain := bytes.NewReader(input), bytes.NewReader(input)
		for source, r := range map[*bytes.Reader]io.Reader{buffered: buffered, plain: struct{ io.Reader }{plain}} {
			record, err := Read(r, limit)
			switch {
			case whole && (err != nil || !bytes.Equal(record, want) || source.Len() != len(rest)):
				t.Fatalf("read %.40q and left %d bytes, not %.40q and %d: %v", record, source.Len(), want, len(rest), err)
			case !whole && (errors.Is(err, io.EOF) != (len(input) == 0) || errors.Is(err, route.ErrMalformed) != (len(input) > 0)):
				t.Fatalf("%.40q gave %v", input, err)
			}
		}
	})
}

func TestReadSizeDoesNotAllocate(t *testing.T) {
	input := Append(nil, make([]byte, 300))
	r := bytes.NewReader(nil)
	allocations := testing.AllocsPerRun(10, func() {
		r.Reset(input)
		if size, err := ReadSize(r, 300); size != 300 || err != nil {
			t.Fatal(size, err)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
