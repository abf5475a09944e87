package udpsock

// A control message is a header and a body, each padded to the system's alignment. Those of
// x/net allocate, and are missing on Windows.

import "unsafe"

// ControlSize is room for the control messages of one datagram: its local address, and the
// size of its segments.
const ControlSize = 64

const headerSize = int(unsafe.Sizeof(header{}))

func align(n int) int { return (n + alignment - 1) &^ (alignment - 1) }

func (h *header) bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(h)), headerSize) }

// AppendControl appends a control message.
func AppendControl(control []byte, kind Option, body []byte) []byte {
	var padding [alignment]byte
	h := header{length: headerLength(headerSize + len(body)), level: int32(kind.Level), name: int32(kind.Name)}
	control = append(append(control, h.bytes()...), body...)
	return append(control, padding[:align(len(body))-len(body)]...)
}

// Find returns the body of a control message, or nil.
func Find(control []byte, want Option) []byte {
	for len(control) > 0 {
		kind, body, rest := nextControl(control)
		if kind == want {
			return body
		}
		control = rest
	}
	return nil
}

// nextControl splits off the first message. It returns zeros if that is not whole.
func nextControl(control []byte) (kind Option, body, rest []byte) {
	var h header
	copy(h.bytes(), control)
	end := int(h.length)
	if end < headerSize || end > len(control) {
		return Option{}, nil, nil
	}
	return Option{int(h.level), int(h.name)}, control[headerSize:end], control[min(align(end), len(control)):]
}

// A header is a cmsghdr, or a WSACMSGHDR. Its size is a multiple of the alignment.
type header struct {
	length      headerLength
	level, name int32
}
