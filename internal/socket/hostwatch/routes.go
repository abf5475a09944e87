//go:build linux || windows || darwin || dragonfly || freebsd || netbsd || openbsd

package hostwatch

import (
	"net"

	"github.com/libp2p/go-netroute"

	"github.com/missive/missive/internal/base/netaddr"
)

// defaultRoutes looks up, in the system's table, an address of each family that is kept for
// documentation and so has no route of its own. Nothing is sent.
func defaultRoutes() (routes [2]defaultRoute) {
	table, err := netroute.New()
	if err != nil {
		return routes
	}
	for i, ip := range []string{"203.0.113.1", "2001:db8::1"} {
		if device, gateway, source, err := table.Route(net.ParseIP(ip)); err == nil && device != nil {
			routes[i] = defaultRoute{device.Index, device.Flags&net.FlagRunning != 0, netaddr.FromIP(gateway), netaddr.FromIP(source)}
		}
	}
	return routes
}
