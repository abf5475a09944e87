package missive

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/socket/portshare"
	"github.com/missive/missive/route"
)

// listeners is what a node needs to listen, at its start or later.
type listeners struct {
	network        route.Network // as in Config
	shared         portshare.Ports
	hasSubstitutes bool // Config.Announce is set

	mu            sync.Mutex // held while listeners are added
	stopWatching  func()     // the host; nil if New failed before that
	hasInterfaces bool       // they are watched too

	renewal renewal
}

func (n *Node) startListening(config *Config) error {
	var substitutes []ma.Multiaddr
	for _, text := range config.Announce {
		groups, err := parseListen(text)
		if err != nil {
			return fmt.Errorf("announce %q: %w", text, err)
		}
		for _, addr := range slices.Concat(groups...) {
			substitutes = append(substitutes, netaddr.Spell(addr))
		}
	}
	n.addrs.SetSubstitutes(substitutes)
	n.listeners.network, n.listeners.hasSubstitutes = config.Network, len(substitutes) > 0
	n.listeners.renewal.transports = config.Transports
	_, err := backend{n}.Listen(config.Listen)
	return err
}

func (b backend) Listen(texts []string) (bound []ma.Multiaddr, err error) {
	n, l := b.n, &b.n.listeners
	l.mu.Lock()
	defer l.mu.Unlock()
	if n.closed.Load() {
		return nil, ErrClosed
	}
	l.shared.Set(quicPorts(texts...))
	for _, text := range slices.SortedStableFunc(slices.Values(texts), func(a, b string) int { return turnToBind(a) - turnToBind(b) }) {
		addrs, failure := n.listenOn(text)
		bound = append(bound, addrs...)
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("listen on %q: %w", text, failure))
		}
	}
	err = errors.Join(err, n.watchHost(slices.ContainsFunc(bound, manet.IsIPUnspecified)))
	n.onAddrsChanged(n.addrs.AddListeners(bound))
	n.renewAddrs()
	return bound, err
}

// turnToBind puts QUIC after native UDP, which it may join on a port. WebTransport joins nothing, and comes last to say so.
func turnToBind(text string) int {
	if strings.Contains(text, "/webtransport") {
		return 2
	}
	return len(quicPorts(text))
}

func (b backend) Listeners() (bound, expanded []ma.Multiaddr) { return b.n.addrs.Listeners() }

// listenOn returns what it has bound even if it fails, with wildcards as they are.
func (n *Node) listenOn(text string) (bound []ma.Multiaddr, err error) {
	groups, err := parseListen(text)
	if err != nil {
		return nil, err
	}
	for i, group := range groups {
		addrs, err := n.bind(group)
		if errors.Is(err, syscall.EADDRINUSE) && n.isTooLateToShare(group[0]) {
			err = fmt.Errorf("%w: QUIC and native UDP share a port only if both are given at once", err)
		}
		// ":port" asks for whatever families the host has.
		if err != nil && (i == 0 || !errors.Is(err, syscall.EAFNOSUPPORT) && !errors.Is(err, syscall.EADDRNOTAVAIL)) {
			return bound, err
		}
		keepWildcard(n.listeners.network, group[0], addrs)
		bound = append(bound, addrs...)
	}
	return bound, nil
}

// isTooLateToShare reports whether an earlier call has given addr's UDP port to the other transport.
func (n *Node) isTooLateToShare(addr ma.Multiaddr) bool {
	earlier, _ := n.addrs.Listeners()
	port, err := addr.ValueForProtocol(ma.P_UDP)
	return err == nil && slices.ContainsFunc(earlier, func(other ma.Multiaddr) bool {
		taken, _ := other.ValueForProtocol(ma.P_UDP)
		return taken == port && (netaddr.IsQUIC(other) && netaddr.IsNative(addr) || netaddr.IsNative(other) && netaddr.IsQUIC(addr))
	})
}

// bind listens on one multiaddr, or on a host's TCP and UDP addresses. Those share
// a port, even if the system chooses it.
func (n *Node) bind(group []ma.Multiaddr) ([]ma.Multiaddr, error) {
	listen := func(addr ma.Multiaddr) (ma.Multiaddr, error) {
		return n.env.Listen(addr, n.peers.Accept)
	}
	last := group[len(group)-1]
	first, err := listen(last)
	if err != nil {
		return nil, err
	}
	if len(group) == 1 {
		return []ma.Multiaddr{netaddr.Spell(first)}, nil
	}
	port, err := ma.NewComponent("udp", first[len(first)-1].Value())
	if err != nil {
		return nil, err
	}
	host := first[:len(first)-1]
	if manet.IsIPUnspecified(last) { // a network may name one of its addresses instead
		host = last[:len(last)-1]
	}
	second, err := listen(slices.Concat(host, port.Multiaddr()))
	if errors.Is(err, syscall.EADDRINUSE) && last[len(last)-1].Value() == "0" {
		second, err = listen(group[0]) // the port was free for TCP only
	}
	if err != nil {
		return nil, err
	}
	return []ma.Multiaddr{netaddr.Spell(second), first}, nil
}

// keepWildcard puts back the wildcard that was asked for, where a network whose addresses may
// change has named one of them instead.
func keepWildcard(network route.Network, asked ma.Multiaddr, bound []ma.Multiaddr) {
	if _, ok := network.(route.WatchableNetwork); !ok {
		return
	}
	for i, addr := range bound {
		if manet.IsIPUnspecified(asked) && len(addr) > 0 && addr[0].Code() == asked[0].Code() {
			bound[i] = slices.Concat(asked[:1], addr[1:])
		}
	}
}

// quicPorts returns the ports that QUIC is to listen on, but for those that the system chooses.
func quicPorts(listen ...string) []string {
	var ports []string
	for _, text := range listen {
		addr, _ := ma.NewMultiaddr(strings.TrimSpace(text)) // listen says what is wrong with it
		if port, err := addr.ValueForProtocol(ma.P_UDP); err == nil && port != "0" && netaddr.IsQUIC(addr) {
			ports = append(ports, port)
		}
	}
	return ports
}

// parseListen returns a multiaddr as a group of one, and "host:port" as a group of
// UDP and TCP for each IP family that it means.
func parseListen(text string) ([][]ma.Multiaddr, error) {
	text = strings.TrimSpace(text)
	if strings.HasPrefix(text, "/") {
		addr, err := ma.NewMultiaddr(text)
		return [][]ma.Multiaddr{{addr}}, err
	}
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		return nil, fmt.Errorf("neither host:port nor a multiaddr: %w", err)
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return nil, fmt.Errorf("the port must be a number from 0 to 65535, not %q", port)
	}
	hosts := []string{"/dns/" + host}
	if ip, err := netip.ParseAddr(host); err == nil {
		addr, err := manet.FromIPAndZone(ip.AsSlice(), ip.Zone())
		if err != nil {
			return nil, err
		}
		hosts[0] = addr.String()
	} else if host == "" {
		hosts = []string{"/ip4/0.0.0.0", "/ip6/::"}
	}
	var groups [][]ma.Multiaddr
	for _, host := range hosts {
		udp, err1 := ma.NewMultiaddr(host + "/udp/" + port)
		tcp, err2 := ma.NewMultiaddr(host + "/tcp/" + port)
		if err := errors.Join(err1, err2); err != nil {
			return nil, err
		}
		groups = append(groups, []ma.Multiaddr{udp, tcp})
	}
	return groups, nil
}
