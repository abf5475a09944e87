package udpsock

import (
	"net"
	"net/netip"
)

// The IP and UDP headers together.
const headers4, headers6 = 20 + 8, 40 + 8

// LargestPayload returns what fits the interface that leads to remote, or 0 if that is not known.
// It sends nothing.
func LargestPayload(remote netip.AddrPort) int {
	c, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(remote))
	if err != nil {
		return 0
	}
	defer c.Close()
	headers := headers6
	if remote.Addr().Is4() {
		headers = headers4
	}
	return max(routeMTU(c)-headers, 0)
}
