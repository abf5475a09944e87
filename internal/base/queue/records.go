package queue

import "encoding/binary"

const (
	prefix   = 4 // a record's length
	minBlock = 512
	maxBlock = 64 << 10
)

// Records is a queue of byte strings, which it copies end to end into pooled
// blocks. The zero value is empty.
type Records struct {
	blocks Ring[Block]
	read   int // offset in the first block, for Pop
	next   int // size of the next block
}

// A Block is a run of records.
type Block []byte

// Push copies data, and returns the bytes that it takes up. Over 64 KiB, it has a block to itself.
func (q *Records) Push(data []byte) int {
	size := prefix + len(data)
	if q.blocks.Len() == 0 || min(cap(*q.blocks.Back()), maxBlock)-len(*q.blocks.Back()) < size {
		// Blocks grow while the queue does, so they are mostly full.
		q.next = min(max(minBlock, 4*q.next), maxBlock)
		q.blocks.Push(GetBuffer(max(size, q.next))[:0])
	}
	b := q.blocks.Back()
	*b = Append(binary.LittleEndian.AppendUint32(*b, uint32(len(data))), data)
	return size
}

// Empty reports whether there is no block left.
func (q *Records) Empty() bool { return q.blocks.Len() == 0 }

// Pop removes the first record. It returns the data, which is valid until the next
// Pop or Trim, and what Push returned for it. There must be one.
func (q *Records) Pop() (data []byte, size int) {
	q.Trim()
	data, _ = (*q.blocks.At(0))[q.read:].Next()
	size = prefix + len(data)
	q.read += size
	return data, size
}

// Trim frees the first block if all its records have been popped.
func (q *Records) Trim() {
	if !q.Empty() && q.read == len(*q.blocks.At(0)) {
		q.read = 0
		q.Take().Free()
	}
}

// Take removes the first block, for a reader that works outside the lock. It
// cannot be mixed with Pop.
func (q *Records) Take() Block {
	b := q.blocks.Pop()
	if q.Empty() {
		q.next = len(b) / 2
	}
	return b
}

// Next splits off the first record.
func (b Block) Next() (data []byte, rest Block) {
	end := prefix + int(binary.LittleEndian.Uint32(b))
	return b[prefix:end:end], b[end:]
}

// Free recycles a block that Take returned.
func (b Block) Free() { PutBuffer(b) }
