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

// A JumboTransport is a datagram transport that can send more than its [Spec.MTU] to some
// destinations. It sends a message of up to its context's MTU, which [Conn.RaiseMTU] sets.
type JumboTransport interface {
	// InterfaceMTU returns how much may leave towards remote, or 0. It must not block.
	InterfaceMTU(remote ma.Multiaddr) int
}

// RaiseMTU lets the connection send datagrams as large as its interface takes, and returns that
// size. It returns 0 unless the transport is a [JumboTransport]. Whether the path carries them is
// for the caller to probe. It needs the lock.
func (c *Conn) RaiseMTU() int {
	if c.transport == nil {
		return 0
	}
	jumbo, ok := c.transport.Transport.(JumboTransport)
	if !ok {
		return 0
	}
	size := jumbo.InterfaceMTU(c.Remote())
	if link := c.ctx.Parent(); size > link.MTU() {
		link.SetMTU(size)
	}
	return size
}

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
