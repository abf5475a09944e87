package portmap

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
)

const (
	// lease is how long a mapping outlives a process that was killed.
	lease = 10 * time.Minute
	// renewInterval is far shorter, because renewing is how a gateway's restart is noticed.
	renewInterval = 30 * time.Second
	// minInterval is the first wait after a failure, and the least for a short lease.
	minInterval = 2 * time.Second
)

// A mapper keeps one node's ports mapped. After start, only its own goroutine uses it.
type mapper struct {
	listeners    func() ([]ma.Multiaddr, <-chan struct{})
	publish      func([]ma.Multiaddr)
	hostChanged  <-chan struct{}
	defaultRoute func() (route, error)
	protocols    []protocol
	logger       *slog.Logger

	listenersChanged <-chan struct{}
	route            route
	gateway          gateway          // the last that mapped a port on the route, or nil
	mappings         map[port]mapping // kept through failures, to ask for the same ports and to remove them
	published        []ma.Multiaddr
}

func (m *mapper) start(ctx context.Context) (stop func(), err error) {
	m.mappings = map[port]mapping{}
	if err := m.refresh(ctx); err != nil {
		m.removeAll()
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { m.run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}, nil
}

func (m *mapper) run(ctx context.Context) {
	defer m.removeAll()
	defer m.setAddrs(nil)
	pause, backoff := m.renewAfter(), minInterval
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		case <-m.listenersChanged:
		case <-m.hostChanged:
		}
		wasMapped := len(m.published) > 0
		err := m.refresh(ctx)
		if err == nil {
			pause, backoff = m.renewAfter(), minInterval
			continue
		}
		if wasMapped && ctx.Err() == nil {
			m.logger.Warn("the mapped ports are lost, and will be asked for again", "error", err)
		}
		pause, backoff = backoff, min(2*backoff, renewInterval)
	}
}

func (m *mapper) renewAfter() time.Duration {
	pause := renewInterval
	for _, granted := range m.mappings {
		pause = min(pause, granted.lease/2)
	}
	return max(pause, minInterval)
}

// refresh maps or renews every port, and publishes the addresses that hold.
func (m *mapper) refresh(ctx context.Context) error {
	addrs, err := m.mapListeners(ctx)
	m.setAddrs(addrs)
	return err
}

func (m *mapper) setAddrs(addrs []ma.Multiaddr) {
	if !slices.EqualFunc(addrs, m.published, ma.Multiaddr.Equal) {
		m.logger.Debug("the mapped addresses have changed", "addrs", addrs)
		m.published = addrs
		m.publish(addrs)
	}
}

// mapListeners tries the gateway that it knows, and then looks for it by each protocol.
func (m *mapper) mapListeners(ctx context.Context) ([]ma.Multiaddr, error) {
	var listeners []ma.Multiaddr
	listeners, m.listenersChanged = m.listeners()
	r, err := m.defaultRoute()
	if err != nil {
		return nil, err
	}
	m.follow(r)
	listeners, err = listenersAt(r.local, listeners)
	if err != nil {
		return nil, err
	}
	if m.gateway != nil {
		if addrs, err := m.mapAt(ctx, m.gateway, listeners); err == nil {
			return addrs, nil
		}
	}
	var failures []error
	for _, p := range m.protocols {
		var addrs []ma.Multiaddr
		g, err := p.find(ctx, r)
		if err == nil {
			addrs, err = m.mapAt(ctx, g, listeners)
		}
		switch {
		case err == nil:
			return addrs, nil
		case ctx.Err() != nil:
			return nil, fmt.Errorf("waiting for the gateway %s: %w", r.gateway, context.Cause(ctx))
		case !errors.Is(err, errNotSpoken):
			failures = append(failures, fmt.Errorf("%s at %s: %w", p.name, r.gateway, err))
		}
	}
	if len(failures) == 0 {
		return nil, fmt.Errorf("the gateway %s answers neither NAT-PMP nor UPnP: they may be turned off there", r.gateway)
	}
	return nil, errors.Join(failures...)
}

// follow gives up the mappings of another route. A gateway that the host has left is not told.
func (m *mapper) follow(r route) {
	if r == m.route {
		return
	}
	m.setAddrs(nil)
	if r.gateway == m.route.gateway {
		m.removeAll()
	}
	clear(m.mappings)
	m.route, m.gateway = r, nil
}

// mapAt returns the external addresses of the listeners that g forwards, and fails if there are none.
func (m *mapper) mapAt(ctx context.Context, g gateway, listeners []ma.Multiaddr) ([]ma.Multiaddr, error) {
	ip, err := publicIP(g)
	if err != nil {
		return nil, err
	}
	var addrs []ma.Multiaddr
	var failure error
	outcomes := map[port]error{} // QUIC may share a port with native UDP
	for _, listener := range listeners {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		p := portOf(listener)
		if _, asked := outcomes[p]; !asked {
			outcomes[p] = m.forward(g, p)
		}
		if outcomes[p] != nil {
			failure = cmp.Or(failure, outcomes[p])
			continue
		}
		addrs = append(addrs, externalAddr(listener, netip.AddrPortFrom(ip, m.mappings[p].external)))
	}
	if len(addrs) == 0 {
		return nil, failure
	}
	if failure != nil {
		m.logger.Debug("only some ports are mapped", "error", failure)
	}
	return addrs, nil
}

func (m *mapper) forward(g gateway, p port) error {
	granted, err := g.forward(p, cmp.Or(m.mappings[p].external, p.number))
	if err != nil {
		return fmt.Errorf("%s: %w", p, err)
	}
	m.gateway, m.mappings[p] = g, granted
	return nil
}

// removeAll gives up at a gateway that has gone silent, so that stopping takes one timeout at most.
func (m *mapper) removeAll() {
	for p, granted := range m.mappings {
		err := m.gateway.remove(p, granted)
		if err != nil {
			m.logger.Debug("a mapping is left on the gateway", "port", p, "error", err)
		}
		if errors.Is(err, errNoAnswer) {
			return
		}
	}
}

// listenersAt returns the listeners that begin with ip and a port, and fails if there are none.
func listenersAt(ip netip.Addr, listeners []ma.Multiaddr) ([]ma.Multiaddr, error) {
	at := slices.DeleteFunc(slices.Clone(listeners), func(addr ma.Multiaddr) bool {
		host, _ := netaddr.IP(addr)
		return host != ip || len(addr) < 2 || addr[1].Code() != ma.P_UDP && addr[1].Code() != ma.P_TCP
	})
	switch {
	case len(at) > 0:
		return at, nil
	case netaddr.AllLoopback(listeners):
		return nil, errors.New("the node listens only on loopback, which the gateway cannot reach; listen on 0.0.0.0")
	}
	return nil, fmt.Errorf("the node does not listen on %s, the address that leads to the gateway", ip)
}

func portOf(listener ma.Multiaddr) port {
	return port{listener[1].Protocol().Name, binary.BigEndian.Uint16(listener[1].RawValue())}
}

// externalAddr returns a listener's address with another host and port.
func externalAddr(listener ma.Multiaddr, at netip.AddrPort) ma.Multiaddr {
	hostPort := ma.StringCast(fmt.Sprintf("/ip4/%s/%s/%d", at.Addr(), portOf(listener).network, at.Port()))
	return slices.Concat(hostPort, listener[2:])
}
