// Package osnet is the operating system's network, as a route.Network.
package osnet

import (
	"net"

	"github.com/missive/missive/route"
)

type system struct {
	net.ListenConfig
	net.Dialer
}

// Or returns network, or the operating system's if that is nil.
func Or(network route.Network) route.Network {
	if network == nil {
		return &system{}
	}
	return network
}
