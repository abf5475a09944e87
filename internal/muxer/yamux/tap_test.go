package yamux

import (
	"slices"
	"testing"
)

// However the bytes are cut, the same headers are found.
func FuzzScanner(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x01\x00\x00\x00\x01\x00\x00\x00\x02hi\x00\x02\x00\x02\x00\x00\x00\x00\x00\x00\x00\x07"), uint8(4))
	f.Fuzz(func(t *testing.T, data []byte, size uint8) {
		var whole, pieces []header
		new(scanner).scan(data, func(h *header) { whole = append(whole, *h) })
		var s scanner
		for piece := range slices.Chunk(data, int(size)+1) {
			s.scan(piece, func(h *header) { pieces = append(pieces, *h) })
		}
		if !slices.Equal(whole, pieces) {
			t.Fatalf("%x, but in pieces %x", whole, pieces)
		}
	})
}
