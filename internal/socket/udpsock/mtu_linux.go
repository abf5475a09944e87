package udpsock

import (
	"net"

	"golang.org/x/sys/unix"
)

// routeMTU returns the MTU of a connected socket's route, or 0.
func routeMTU(c *net.UDPConn) int {
	mtu, _ := ByFamily(c, Option{unix.IPPROTO_IP, unix.IP_MTU}, Option{unix.IPPROTO_IPV6, unix.IPV6_MTU}).get(c)
	return mtu
}
