package missivetest

import (
	"testing"

	"github.com/missive/missive"
)

// Node starts a node on the host, and closes it when the test ends. Unless
// config says where to listen, it does so on a fresh port of every interface, for UDP and TCP.
//
// The node does not survive [Host.Kill]: it goes on running, but can never
// again reach anyone. To restart it, call Node with the same key and port.
func (h *Host) Node(t testing.TB, config missive.Config) *missive.Node {
	t.Helper()
	config.Network = h.current()
	if config.Listen == nil {
		config.Listen = []string{"0.0.0.0:0"}
	}
	node, err := missive.New(config)
	if err != nil {
		t.Fatalf("starting a node on %v: %v", h.IP(), err)
	}
	t.Cleanup(func() { _ = node.Close() }) // a test that cares what was undelivered closes it itself
	return node
}

// Pair starts two nodes that l joins, and closes them when the test ends.
// If the test fails, it logs the link, seed included.
func Pair(t testing.TB, l Link) (a, b *missive.Node) {
	t.Helper()
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the link was %+v", l)
		}
	})
	n := NewNetwork(l)
	return n.Host().Node(t, missive.Config{}), n.Host().Node(t, missive.Config{})
}
