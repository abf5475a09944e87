package noise

import "github.com/missive/missive/message"

// NoncesKey holds a datagram connection's [Nonces], in the context above the layer.
var NoncesKey = message.NewKey[Nonces]("nonces")

// Nonces number the sealed packets, in a way that the peer sees. They need the connection's lock.
type Nonces interface {
	// Skip leaves the next number out.
	Skip()
}
