package autonat_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/p2p/protocol/autonatv2/pb"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/autonat"
	"github.com/missive/missive/internal/wire/delimited"
	"github.com/missive/missive/missivetest"
)

const requestProtocol = "/libp2p/autonat/2/dial-request"

var everyTransport = []string{"0.0.0.0:4001", "/ip4/0.0.0.0/udp/4002/quic-v1"}

func withServer(t *testing.T, test func(t *testing.T, net *missivetest.Network, server *missive.Node)) {
	synctest.Test(t, func(t *testing.T) {
		net := missivetest.NewNetwork(missivetest.Link{Delay: 40 * time.Millisecond, Loss: 0.01, Seed: 1})
		server := net.Host().Node(t, missive.Config{})
		autonat.Serve(server)
		test(t, net, server)
	})
}

// verdicts lists the results without their host.
func verdicts(results []autonat.Result) string {
	var texts []string
	for _, r := range results {
		texts = append(texts, fmt.Sprint(r.Addr[1:], " ", r.Reachable))
	}
	return strings.Join(texts, ", ")
}

func TestWhichAddressesArePublic(t *testing.T) {
	const form = "/udp/4001/noise %v, /tcp/4001 %v, /udp/4002/quic-v1 %v"
	withServer(t, func(t *testing.T, net *missivetest.Network, server *missive.Node) {
		firewalled := net.Host()
		firewalled.BlockTCP(true)
		for name, c := range map[string]struct {
			host   *missivetest.Host
			config missive.Config
			want   string
		}{
			"open":         {net.Host(), missive.Config{}, fmt.Sprintf(form, true, true, true)},
			"allow list":   {net.Host(), missive.Config{Admit: missive.AllowOnly()}, fmt.Sprintf(form, true, true, true)},
			"a firewall":   {firewalled, missive.Config{}, fmt.Sprintf(form, true, false, true)},
			"behind a NAT": {net.NAT(missivetest.PortRestricted).Host(), missive.Config{}, fmt.Sprintf(form, false, false, false)},
		} {
			c.config.Listen = everyTransport
			results, err := autonat.NewClient(c.host.Node(t, c.config)).Check(t.Context(), server.Addr())
			if got := verdicts(results); got != c.want {
				t.Errorf("%s: %s, %v", name, got, err)
			}
		}
	})
}

func TestAnnounceFollowsTheHost(t *testing.T) {
	withServer(t, func(t *testing.T, net *missivetest.Network, server *missive.Node) {
		host := net.Host()
		// As on a cloud's host, the node does not know the address that others see.
		node := host.Node(t, missive.Config{Listen: []string{"0.0.0.0:4001"}, Announce: []string{"10.0.0.5:4001"}})
		wantPublic := func(want int) {
			t.Helper()
			if got := strings.Count(node.Addr().String(), "/"+host.IP().String()+"/"); got != want {
				t.Fatalf("%d public addresses, want %d: %v", got, want, node.Addr())
			}
		}
		silent := net.Host().Node(t, missive.Config{})
		_, stop, err := autonat.NewClient(node).Announce(t.Context(), silent.Addr(), server.Addr())
		if err != nil {
			t.Fatal(err)
		}
		wantPublic(2)
		host.BlockTCP(true)
		time.Sleep(16 * time.Minute)
		wantPublic(1)
		server.Close()
		time.Sleep(16 * time.Minute)
		wantPublic(1)
		stop()
		wantPublic(0)
	})
}

func request(ctx context.Context, node *missive.Node, server missive.Addr, addrs ...string) (*pb.DialResponse, error) {
	stream, err := node.OpenStream(ctx, server, requestProtocol)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	asked := &pb.DialRequest{Addrs: [][]byte{{0xff}}}
	for _, addr := range addrs {
		asked.Addrs = append(asked.Addrs, ma.StringCast(addr).Bytes())
	}
	var answer pb.Message
	err = errors.Join(delimited.Write(stream, &pb.Message{Msg: &pb.Message_DialRequest{DialRequest: asked}}), delimited.Read(stream, &answer))
	return answer.GetDialResponse(), err
}

func TestTheServerDialsOnlyWhoAsks(t *testing.T) {
	withServer(t, func(t *testing.T, net *missivetest.Network, server *missive.Node) {
		host, bystander := net.Host(), net.Host()
		var reached atomic.Bool
		net.SetFilter(func(p missivetest.Packet) bool {
			reached.CompareAndSwap(false, p.To.Addr() == bystander.IP())
			return true
		})
		node := host.Node(t, missive.Config{})
		at := func(ip netip.Addr, rest string) string { return fmt.Sprint("/ip4/", ip, rest) }
		unfit := []string{at(bystander.IP(), "/udp/1/noise"), at(host.IP(), "/tcp/1/ws"), at(host.IP(), "/tcp/1/p2p/"+server.ID().String()+"/p2p-circuit"), "/dns/a.invalid/tcp/1"}
		if answer, err := request(t.Context(), node, server.Addr(), unfit...); answer.GetStatus() != pb.DialResponse_E_DIAL_REFUSED {
			t.Error(answer, err)
		}
		answer, err := request(t.Context(), node, server.Addr(), append(unfit, at(host.IP(), "/udp/1/noise"))...)
		if answer.GetDialStatus() != pb.DialStatus_E_DIAL_ERROR || answer.GetAddrIdx() != 5 || reached.Load() {
			t.Error(answer, err, reached.Load())
		}
	})
}

func TestTheServersLimits(t *testing.T) {
	for _, c := range []struct{ hosts, each, served int }{{1, 40, 16}, {20, 10, 128}} {
		withServer(t, func(t *testing.T, net *missivetest.Network, server *missive.Node) {
			net.SetDefaultLink(missivetest.Link{Delay: time.Millisecond})
			var served atomic.Int32
			var all sync.WaitGroup
			for range c.hosts {
				host := net.Host()
				node := host.Node(t, missive.Config{})
				for range c.each {
					all.Go(func() {
						if answer, _ := request(t.Context(), node, server.Addr(), fmt.Sprint("/ip4/", host.IP(), "/udp/1/noise")); answer.GetStatus() == pb.DialResponse_OK {
							served.Add(1)
						}
					})
				}
			}
			all.Wait()
			if dropped := server.Stats().Drops["autonat_limit"]; int(served.Load()) != c.served || int(dropped) != c.hosts*c.each-c.served {
				t.Errorf("%+v: %d served, %d dropped", c, served.Load(), dropped)
			}
		})
	}
}

func TestAServerThatDoesNotDialIsNotBelieved(t *testing.T) {
	withServer(t, func(t *testing.T, net *missivetest.Network, server *missive.Node) {
		server.HandleStream(requestProtocol, func(_ context.Context, s *missive.Stream) error {
			yes := &pb.DialResponse{Status: pb.DialResponse_OK, DialStatus: pb.DialStatus_OK}
			return errors.Join(delimited.Read(s, new(pb.Message)), delimited.Write(s, &pb.Message{Msg: &pb.Message_DialResponse{DialResponse: yes}}))
		})
		node := net.NAT(missivetest.Symmetric).Host().Node(t, missive.Config{})
		before := node.Addr().Multiaddrs()
		_, _, err := autonat.NewClient(node).Announce(t.Context(), server.Addr()) // closing the node must end it
		if err == nil || !strings.Contains(err.Error(), "has not dialled") || !slices.EqualFunc(before, node.Addr().Multiaddrs(), ma.Multiaddr.Equal) {
			t.Error(err, node.Addr())
		}
	})
}
