package netns_test

// What nodes do when the kernel's links, addresses and routes change under their sockets.

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/test/netns"
)

// sockets is a namespace as a node's network.
type sockets struct{ *netns.Namespace }

func (s sockets) ListenPacket(ctx context.Context, network, address string) (net.PacketConn, error) {
	return netns.Inside(s.Namespace, func() (net.PacketConn, error) { return new(net.ListenConfig).ListenPacket(ctx, network, address) })
}

func (s sockets) Listen(ctx context.Context, network, address string) (net.Listener, error) {
	return netns.Inside(s.Namespace, func() (net.Listener, error) { return new(net.ListenConfig).Listen(ctx, network, address) })
}

func (s sockets) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return netns.Inside(s.Namespace, func() (net.Conn, error) { return new(net.Dialer).DialContext(ctx, network, address) })
}

// A family is how the lab's addresses are written: the prefix, the subnet, the separator, the host.
type family struct{ name, prefix, separator, mask, wildcard string }

var (
	ip4 = family{"ip4", "10.0.", ".", "/24", "0.0.0.0"}
	// Of two addresses the kernel prefers the one that is not deprecated.
	ip6      = family{"ip6", "fd00:", "::", "/64 nodad preferred_lft 0", "::"}
	families = []family{ip4, ip6}
)

func (f family) ip(subnet, host int) string { return fmt.Sprint(f.prefix, subnet, f.separator, host) }

// The server's ports. UDP and QUIC share 4003.
var (
	udp, quic, sharedQUIC = "udp/4001/noise", "udp/4002/quic-v1", "udp/4003/quic-v1"
	ports                 = []string{udp, quic, sharedQUIC, "udp/4003/noise", "tcp/4001", "tcp/4002/ws"}
)

// A lab is three network namespaces, joined to nothing else, with a node on wildcards at each end:
//
//	client (10.0.1.2, fd00:1::2) - router - (10.0.2.2, fd00:2::2) server
type lab struct {
	*testing.T
	family
	ctx                    context.Context
	client, router, server *netns.Namespace
	alice, bob             *missive.Node
}

// inLabs runs test in a lab for each family and port, all at once, for they mostly wait.
func inLabs(t *testing.T, families []family, ports []string, test func(l *lab, port string)) {
	if os.Getenv("MISSIVE_TEST_SOCKETS") == "" {
		t.Skip("needs root, iproute2 and nftables: run bash .ci/suites/sockets.sh")
	}
	t.Parallel()
	for _, f := range families {
		for _, port := range ports {
			t.Run(f.name+"/"+port, func(t *testing.T) {
				t.Parallel()
				test(newLab(t, f), port)
			})
		}
	}
}

func newLab(t *testing.T, f family) *lab {
	l := &lab{T: t, family: f, client: netns.New(t), router: netns.New(t), server: netns.New(t)}
	const noDAD = "echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad"
	l.router.Shell(noDAD + "; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding")
	for i, host := range []*netns.Namespace{l.client, l.server} {
		host.Shell(noDAD)
		l.router.Join(fmt.Sprint("lan", i+1), host, fmt.Sprint("10.0.", i+1))
		l.router.Shell(fmt.Sprintf("ip addr add fd00:%[1]d::1/64 dev lan%[1]d", i+1))
		host.Shell(fmt.Sprintf("ip addr add fd00:%[1]d::2/64 dev up0; ip -6 route add default via fd00:%[1]d::1", i+1))
	}
	l.alice, l.bob = l.node(l.client, 1), l.node(l.server, 2)
	l.bob.HandleStream("/echo", func(_ context.Context, s *missive.Stream) error {
		_, err := io.Copy(s, s)
		return err
	})
	var cancel context.CancelFunc
	l.ctx, cancel = context.WithTimeout(t.Context(), 15*time.Second)
	t.Cleanup(cancel)
	return l
}

// node announces only an address that nobody has, so a peer has just the one that it dials.
func (l *lab) node(host *netns.Namespace, subnet int) *missive.Node {
	config := missive.Config{
		Network: sockets{host}, Logger: slog.New(slog.DiscardHandler), Limits: missive.Limits{CloseTimeout: time.Second},
		TestFragmentation: true,
		Announce:          []string{fmt.Sprintf("/%s/%s/tcp/9", l.name, l.ip(subnet, 99))},
	}
	for _, port := range ports {
		config.Listen = append(config.Listen, fmt.Sprintf("/%s/%s/%s", l.name, l.wildcard, port))
	}
	n, err := missive.New(config)
	l.must(err)
	l.Cleanup(func() { n.Close() })
	return n
}

func (l *lab) must(err error) {
	l.Helper()
	if err != nil {
		l.Fatal(err)
	}
}

// at returns the server's address, if it were the given host of its subnet.
func (l *lab) at(host int, port string) missive.Addr {
	return missive.AddrOf(l.bob.ID(), ma.StringCast(fmt.Sprintf("/%s/%s/%s", l.name, l.ip(2, host), port)))
}

// echo keeps a stream busy in both directions, from before event until after it.
func (l *lab) echo(to missive.Addr, event func()) {
	l.Helper()
	s, err := l.alice.OpenStream(l.ctx, to, "/echo")
	l.must(err)
	defer s.Close()
	deadline, _ := l.ctx.Deadline()
	l.must(s.SetDeadline(deadline))
	const block = 32 << 10
	stop, written := make(chan struct{}), make(chan int64, 1)
	go func() {
		var total int64
		defer func() { s.CloseWrite(); written <- total }()
		for left := 10; left > 0; time.Sleep(20 * time.Millisecond) {
			n, err := s.Write(make([]byte, block))
			total += int64(n)
			if err != nil {
				return
			}
			select {
			case <-stop:
				left--
			default:
			}
		}
	}()
	_, err = io.CopyN(io.Discard, s, block)
	l.must(err)
	var read int64
	done := make(chan error)
	go func() {
		var err error
		read, err = io.Copy(io.Discard, s)
		done <- err
	}()
	func() {
		defer close(stop)
		event()
	}()
	l.must(<-done)
	if sent := <-written; block+read != sent {
		l.Errorf("%d bytes of %d came back", block+read, sent)
	}
}

func (l *lab) nft(n *netns.Namespace, chains string) {
	n.Shell("nft -f - <<EOF\ntable inet lab {\n" + chains + "\n}\nEOF")
}

func TestKernelSocketsAnswerFromTheSecondAddress(t *testing.T) {
	inLabs(t, families, []string{udp, quic, sharedQUIC}, func(l *lab, port string) {
		l.server.Shell("ip addr add " + l.ip(2, 3) + l.mask + " dev up0")
		l.nft(l.client, "chain in { type filter hook input priority filter; meta l4proto udp ct state != established drop; }")
		l.echo(l.at(3, port), func() {})
	})
}

// The router passes what is sent to an address on to the server's, as a cloud does with a public one.
func TestKernelSocketsOutliveTheAddressThatWasDialled(t *testing.T) {
	inLabs(t, families, []string{udp, quic, sharedQUIC}, func(l *lab, port string) {
		ip := strings.TrimSuffix(l.name, "4")
		forward := func(host int) {
			l.router.Shell("nft flush ruleset")
			l.nft(l.router, fmt.Sprintf(`chain forward_port { type filter hook prerouting priority raw;
				%[1]s daddr %[2]s %[1]s daddr set %[3]s; %[1]s saddr %[3]s meta l4proto udp %[1]s saddr set %[2]s; }`, ip, l.ip(2, 9), l.ip(2, host)))
		}
		l.server.Shell("ip addr add " + l.ip(2, 3) + l.mask + " dev up0")
		forward(3)
		l.echo(l.at(9, port), func() {
			l.server.Shell("ip addr del " + l.ip(2, 3) + strings.Fields(l.mask)[0] + " dev up0")
			forward(2)
		})
	})
}

func TestKernelSocketsFollowTheHostsAddress(t *testing.T) {
	move := func(l *lab, host *netns.Namespace, subnet int) func() {
		return func() {
			host.Shell(fmt.Sprintf("echo 1 >/proc/sys/net/ipv4/conf/up0/promote_secondaries; ip addr add %s%s dev up0; ip addr del %s%s dev up0",
				l.ip(subnet, 3), l.mask, l.ip(subnet, 2), strings.Fields(l.mask)[0]))
		}
	}
	t.Run("dialer", func(t *testing.T) {
		inLabs(t, families, []string{udp, quic, sharedQUIC}, func(l *lab, port string) { l.echo(l.at(2, port), move(l, l.client, 1)) })
	})
	t.Run("listener", func(t *testing.T) { // QUIC lets only a dialer move
		inLabs(t, families, []string{udp}, func(l *lab, port string) { l.echo(l.at(2, port), move(l, l.server, 2)) })
	})
}

func TestKernelSocketsRideOutALinkThatIsDown(t *testing.T) {
	for subnet, end := range map[int]string{1: "dialer", 2: "listener"} {
		t.Run(end, func(t *testing.T) {
			inLabs(t, []family{ip4}, ports, func(l *lab, port string) {
				host := []*netns.Namespace{l.client, l.server}[subnet-1]
				l.echo(l.at(2, port), func() {
					host.Shell("ip link set up0 down; sleep 2; ip link set up0 up; ip route add default via " + l.ip(subnet, 1))
				})
			})
		})
	}
}

// reject has the router answer all that it should forward with an ICMP error.
func (l *lab) reject(kind string) {
	l.nft(l.router, "chain through { type filter hook forward priority filter; reject with icmpx "+kind+"; }")
}

func TestKernelSocketsRideOutSoftErrors(t *testing.T) {
	outage := func(l *lab) {
		time.Sleep(time.Second)
		l.router.Shell("nft flush ruleset")
	}
	t.Run("connected", func(t *testing.T) {
		inLabs(t, []family{ip4}, ports, func(l *lab, port string) {
			l.echo(l.at(2, port), func() { l.reject("host-unreachable"); outage(l) })
		})
	})
	t.Run("dialling", func(t *testing.T) {
		inLabs(t, families, []string{udp, quic}, func(l *lab, port string) {
			l.reject("no-route")
			dialled := make(chan error, 1)
			go func() { dialled <- l.alice.Connect(l.ctx, l.at(2, port)) }()
			outage(l)
			l.must(<-dialled)
		})
	})
}

func TestKernelSocketsRideOutAFullQueue(t *testing.T) {
	inLabs(t, []family{ip4}, []string{udp}, func(l *lab, port string) {
		l.client.Shell("ip neigh add 10.0.1.1 dev up0 lladdr " + strings.TrimSpace(l.router.Shell("ip -br link show lan1 | awk '{print $3}'")) +
			"; tc qdisc add dev up0 root pfifo limit 0")
		dialled := make(chan error, 1)
		go func() { dialled <- l.alice.Connect(l.ctx, l.at(2, port)) }()
		for len(dialled) == 0 && l.alice.Stats().Drops["send_failed"] == 0 {
			time.Sleep(10 * time.Millisecond)
		}
		l.client.Shell("tc qdisc del dev up0 root")
		l.must(<-dialled)
	})
}

func TestKernelSocketsNameWhatStopsADial(t *testing.T) {
	wantCause := func(l *lab, port string, cause syscall.Errno) {
		if err := l.alice.Connect(l.ctx, l.at(2, port)); !strings.Contains(fmt.Sprint(err), cause.Error()) {
			l.Errorf("want %q, and got: %v", cause, err)
		}
	}
	t.Run("no route here", func(t *testing.T) {
		inLabs(t, []family{ip4}, []string{udp, quic}, func(l *lab, port string) {
			l.client.Shell("ip route del default")
			wantCause(l, port, syscall.ENETUNREACH)
		})
	})
	t.Run("a soft error that lasts", func(t *testing.T) {
		inLabs(t, families, []string{udp}, func(l *lab, port string) {
			l.reject("host-unreachable")
			wantCause(l, port, syscall.EHOSTUNREACH)
		})
	})
	t.Run("a closed port", func(t *testing.T) {
		inLabs(t, families, []string{"udp/9/noise"}, func(l *lab, port string) { wantCause(l, port, syscall.ECONNREFUSED) })
	})
}

// The fragmentation test turns don't-fragment off for a moment, just before the first probe.
func TestKernelSocketsFragmentOnlyWhenAsked(t *testing.T) {
	inLabs(t, []family{ip4}, []string{udp}, func(l *lab, port string) {
		l.router.Shell("ip link set lan2 mtu 1300")
		l.echo(l.at(2, port), func() { time.Sleep(500 * time.Millisecond) })
		if conn := l.alice.Stats().Conns[0]; !conn.Fragments || conn.MTU > 1300-28 {
			l.Errorf("%+v", conn)
		}
	})
}
