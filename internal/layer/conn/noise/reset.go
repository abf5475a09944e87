package noise

// A stateless reset tells a peer that we have no connection for its packet (RFC 9000, 10.3).

import (
	"fmt"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

// ErrReset means that the peer answered with proof that it has lost the connection.
var ErrReset = fmt.Errorf("%w: it has restarted, or forgotten the connection", route.ErrPeerClosed)

func resetCause(reason []byte) error {
	if len(reason) > 0 && reason[0] == overLimit {
		return fault.ErrOverLimit
	}
	return ErrReset
}

// overLimit, after a reset's token, says that the connection was closed for a limit.
const overLimit = 1

// resetFor returns the answer to a datagram that arrived at local, or nil if it deserves none.
// The goodbye that gave the reason for closing may have been lost, or still be on its way out.
func (l *datagramLayer) resetFor(local ma.Multiaddr, data []byte) []byte {
	if len(data) < sealedFixed+tagSize || data[0] != sealed && data[0] != finish {
		return nil
	}
	id := receiverID(data)
	if l.conns.withID(id) != nil {
		return nil
	}
	t := l.resetToken(local, id)
	packet := append([]byte{reset}, t[:]...)
	if l.limited.Contains(id) {
		packet = append(packet, overLimit)
	}
	return packet
}
