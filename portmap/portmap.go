// Package portmap asks the host's gateway to forward a node's ports, by NAT-PMP or UPnP, so that
// peers outside a home network reach the node with no relay.
//
// It talks only to the gateway of the host's default IPv4 route, whatever Config.Network is.
package portmap

import (
	"context"
	"fmt"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/hostbridge"
	"github.com/missive/missive/internal/socket/hostwatch"
)

// Map has the gateway forward the ports of node's listeners, and returns once the mapped addresses
// are in node.Addr(). ctx bounds only that, but a request that the gateway already has is given up
// to three seconds, so that it can be undone.
//
// Map fails if no port could be mapped, and also if the gateway's own address is private: behind a
// second NAT, a mapping would not lead to the Internet.
//
// Until stop is called the mappings are renewed every 30 seconds, and when the host's addresses
// change. That makes them again after the gateway has restarted or moved, and takes the addresses
// that no longer hold out of node.Addr(); losing them all is a warning in the node's log. stop
// removes the mappings from the gateway. Call Map once for a node.
func Map(ctx context.Context, node *missive.Node) (stop func(), err error) {
	bridge := hostbridge.Of(node)
	hostChanged, stopWatching := hostwatch.Changes(bridge.Logger())
	m := &mapper{
		listeners:    bridge.DirectAddrs,
		publish:      func(addrs []ma.Multiaddr) { bridge.SetExternalAddrs("portmap", addrs) },
		hostChanged:  hostChanged,
		defaultRoute: systemRoute,
		protocols:    []protocol{{"NAT-PMP", findNATPMP}, {"UPnP", findUPnP}},
		logger:       bridge.Logger(),
	}
	stopMapping, err := m.start(ctx)
	if err != nil {
		stopWatching()
		return nil, fmt.Errorf("cannot map a port: %w", err)
	}
	return func() {
		stopMapping()
		stopWatching()
	}, nil
}
