package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"
	stockmdns "github.com/libp2p/go-libp2p/p2p/discovery/mdns"
	dns "golang.org/x/net/dns/dnsmessage"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/clitest"
	"github.com/missive/missive/cmd/missive/internal/lan"
	"github.com/missive/missive/internal/test/netns"
	"github.com/missive/missive/mdns"
)

// lanRole, in the environment, makes the test binary one of lanRoles until its standard input ends.
const lanRole = "MISSIVE_TEST_LAN_ROLE"

var lanRoles = map[string]func(){"go-libp2p": runStockPeer, "ten nodes": runTenNodes}

func init() {
	if run := lanRoles[os.Getenv(lanRole)]; run != nil {
		run()
		fmt.Println("ready")
		io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}
}

type onPeerFound func(peer.AddrInfo)

func (f onPeerFound) HandlePeerFound(info peer.AddrInfo) { f(info) }

// runStockPeer prints its id, and then each peer that it finds and how dialling that went.
func runStockPeer() {
	host := clitest.Must(libp2p.New(libp2p.ListenAddrStrings("/ip4/0.0.0.0/tcp/4001", "/ip4/0.0.0.0/udp/4001/quic-v1")))
	fmt.Println(host.ID())
	service := stockmdns.NewMdnsService(host, "", onPeerFound(func(info peer.AddrInfo) {
		fmt.Println("found", info.Addrs)
		fmt.Println("dialled", info.ID, host.Connect(context.Background(), info))
	}))
	if err := service.Start(); err != nil {
		panic(err)
	}
}

// runTenNodes prints their ids.
func runTenNodes() {
	for range 10 {
		node := clitest.Must(missive.Listen("0.0.0.0:0"))
		clitest.Must(mdns.Announce(node))
		fmt.Println(node.ID())
	}
}

// play runs a role until the test ends, and returns its output once it is ready.
func (l *lab) play(ns *netns.Namespace, role string) *clitest.Output {
	cmd, out := ns.Command(os.Args[0]), new(clitest.Output)
	cmd.Env = append(os.Environ(), lanRole+"="+role)
	cmd.Stdout, cmd.Stderr = out, out
	stdin := clitest.Must(cmd.StdinPipe())
	if err := cmd.Start(); err != nil {
		l.Fatal(err)
	}
	l.Cleanup(func() {
		stdin.Close()
		cmd.Wait()
	})
	out.Await(l.T, "ready\n")
	return out
}

// plugHosts returns a new host on a bridge for each address.
func (l *lab) plugHosts(bridge *netns.Bridge, addrs ...string) (hosts []*netns.Namespace) {
	for _, addr := range addrs {
		host := netns.New(l.T)
		bridge.Plug(host, "eth0", addr)
		hosts = append(hosts, host)
	}
	return hosts
}

func (l *lab) twoHosts() (alice, bob *netns.Namespace) {
	hosts := l.plugHosts(netns.NewBridge(l.T), "10.0.1.2/24", "10.0.1.3/24")
	return hosts[0], hosts[1]
}

// peers returns the lines that "missive peers" prints.
func (l *lab) peers(ns *netns.Namespace, flags ...string) []string {
	l.Helper()
	out, err := l.missive(ns, append([]string{"peers"}, flags...)...).Output()
	if err != nil {
		l.Fatalf("missive peers: %v", err)
	}
	return strings.Fields(string(out))
}

func TestKernelLANFindsAPeerByItsID(t *testing.T) {
	for family, addrs := range map[string][]string{"ip4": {"10.0.1.2/24", "10.0.1.3/24"}, "ip6": {"fd00::2/64", "fd00::3/64"}} {
		t.Run(family, func(t *testing.T) {
			l := newLANLab(t)
			hosts := l.plugHosts(netns.NewBridge(t), addrs...)
			alice, bob := hosts[0], l.listenOnLAN(hosts[1], "--addr", ":4001", "--mdns")
			l.wantDelivery(alice, bob, "--mdns", bob.id)
			l.wantDelivery(bob.ns, bob, "--mdns", bob.id)

			ip, _, _ := strings.Cut(addrs[1], "/")
			want := fmt.Sprintf("/%[1]s/%[2]s/udp/4001/noise/p2p/%[3]s,/%[1]s/%[2]s/tcp/4001/p2p/%[3]s", family, ip, bob.id)
			if got := l.peers(alice); !slices.Equal(got, []string{want}) {
				t.Errorf("peers printed %q, want %s", got, want)
			}
			l.wantDelivery(alice, bob, want)
			var report lan.PeerReport
			if err := json.Unmarshal([]byte(strings.Join(l.peers(alice, "--json"), "\n")), &report); err != nil || report != (lan.PeerReport{Peer: bob.id, Addr: want}) {
				t.Errorf("%+v, %v", report, err)
			}

			bob.stop(syscall.SIGINT)
			l.wantFailure(alice, "not found on the LAN", "send", "--mdns", bob.id)
			if out := netns.Run(t, l.missive(alice, "peers", "--timeout", "300ms")); !strings.Contains(out, "No peer answered in 300ms") {
				t.Errorf("on an empty LAN: %q", out)
			}
		})
	}
}

func TestKernelLANWithGoLibp2p(t *testing.T) {
	l := newLANLab(t)
	ours, theirs := l.twoHosts()
	early := l.listenOnLAN(ours, "--addr", "0.0.0.0:4001", "--mdns")
	time.Sleep(4 * time.Second) // its announcements end, so go-libp2p must get an answer to its query
	stock := l.play(theirs, "go-libp2p")
	stock.Await(t, "dialled "+early.id+" <nil>")
	stock.Await(t, "/ip4/10.0.1.2/udp/4001/noise")
	late := l.listenOnLAN(ours, "--addr", "/ip4/0.0.0.0/udp/4002/noise", "--addr", "/ip4/0.0.0.0/udp/4002/quic-v1", "--mdns")
	stock.Await(t, "dialled "+late.id+" <nil>")

	id := strings.Fields(stock.String())[0]
	if out := netns.Run(t, l.missive(ours, "identify", "--mdns", id)); !strings.Contains(out, "/ipfs/ping/1.0.0") {
		t.Errorf("identify: %s", out)
	}
	listed := clitest.Only(strings.Join(l.peers(ours), ","), id)
	if strings.Count(listed, "/ip4/10.0.1.3/") != 2 || strings.Contains(listed, "127.0.0.1") {
		t.Errorf("go-libp2p is listed as %q", listed)
	}

	ours.Shell("ip addr add 10.0.1.9/24 dev eth0")
	stock.Await(t, "/ip4/10.0.1.9/tcp/4001")
}

func TestKernelLANFollowsAddressesAndInterfaces(t *testing.T) {
	l := newLANLab(t)
	alice, host := l.twoHosts()
	bob := l.listenOnLAN(host, "--addr", "0.0.0.0:4001", "--mdns")
	listedOnlyAt := func(from *netns.Namespace, ip string) {
		l.eventually("bob is listed at "+ip, func() bool {
			listed := strings.Join(l.peers(from, "--timeout", "1500ms"), ",")
			return listed != "" && listed == clitest.Only(listed, "/"+ip+"/")
		})
		l.wantDelivery(from, bob, "--mdns", bob.id)
	}
	listedOnlyAt(alice, "10.0.1.3")

	host.Shell("ip addr flush dev eth0; sleep 1; ip addr add 10.0.1.4/24 dev eth0")
	listedOnlyAt(alice, "10.0.1.4")

	second := netns.NewBridge(t)
	carol := l.plugHosts(second, "10.0.2.2/24")[0]
	second.Plug(host, "eth1", "10.0.2.3/24")
	listedOnlyAt(carol, "10.0.2.3")
	listedOnlyAt(alice, "10.0.1.4")
}

func TestKernelLANOfFiftyPeers(t *testing.T) {
	l := newLANLab(t)
	hosts := l.plugHosts(netns.NewBridge(t), "10.0.1.2/24", "10.0.1.3/24", "10.0.1.4/24", "10.0.1.5/24", "10.0.1.6/24", "10.0.1.7/24")
	var ids []string
	for _, host := range hosts[1:] {
		ids = append(ids, strings.Fields(l.play(host, "ten nodes").String())[:10]...)
	}
	var listed []string
	for _, line := range l.peers(hosts[0], "--timeout", "5s") {
		listed = append(listed, clitest.Must(missive.ParseAddr(line)).ID().String())
	}
	slices.Sort(listed)
	if !slices.Equal(listed, slices.Sorted(slices.Values(ids))) {
		t.Errorf("%d peers are listed, which are not the %d there: %q", len(listed), len(ids), listed)
	}
	netns.Run(t, l.missive(hosts[0], "identify", "--mdns", ids[37]))
}

func TestKernelLANIgnoresAnswersFromAnotherSubnet(t *testing.T) {
	l := newLANLab(t)
	hosts := l.plugHosts(netns.NewBridge(t), "10.0.1.2/24", "10.0.1.3/24", "10.0.2.3/24")
	hosts[0].Shell("ip route add default dev eth0")
	var ids []string
	for _, host := range hosts[1:] {
		host.Shell("ip route add default dev eth0")
		id := clitest.Execute(t, "", "id", "--key", t.TempDir()+"/key").Exits(0)
		ids = append(ids, strings.TrimSpace(id))
		answer := dns.Message{Header: dns.Header{Response: true}, Answers: []dns.Resource{{
			Header: dns.ResourceHeader{Name: dns.MustNewName("a._p2p._udp.local."), Class: dns.ClassINET, TTL: 120},
			Body:   &dns.TXTResource{TXT: []string{"dnsaddr=/ip4/10.0.1.3/tcp/1/p2p/" + strings.TrimSpace(id)}},
		}}}
		conn := netns.Open(host, func() (net.Conn, error) { return net.Dial("udp", "10.0.1.2:5353") })
		go func() {
			for t.Context().Err() == nil {
				conn.Write(clitest.Must(answer.Pack()))
				time.Sleep(100 * time.Millisecond)
			}
		}()
	}
	if got := l.peers(hosts[0]); !slices.Equal(got, []string{"/ip4/10.0.1.3/tcp/1/p2p/" + ids[0]}) {
		t.Errorf("got %q, want only %s", got, ids[0])
	}
}

func TestKernelLANNamesWhatStopsMDNS(t *testing.T) {
	l := newLANLab(t)
	alone := netns.New(t)
	l.wantFailure(alone, "no network interface is up with multicast", "peers")
	l.wantFailure(alone, "no network interface is up with multicast", "send", "--mdns", "12D3KooWD3eckifWpRn9wQpMG9R9hX3sD158z7EqHWmweQAJU5SA")
	host, _ := l.twoHosts()
	l.wantFailure(host, "only on loopback", "listen", "--addr", "127.0.0.1:0", "--mdns")
}
