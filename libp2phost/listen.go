package libp2phost

import (
	"fmt"
	"slices"

	ma "github.com/multiformats/go-multiaddr"
)

// anyRelay is where go-libp2p's host listens for relayed connections. A node always does.
var anyRelay = ma.StringCast("/p2p-circuit")

// Listen fails only if every address does, and otherwise logs those that do.
func (n *hostNetwork) Listen(addrs ...ma.Multiaddr) error {
	var texts []string
	for _, addr := range addrs {
		if !addr.Equal(anyRelay) {
			texts = append(texts, addr.String())
		}
	}
	bound, err := n.h.bridge.Listen(texts)
	if err != nil && len(bound) == 0 && (len(texts) == len(addrs) || n.h.ctx.Err() != nil) {
		return fmt.Errorf("failed to listen on any addresses: %w", err)
	}
	if err != nil {
		n.h.bridge.Logger().Warn("the host listens on only some of its addresses", "error", err)
	}
	n.h.self.awaitUpdate()
	for _, addr := range bound {
		for _, notifiee := range n.currentNotifiees() {
			notifiee.Listen(n, addr)
		}
	}
	return nil
}

// notifyListenClose tells the notifiees that every listener is closing.
func (n *hostNetwork) notifyListenClose() {
	bound, _ := n.h.bridge.Listeners()
	for _, addr := range bound {
		for _, notifiee := range n.currentNotifiees() {
			notifiee.ListenClose(n, addr)
		}
	}
}

func (n *hostNetwork) ListenAddresses() []ma.Multiaddr {
	bound, _ := n.listeners()
	return slices.Clone(bound)
}

func (n *hostNetwork) InterfaceListenAddresses() ([]ma.Multiaddr, error) {
	_, expanded := n.listeners()
	return slices.Clone(expanded), nil
}

func (n *hostNetwork) listeners() (bound, expanded []ma.Multiaddr) {
	if n.h.ctx.Err() != nil {
		return nil, nil
	}
	return n.h.bridge.Listeners()
}
