package interop_test

import (
	"errors"
	"testing"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/protocol/autonatv2"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/autonat"
)

func withAutoNAT(t *testing.T, listen string) (host.Host, *autonatv2.AutoNAT) {
	h := newHost(t, libp2p.ListenAddrStrings(listen))
	service := must(autonatv2.New(newHost(t, libp2p.NoListenAddrs), autonatv2.AllowPrivateAddrs))
	check(t, service.Start(h))
	t.Cleanup(service.Close)
	return h, service
}

func TestLibp2pSaysWhichAddressesArePublic(t *testing.T) {
	server, _ := withAutoNAT(t, onTCP)
	node := newNode(t, missive.Config{Listen: []string{"127.0.0.1:0", onQUIC}})
	results := must(autonat.NewClient(node).Check(t.Context(), addrOf(server)))
	if len(results) != 2 || !results[0].Reachable || !results[1].Reachable { // it cannot dial native UDP
		t.Error(results)
	}
}

func TestLibp2pLearnsWhichAddressesArePublic(t *testing.T) {
	server := newNode(t, missive.Config{Listen: []string{onTCP}})
	autonat.Serve(server)
	for _, listen := range []string{onTCP, onQUIC} {
		h, client := withAutoNAT(t, listen)
		check(t, h.Connect(t.Context(), infoOf(server)))
		wantReachability(t, client, h.Addrs()[0], network.ReachabilityPublic)
	}
	h, client := withAutoNAT(t, onTCP)
	check(t, h.Connect(t.Context(), infoOf(server)))
	wantReachability(t, client, server.Addr().Multiaddrs()[0], network.ReachabilityPrivate) // another peer is there
}

func wantReachability(t *testing.T, client *autonatv2.AutoNAT, addr ma.Multiaddr, want network.Reachability) {
	t.Helper()
	var result autonatv2.Result
	var err error
	eventually(t, "the server to be identified", func() bool {
		result, err = client.GetReachability(t.Context(), []autonatv2.Request{{Addr: addr}})
		return !errors.Is(err, autonatv2.ErrNoPeers)
	})
	if err != nil || result.Reachability != want {
		t.Errorf("%v: %+v, %v", addr, result, err)
	}
}
