package noise

import (
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// SealerKey holds a datagram connection's [Sealer], in the context above the layer.
var SealerKey = message.NewKey[Sealer]("sealer")

// A Sealer is what the stage offers the one that makes its packets. It needs the connection's lock.
type Sealer interface {
	// Buffer returns an empty slice with room for n bytes, where the next packet will be sealed. It
	// is good until anything is sent. It is nil unless above lies directly on the stage.
	Buffer(above *route.Hop, n int) []byte
	// SkipNonce leaves the next packet's number out, in a way that the peer sees.
	SkipNonce()
}
