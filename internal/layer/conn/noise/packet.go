package noise

// The formats of datagrams, as docs/wire.md gives them.

import "encoding/binary"

// The first byte of a datagram. All are below 0x40, where QUIC's begin.
const (
	helloXX = iota + 1
	helloIK
	cookieReply
	welcomeXX
	welcomeIK
	welcomeFallback
	finish
	sealed
	reset
	refusal
)

const (
	version   = 1
	idSize    = 8
	tokenSize = 16
	// A hello is type, version, the dialer's id, cookie, length, message and padding.
	helloCookie = 2 + idSize
	helloLength = helloCookie + tokenSize
	helloHeader = helloLength + 2
	// minDatagram is what every path must carry, and the size of a hello.
	minDatagram = 1200
	// minWrapped is the least that a hello shrinks to, to leave room for the layers below.
	// Three pieces of that size hold the largest identity.
	minWrapped  = 800
	sealedFixed = 1 + idSize + 8 // type, id, counter
)

// short reports whether a datagram is less than a piece of one byte, a reset without its token,
// or a refusal without its reason.
func short(data []byte) bool {
	if len(data) > 0 && data[0] == refusal {
		return len(data) < refusalFixed
	}
	return len(data) < 1+tokenSize && (len(data) <= pieceHeader || data[0] == reset)
}

// receiverID returns the connection id in any datagram but a hello or a reset. It must not be short.
func receiverID(data []byte) uint64 { return binary.BigEndian.Uint64(data[1:]) }

type hello struct {
	kind            byte
	id              uint64
	cookie, message []byte
}

// parseHello refuses a hello that is padded to less than minSize.
func parseHello(data []byte, minSize int) (hello, bool) {
	if len(data) < minSize || data[1] != version {
		return hello{}, false
	}
	size := int(binary.BigEndian.Uint16(data[helloLength:]))
	if size < keySize || helloHeader+size > min(len(data), minDatagram) {
		return hello{}, false
	}
	return hello{data[0], binary.BigEndian.Uint64(data[2:]), data[helloCookie:helloLength], data[helloHeader:][:size]}, true
}
