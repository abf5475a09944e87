package websocket_test

import (
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

func listen(t *testing.T, network *missivetest.Network, limits missive.Limits) (node *missive.Node, hostPort string) {
	node = network.Host().Node(t, missive.Config{Listen: []string{"/ip4/127.0.0.1/tcp/0/ws"}, Limits: limits})
	_, hostPort, err := manet.DialArgs(node.Addr().Multiaddrs()[0][:2])
	if err != nil {
		t.Fatal(err)
	}
	return node, hostPort
}

// Each client's request follows its connection by a round trip, as it does under TLS.
func TestACrowdOfUpgradesAllGetIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const clients, rtt = 1500, 1200 * time.Millisecond
		network := missivetest.NewNetwork(missivetest.Link{Delay: rtt / 2})
		_, hostPort := listen(t, network, missive.Limits{Handshakes: clients, HandshakesPerSource: clients})
		host := network.Host()
		client := &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			defer time.Sleep(rtt)
			return host.DialContext(ctx, network, address)
		}}}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		var all sync.WaitGroup
		var failed atomic.Int32
		for range clients {
			all.Go(func() {
				ws, _, err := websocket.Dial(ctx, "ws://"+hostPort, &websocket.DialOptions{HTTPClient: client}) //nolint:bodyclose // Dial closes it
				if err != nil {
					failed.Add(1)
					return
				}
				ws.CloseNow()
			})
		}
		all.Wait()
		if failed.Load() > 0 {
			t.Errorf("%d of %d failed", failed.Load(), clients)
		}
	})
}

func TestStalledUpgradesDoNotLockOthersOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := missivetest.NewNetwork(missivetest.Link{})
		node, hostPort := listen(t, network, missive.Limits{})
		stalls := network.Host()
		for range 1100 {
			c, err := stalls.DialContext(t.Context(), "tcp", hostPort)
			if err != nil {
				t.Fatal(err)
			}
			defer c.Close()
		}
		if _, err := network.Host().Node(t, missive.Config{}).Ping(t.Context(), node.Addr()); err != nil {
			t.Error(err)
		}
		if drops := node.Stats().Drops; drops["handshake_limit"] != 1100+1-1024 {
			t.Errorf("the drops are %v", drops)
		}
	})
}
