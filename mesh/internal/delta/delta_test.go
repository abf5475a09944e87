package delta

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/mesh/internal/wire"
)

// transfer returns what a peer with basis gets of parts, and the size of the patches.
func transfer(t *testing.T, basis, parts [][]byte) (got [][]byte, size int, lacking bool) {
	b := NewBasis(basis)
	patches, lacking, err := Diff(parts, b.Signature(7), 7)
	if err != nil {
		t.Fatal(err)
	}
	for i, patch := range patches {
		more, err := b.Apply(patch)
		if err != nil || patch.GetLast() != (i == len(patches)-1) || proto.Size(patch) > wire.MaxPayload {
			t.Fatalf("patch %d, of %d bytes: %v", i, proto.Size(patch), err)
		}
		got, size = append(got, more...), size+proto.Size(patch)
	}
	want := slices.DeleteFunc(slices.Clone(parts), func(part []byte) bool {
		return slices.ContainsFunc(basis, func(other []byte) bool { return bytes.Equal(part, other) })
	})
	slices.SortFunc(want, bytes.Compare)
	if !slices.EqualFunc(got, want, bytes.Equal) {
		t.Fatalf("got %d parts, want %d", len(got), len(want))
	}
	return got, size, lacking
}

func random(size int) []byte {
	data := make([]byte, size)
	rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestOnlyWhatDiffersIsSent(t *testing.T) {
	for name, data := range map[string][]byte{"random": random(3 << 20), "all zeros": make([]byte, 3<<20)} {
		cut := func(data []byte) [][]byte { return slices.Collect(slices.Chunk(data, wire.MaxPayload)) }
		if _, size, lacking := transfer(t, cut(data), cut(data)); size > 100 || lacking {
			t.Errorf("%s: %d bytes for no difference", name, size)
		}
		if _, size, _ := transfer(t, cut(data), cut(slices.Insert(slices.Clone(data), 1000, 'x'))); size > 64<<10 {
			t.Errorf("%s: %d bytes for one", name, size)
		}
		if _, size, lacking := transfer(t, nil, cut(data)); size > len(data)*101/100 || lacking {
			t.Errorf("%s: %d bytes for all", name, size)
		}
		if _, _, lacking := transfer(t, cut(data), nil); !lacking {
			t.Errorf("%s: an empty state lacks nothing", name)
		}
	}
}

func TestBadPatchesAreRefused(t *testing.T) {
	basis := [][]byte{random(600 << 10)}
	all := &wire.Patch_Piece{Count: uint32(len(NewBasis(basis).chunks))}
	for patch, want := range map[*wire.Patch]error{
		{Number: 1}: ErrLost,
		{Pieces: []*wire.Patch_Piece{{First: 1<<32 - 1, Count: 2}}}:          wire.ErrMalformed,
		{Pieces: []*wire.Patch_Piece{{Literal: []byte{2, 'a'}}}, Last: true}: wire.ErrMalformed,
		{Pieces: []*wire.Patch_Piece{{Literal: []byte{0xff, 0xff, 0x7f}}}}:   wire.ErrTooLarge,
		{Pieces: []*wire.Patch_Piece{all, all}}:                              wire.ErrTooLarge,
	} {
		if _, err := NewBasis(basis).Apply(patch); !errors.Is(err, want) {
			t.Errorf("%v: got %v, want %v", patch, err, want)
		}
	}
	if _, _, err := Diff(basis, &wire.Signature{Bits: 64}, 0); !errors.Is(err, wire.ErrMalformed) {
		t.Error(err)
	}
}

// The figures were worked out apart from this package, by what mesh.proto says.
func TestSignatureKeepsItsValues(t *testing.T) {
	var part []byte
	for i := range byte(32) {
		sum := sha256.Sum256([]byte{i})
		part = append(part, sum[:]...)
	}
	want := []uint64{0x7d80286b15f44ef6, 0xcee019374126d00d, 0xd514058b10a7ad10, 0xe078ef8bb4fa0317, 0x59a1e43c808e10e9}
	if got := NewBasis([][]byte{part[:1000], {0}}).Signature(1); got.GetBits() != 8 || !slices.Equal(got.GetChunks(), want) {
		t.Fatalf("%d bits: %#x", got.GetBits(), got.GetChunks())
	}
}

func FuzzDelta(f *testing.F) {
	f.Add(random(3000), random(5000), []byte{0x12, 2, 0x10, 1})
	f.Fuzz(func(t *testing.T, a, b, raw []byte) {
		basis := bytes.Split(a, []byte{0})
		transfer(t, basis, bytes.Split(b, []byte{0}))
		if patch := new(wire.Patch); proto.Unmarshal(raw, patch) == nil {
			NewBasis(basis).Apply(patch)
		}
	})
}
