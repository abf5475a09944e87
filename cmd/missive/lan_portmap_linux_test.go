package main

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/missive/missive/cmd/missive/internal/clitest"
	"github.com/missive/missive/internal/test/netns"
)

// A home is a LAN behind a router that lets nothing in unless miniupnpd says so:
//
//	bob (10.0.1.2), carol (10.0.1.3) - (10.0.1.1) router (11.0.1.2) - (11.0.1.1) wan
//
// miniupnpd refuses a reserved range outside. These addresses exist only in the namespaces.
type home struct {
	*lab
	bob, carol, router, wan *netns.Namespace
	miniupnpd               *os.Process
}

const routerRules = `nft flush ruleset; nft -f - <<EOF
table inet filter {
	chain miniupnpd {}
	chain prerouting_miniupnpd {}
	chain postrouting_miniupnpd {}
	chain prerouting { type nat hook prerouting priority dstnat; jump prerouting_miniupnpd; }
	chain postrouting { type nat hook postrouting priority srcnat; jump postrouting_miniupnpd; oifname "up0" masquerade; }
	chain input { type filter hook input priority filter; iifname "up0" drop; }
	chain forward { type filter hook forward priority filter; jump miniupnpd; iifname "up0" ct state != established drop; }
}
EOF`

func newHome(t *testing.T) *home {
	h := &home{lab: newLANLab(t), wan: netns.New(t), router: netns.New(t)}
	h.wan.Join("isp", h.router, "11.0.1")
	bridge := netns.NewBridge(t)
	bridge.Plug(h.router, "lan", "10.0.1.1/24")
	hosts := h.plugHosts(bridge, "10.0.1.2/24", "10.0.1.3/24")
	for _, host := range hosts {
		host.Shell("ip route add default via 10.0.1.1")
	}
	h.bob, h.carol = hosts[0], hosts[1]
	t.Cleanup(h.stopRouter)
	return h
}

// inHomes runs a test with a router that speaks only UPnP, and with one that speaks only NAT-PMP.
func inHomes(t *testing.T, test func(h *home, protocol string)) {
	newLANLab(t)
	for name, protocol := range map[string]string{"UPnP": "enable_upnp=yes\nenable_natpmp=no\n", "NAT-PMP": "enable_upnp=no\nenable_natpmp=yes\n"} {
		t.Run(name, func(t *testing.T) { test(newHome(t), protocol) })
	}
}

// startRouter starts miniupnpd with no mappings.
func (h *home) startRouter(settings string) {
	h.stopRouter()
	h.router.Shell(routerRules)
	config := clitest.TempFile(h.T, "ext_ifname=up0\nlistening_ip=lan\nsecure_mode=yes\nuuid=3d3cec3a-8cf0-11e0-98ee-001a6bd2d07b\n"+
		"upnp_table_name=filter\nupnp_nat_table_name=filter\n"+settings)
	// Not -d: with no syslog that logs to the machine's console, 65,535 lines for a port that it refuses.
	pidFile := filepath.Join(h.TempDir(), "pid")
	netns.Run(h.T, h.router.Command("miniupnpd", "-f", config, "-P", pidFile))
	h.eventually("miniupnpd listens", func() bool {
		text, _ := os.ReadFile(pidFile)
		if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil && h.miniupnpd == nil {
			h.miniupnpd = clitest.Must(os.FindProcess(pid))
		}
		return h.miniupnpd != nil && h.routerListens()
	})
}

func (h *home) routerListens() bool {
	return h.router.Shell("ss -Hlun '( sport = 1900 or sport = 5351 )'") != ""
}

func (h *home) stopRouter() {
	if h.miniupnpd != nil {
		h.miniupnpd.Kill()
		h.miniupnpd = nil
		h.eventually("miniupnpd has ended", func() bool { return !h.routerListens() })
	}
}

// forwarded counts the router's mappings to a host.
func (h *home) forwarded(ip string) int {
	return strings.Count(h.router.Shell("nft list chain inet filter prerouting_miniupnpd"), " to "+ip+":")
}

// wantReachable sends from outside to each of a listener's addresses at an IP address.
func (h *home) wantReachable(to lanListener, addrs, ip string, count int) {
	h.Helper()
	public := strings.FieldsFunc(clitest.Only(addrs, "/ip4/"+ip+"/"), func(r rune) bool { return r == ',' })
	if len(public) != count {
		h.Fatalf("want %d addresses at %s in %s", count, ip, addrs)
	}
	for _, addr := range public {
		h.wantDelivery(h.wan, to, addr)
	}
}

// announced asks a listener on port 4001 for its addresses.
func (h *home) announced(to lanListener) string {
	var addrs []string
	for _, word := range strings.Fields(netns.Run(h.T, h.missive(to.ns, "identify", "/ip4/127.0.0.1/tcp/4001/p2p/"+to.id))) {
		if strings.HasPrefix(word, "/ip4/") {
			addrs = append(addrs, word+"/p2p/"+to.id)
		}
	}
	return strings.Join(addrs, ",")
}

// wantWarning checks that a listener still starts, and then says why it has no mapping.
func (h *home) wantWarning(cause, addr string) {
	h.Helper()
	h.listenOnLAN(h.bob, "--addr", addr, "--map-port").stderr.Await(h.T, cause)
}

func TestKernelLANMapsPorts(t *testing.T) {
	inHomes(t, func(h *home, protocol string) {
		h.startRouter(protocol)
		bob := h.listenOnLAN(h.bob, "--map-port", "--addr", "0.0.0.0:4001", "--addr", "/ip4/0.0.0.0/udp/4001/quic-v1", "--addr", "/ip4/0.0.0.0/tcp/4002/ws")
		h.wantReachable(bob, bob.addr, "11.0.1.2", 4)

		carol := h.listenOnLAN(h.carol, "--map-port", "--addr", "0.0.0.0:4001") // bob has that port outside
		h.wantReachable(carol, carol.addr, "11.0.1.2", 2)
		h.wantReachable(bob, bob.addr, "11.0.1.2", 4)

		before := h.forwarded("10.0.1.2")
		bob.stop(syscall.SIGINT)
		if after, carols := h.forwarded("10.0.1.2"), h.forwarded("10.0.1.3"); before != 3 || after != 0 || carols != 2 {
			h.Errorf("bob had %d mappings, and after Ctrl-C has %d; carol has %d", before, after, carols)
		}
	})
}

// This waits for a renewal, which comes within 30 seconds.
func TestKernelLANMapsAgainAfterTheRouterRestarts(t *testing.T) {
	inHomes(t, func(h *home, protocol string) {
		h.startRouter(protocol)
		bob := h.listenOnLAN(h.bob, "--map-port", "--addr", "0.0.0.0:4001")

		h.bob.Shell("ip addr flush dev eth0; ip addr add 10.0.1.7/24 dev eth0; ip route add default via 10.0.1.1")
		h.eventually("the new address is mapped", func() bool { return h.forwarded("10.0.1.7") == 2 && strings.Count(h.announced(bob), "/11.0.1.2/") == 2 })
		h.wantReachable(bob, h.announced(bob), "11.0.1.2", 2)

		h.stopRouter()
		h.router.Shell("ip addr flush dev up0; ip addr add 11.0.1.3/24 dev up0")
		h.startRouter(protocol)
		h.eventually("the ports are mapped again", func() bool { return h.forwarded("10.0.1.7") == 2 && strings.Count(h.announced(bob), "/11.0.1.3/") == 2 })
		h.wantReachable(bob, h.announced(bob), "11.0.1.3", 2)
		h.wantReachable(bob, h.announced(bob), "11.0.1.2", 0)
	})
}

func TestKernelLANNamesWhyARouterMapsNothing(t *testing.T) {
	inHomes(t, func(h *home, protocol string) {
		h.startRouter(protocol + "deny 0-65535 0.0.0.0/0 0-65535\n")
		h.wantWarning("refused", "0.0.0.0:0")
		h.wantWarning("only on loopback", "127.0.0.1:0")

		h.router.Shell("ip addr flush dev up0; ip addr add 192.168.1.2/24 dev up0")
		h.startRouter(protocol)
		h.wantWarning("second NAT", "0.0.0.0:0")
		if n := h.forwarded("10.0.1.2"); n > 0 {
			h.Errorf("%d mappings are left", n)
		}
	})
}

func TestKernelLANWithNoGateway(t *testing.T) {
	h := newHome(t)
	h.wantWarning("10.0.1.1 answers neither NAT-PMP nor UPnP", "0.0.0.0:0")
	h.router.Filter("chain in { type filter hook input priority filter; policy drop; }")
	h.wantWarning("10.0.1.1 answers neither NAT-PMP nor UPnP", "0.0.0.0:0")
	h.bob.Shell("ip route del default")
	h.wantWarning("no gateway", "0.0.0.0:0")
}

func TestKernelLANTalksOnlyToTheGateway(t *testing.T) {
	h := newHome(t)
	var requests atomic.Int32
	go http.Serve(netns.Open(h.carol, func() (net.Listener, error) { return net.Listen("tcp", "10.0.1.3:80") }),
		http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	// pointToCarol answers every search with a location on her host.
	pointToCarol := func(ns *netns.Namespace, device string) (net.PacketConn, *atomic.Int32) {
		conn, searches := netns.Open(ns, func() (*net.UDPConn, error) {
			return net.ListenMulticastUDP("udp4", clitest.Must(net.InterfaceByName(device)), &net.UDPAddr{IP: net.IPv4(239, 255, 255, 250), Port: 1900})
		}), new(atomic.Int32)
		go func() {
			for {
				_, from, err := conn.ReadFrom(make([]byte, 1500))
				if err != nil {
					return
				}
				searches.Add(1)
				conn.WriteTo(fmt.Append(nil, "HTTP/1.1 200 OK\r\nLOCATION: http://10.0.1.3/\r\n\r\n"), from)
			}
		}()
		return conn, searches
	}

	_, searches := pointToCarol(h.carol, "eth0")
	h.wantWarning("answers neither", "0.0.0.0:0")
	atRouter, _ := pointToCarol(h.router, "lan")
	h.wantWarning("not the gateway", "0.0.0.0:0")
	atRouter.Close()

	h.startRouter("enable_upnp=yes\n")
	cmd, stderr := h.missive(h.bob, "listen", "--addr", "0.0.0.0:4001", "--map-port"), new(clitest.Output)
	cmd.Env = append(cmd.Env, "HTTP_PROXY=http://10.0.1.3", "http_proxy=http://10.0.1.3", "NO_PROXY=", "no_proxy=")
	cmd.Stderr = stderr
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer cmd.Wait()
	defer cmd.Process.Kill()
	stderr.Await(t, "/ip4/11.0.1.2/tcp/4001")
	if searches.Load() == 0 || requests.Load() > 0 {
		t.Errorf("carol heard %d searches, and got %d requests", searches.Load(), requests.Load())
	}
}
