//go:build !linux

package udpsock

import "net"

// routeMTU returns the MTU of the interface that has a connected socket's address, or 0.
func routeMTU(c *net.UDPConn) int {
	local := c.LocalAddr().(*net.UDPAddr).IP
	interfaces, _ := net.Interfaces() // without them the MTU is not known
	for _, i := range interfaces {
		addrs, _ := i.Addrs()
		for _, addr := range addrs {
			if prefix, ok := addr.(*net.IPNet); ok && prefix.IP.Equal(local) {
				return i.MTU
			}
		}
	}
	return 0
}
