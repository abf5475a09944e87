// Package simtcp gives go-libp2p the TCP sockets of a simulated host, and changes nothing above them.
package simtcp

import (
	"context"
	"errors"
	"strings"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/missivetest"
)

// On is an option for libp2p.New, in place of its TCP transport. No resource manager hears of its dials.
func On(host *missivetest.Host) libp2p.Option {
	return libp2p.Transport(func(u transport.Upgrader) transport.Transport { return sockets{host, u} })
}

type sockets struct {
	host     *missivetest.Host
	upgrader transport.Upgrader
}

func (s sockets) Dial(ctx context.Context, addr ma.Multiaddr, id peer.ID) (transport.CapableConn, error) {
	to, err := manet.ToNetAddr(addr)
	if err != nil {
		return nil, err
	}
	plain, err := s.host.DialContext(ctx, "tcp", to.String())
	if err != nil {
		return nil, err
	}
	conn, err := manet.WrapNetConn(plain)
	if err != nil {
		return nil, errors.Join(err, plain.Close())
	}
	return s.upgrader.Upgrade(ctx, s, conn, network.DirOutbound, id, &network.NullScope{})
}

func (s sockets) Listen(addr ma.Multiaddr) (transport.Listener, error) {
	at, err := manet.ToNetAddr(addr)
	if err != nil {
		return nil, err
	}
	plain, err := s.host.Listen(context.Background(), "tcp", at.String())
	if err != nil {
		return nil, err
	}
	listener, err := manet.WrapNetListener(plain)
	if err != nil {
		return nil, errors.Join(err, plain.Close())
	}
	return s.upgrader.UpgradeGatedMaListener(s, s.upgrader.GateMaListener(listener)), nil
}

func (sockets) CanDial(addr ma.Multiaddr) bool { return strings.Contains(addr.String(), "/tcp/") }
func (sockets) Protocols() []int               { return []int{ma.P_TCP} }
func (sockets) Proxy() bool                    { return false }
