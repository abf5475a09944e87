package libp2phost

import (
	"errors"
	"fmt"

	ma "github.com/multiformats/go-multiaddr"
)

// Addrs returns the addresses that the node announces.
func (h *Host) Addrs() []ma.Multiaddr { return h.node.Addr().Multiaddrs() }

func (n *hostNetwork) ListenAddresses() []ma.Multiaddr { return n.h.Addrs() }

func (n *hostNetwork) InterfaceListenAddresses() ([]ma.Multiaddr, error) { return n.h.Addrs(), nil }

func (*hostNetwork) Listen(...ma.Multiaddr) error {
	return fmt.Errorf("%w: listeners are set in the node's Config", errors.ErrUnsupported)
}
