package noise

// Tokens are MACs that let a listener recognise something without having kept it.

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"time"

	ma "github.com/multiformats/go-multiaddr"
)

// A cookie is good for this long, and at most twice it.
const cookieLife = 30 * time.Second

type token = [tokenSize]byte

// helloToken is equal for repeats of one hello, and for nothing else.
func (l *datagramLayer) helloToken(source ma.Multiaddr, h hello) token {
	return mac(l.cookieKey[:], source, h.id, []byte{h.kind}, h.message)
}

// resetToken depends on the local address, so that another live process with the
// same key cannot be made to give it away (RFC 9000, 21.11).
func (l *datagramLayer) resetToken(local ma.Multiaddr, id uint64) token {
	return mac(l.id.resetKey, local, id)
}

func mac(key []byte, addr ma.Multiaddr, n uint64, more ...[]byte) token {
	h := hmac.New(sha256.New, key)
	where := addr.Bytes()
	h.Write(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint16(nil, uint16(len(where))), n))
	h.Write(where)
	for _, part := range more {
		h.Write(part)
	}
	return token(h.Sum(nil))
}

// checkCookie reports whether cookie is one that source was given lately, and returns the current one.
func (l *datagramLayer) checkCookie(source ma.Multiaddr, cookie []byte) (current token, valid bool) {
	period := uint64(time.Now().UnixNano() / int64(cookieLife))
	current, previous := mac(l.cookieKey[:], source, period), mac(l.cookieKey[:], source, period-1)
	return current, hmac.Equal(cookie, current[:]) || hmac.Equal(cookie, previous[:])
}
