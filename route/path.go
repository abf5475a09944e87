package route

// The contract of a layer that measures a connection's path.

import (
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/message"
)

// PathKey holds the connection's [Path], in the connection's context.
var PathKey = message.NewKey[Path]("path")

// OversizeKey is set on a datagram that may exceed the MTU, for IP to fragment.
var OversizeKey = message.NewKey[bool]("oversize")

// InterfaceMTUKey is for a datagram transport's context, if some destinations take more than its
// [Spec.MTU]. The function says how much may leave towards one, and must not block. A path that
// is to probe for that sets it as the MTU of its connection's link: the context that Dial returned,
// or one made for an accepted connection. The transport then sends messages up to that size.
var InterfaceMTUKey = message.NewKey[func(remote ma.Multiaddr) int]("interface MTU")

// A Path is the stage that measures a connection and notices a silent peer. Its methods
// need the connection's lock.
type Path interface {
	Stats() PathStats
	// Probe asks the peer for an acknowledgement now. If timeout is not zero, the connection
	// fails unless the peer answers within that time, or a few round trips if those are longer.
	Probe(timeout time.Duration)
}

// PathStats is a snapshot of a path. What a stage cannot know is zero.
type PathStats struct {
	// RTT is the smoothed round trip, and MinRTT the least of the recent ones.
	RTT, MinRTT time.Duration
	// Window is the congestion window, in bytes.
	Window int
	// Sent and Lost count packets.
	Sent, Lost uint64
	// Established says that the peer has confirmed that our packets reach it.
	Established bool
	// Fragments says that a fragmented datagram has reached the peer.
	Fragments bool
}

// RTT returns the connection's smoothed round trip, wherever in the chain the stage lies.
// Until that is measured it returns the handshake's, or zero.
func (h *Hop) RTT() time.Duration {
	if path, ok := PathKey.Get(&h.chain.conn.ctx); ok {
		if rtt := path.Stats().RTT; rtt > 0 {
			return rtt
		}
	}
	security, _ := SecurityKey.Get(&h.chain.conn.ctx)
	return security.RTT
}
