// Package delta sends a state to a peer that has one like it, by sending what differs.
//
// As in rsync, the peer lists the chunks that it has, and gets the other state as runs of
// those and new bytes. The content decides where a chunk ends, so a change moves only the
// ends near it. Nothing here knows what a part means. The formats are in mesh.proto.
package delta

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math/bits"
	"slices"

	"github.com/missive/missive/mesh/internal/wire"
)

const (
	minBits, maxBits = 8, 16
	// maxChunks fit a frame. Any that a signature leaves out are sent as new bytes.
	maxChunks = wire.MaxPayload / 8
	// A patch ends once it holds patchSize new bytes, or gives patchText.
	patchSize, patchText = 32 << 10, wire.MaxPayload - 4<<maxBits
)

// ErrLost means that a step of a repair has been lost. Its text names one of the mesh's counters.
var ErrLost = errors.New("repair lost")

// join returns a state's text, and its parts as they lie in that, in order.
func join(parts [][]byte) (text []byte, sorted [][]byte) {
	size := 0
	for _, part := range parts {
		size += binary.MaxVarintLen32 + len(part)
	}
	text, sorted = make([]byte, 0, size), slices.Clone(parts)
	slices.SortFunc(sorted, bytes.Compare)
	for i, part := range sorted {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
		sorted[i] = text[len(text)-len(part):]
	}
	return text, sorted
}

// split cuts text into chunks of about 2^sizeBits bytes.
func split(text []byte, sizeBits uint32) (chunks [][]byte) {
	shortest, longest := 1<<(sizeBits-2), 4<<sizeBits
	start, hash := 0, uint64(0)
	for i, b := range text {
		hash = hash<<1 + (uint64(b)+1)*0x9e3779b97f4a7c15
		if size := i + 1 - start; size >= shortest && hash>>(64-sizeBits) == 0 || size == longest || i == len(text)-1 {
			chunks = append(chunks, text[start:i+1])
			start, hash = i+1, 0
		}
	}
	return chunks
}

// hashChunk returns a chunk's hash. It is salted, so that nobody can write two chunks that collide.
func hashChunk(salt uint64, chunk []byte) uint64 {
	hash := sha256.New()
	hash.Write(binary.BigEndian.AppendUint64(nil, salt))
	hash.Write(chunk)
	return binary.BigEndian.Uint64(hash.Sum(nil))
}

// A Basis is the state to which patches apply.
type Basis struct {
	sizeBits      uint32
	parts, chunks [][]byte
	patches       uint32 // applied so far
	unfinished    []byte // the text of a part that the next patch goes on with
}

// NewBasis copies a state. Its chunks are near the square root of its size, which
// balances the signature against what a few differences cost.
func NewBasis(parts [][]byte) *Basis {
	text, sorted := join(parts)
	sizeBits := uint32(min(max(bits.Len(uint(len(text)))/2, minBits), maxBits))
	chunks := split(text, sizeBits)
	return &Basis{sizeBits: sizeBits, parts: sorted, chunks: chunks[:min(len(chunks), maxChunks)]}
}

// Signature lists the hashes of the basis's chunks.
func (b *Basis) Signature(salt uint64) *wire.Signature {
	signature := &wire.Signature{Bits: b.sizeBits}
	for _, chunk := range b.chunks {
		signature.Chunks = append(signature.Chunks, hashChunk(salt, chunk))
	}
	return signature
}

// Diff returns the patches that make parts from the basis with that signature. It also
// reports whether the basis has chunks that parts lack.
func Diff(parts [][]byte, signature *wire.Signature, salt uint64) (patches []*wire.Patch, lacking bool, err error) {
	if signature.GetBits() < minBits || signature.GetBits() > maxBits {
		return nil, false, wire.ErrMalformed
	}
	theirs := signature.GetChunks()
	indexes, shared := make(map[uint64]uint32, len(theirs)), map[uint64]bool{}
	for i, chunk := range theirs {
		indexes[chunk] = uint32(i)
	}
	text, _ := join(parts)
	out := patcher{patches: []*wire.Patch{{}}}
	for _, chunk := range split(text, signature.GetBits()) {
		id := hashChunk(salt, chunk)
		index, has := indexes[id]
		if int(out.next) < len(theirs) && theirs[out.next] == id { // of equal chunks, the one that goes on with the run
			index = out.next
		}
		if has {
			shared[id] = true
			out.addReference(index, len(chunk))
		} else {
			out.addLiteral(chunk)
		}
	}
	out.patches[len(out.patches)-1].Last = true
	return out.patches, len(shared) < len(indexes), nil
}

// A patcher writes patches.
type patcher struct {
	patches    []*wire.Patch
	size, text int    // of the last patch
	next       uint32 // the chunk after the last that was referred to
}

// piece returns the last piece, or a new one unless that suits.
func (p *patcher) piece(suits func(*wire.Patch_Piece) bool) *wire.Patch_Piece {
	if p.size >= patchSize || p.text >= patchText {
		p.patches = append(p.patches, &wire.Patch{Number: uint32(len(p.patches))})
		p.size, p.text = 0, 0
	}
	patch := p.patches[len(p.patches)-1]
	if n := len(patch.Pieces); n == 0 || !suits(patch.Pieces[n-1]) {
		patch.Pieces = append(patch.Pieces, new(wire.Patch_Piece))
	}
	return patch.Pieces[len(patch.Pieces)-1]
}

func (p *patcher) addReference(chunk uint32, size int) {
	piece := p.piece(func(last *wire.Patch_Piece) bool { return len(last.Literal) == 0 && chunk == p.next })
	if piece.Count == 0 {
		piece.First = chunk
	}
	piece.Count++
	p.text += size
	p.next = chunk + 1
}

func (p *patcher) addLiteral(chunk []byte) {
	piece := p.piece(func(*wire.Patch_Piece) bool { return true })
	piece.Literal = append(piece.Literal, chunk...)
	p.size += len(chunk)
	p.text += len(chunk)
}

// Apply takes the next patch, and returns the parts that it completes, but for those that
// the basis has. After an error, no later patch applies.
func (b *Basis) Apply(patch *wire.Patch) (parts [][]byte, err error) {
	if patch.GetNumber() != b.patches {
		return nil, ErrLost
	}
	text, err := b.expand(patch)
	if err != nil {
		return nil, err
	}
	for {
		size, n := binary.Uvarint(text)
		if n < 0 || size > wire.MaxPayload {
			return nil, wire.ErrTooLarge
		}
		if n == 0 || len(text) < n+int(size) {
			break
		}
		part := text[n : n+int(size)]
		if _, has := slices.BinarySearchFunc(b.parts, part, bytes.Compare); !has {
			parts = append(parts, bytes.Clone(part))
		}
		text = text[n+len(part):]
	}
	if patch.GetLast() && len(text) > 0 {
		return nil, wire.ErrMalformed
	}
	b.patches++
	b.unfinished = text
	return parts, nil
}

// expand returns the unfinished text, and then the patch's.
func (b *Basis) expand(patch *wire.Patch) ([]byte, error) {
	text, limit := b.unfinished, len(b.unfinished)+wire.MaxPayload
	for _, piece := range patch.GetPieces() {
		first, end := uint64(piece.GetFirst()), uint64(piece.GetFirst())+uint64(piece.GetCount())
		if end > uint64(len(b.chunks)) {
			return nil, wire.ErrMalformed
		}
		for _, run := range append(b.chunks[first:end:end], piece.GetLiteral()) {
			if len(text)+len(run) > limit {
				return nil, wire.ErrTooLarge
			}
			text = append(text, run...)
		}
	}
	return text, nil
}
