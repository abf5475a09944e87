package multistream

import "encoding/binary"

// longestLine is the most that any implementation reads as a line.
const longestLine = 16 << 10

// A Guard says how much payload a dialer may write before the listener has accepted the
// protocol. A listener that refuses it reads on, and would take bytes that form a line for the
// next proposal. It gives up at the first line that is not well formed, so the guard lets
// everything pass but the newline that would complete that one. The zero value is ready.
type Guard struct {
	head    []byte // the first bytes written, which the listener would take for a length
	written int
}

// Safe returns how many of the next bytes may be written.
func (g *Guard) Safe(next []byte) int {
	head := g.headWith(next)
	size, width := binary.Uvarint(head)
	size = uint64(uint32(size)) // some readers wrap around
	switch {
	case width == 0 && len(head) == binary.MaxVarintLen32: // there is no telling what they make of it
		return 0
	case width == 0 || size == 0 || size > longestLine:
		return len(next)
	}
	if last := width + int(size) - 1 - g.written; last >= 0 && last < len(next) && next[last] == '\n' {
		return last
	}
	return len(next)
}

// Wrote records bytes that have been written.
func (g *Guard) Wrote(b []byte) {
	g.head = g.headWith(b)
	g.written += len(b)
}

func (g *Guard) headWith(next []byte) []byte {
	return append(g.head, next[:min(len(next), binary.MaxVarintLen32-len(g.head))]...)
}
