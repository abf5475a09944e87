package punch

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/service/identify"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/socket/netconn"
	"github.com/missive/missive/internal/wire/delimited"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

// propose is the initiator's side of the exchange.
func (v *Service) propose(caller context.Context, open opener) (p plan, err error) {
	ctx, cancel := context.WithTimeoutCause(caller, v.host.HandshakeTimeout(), route.ErrTimeout)
	defer cancel()
	defer func() {
		if _, dialing := errors.AsType[*route.DialError](err); err != nil && !dialing && ctx.Err() != nil {
			err = fmt.Errorf("exchanging addresses: %w", context.Cause(ctx))
		} else if errors.Is(err, fault.ErrUnsupported) {
			err = errNoPunch
		}
	}()
	stream, err := open(ctx)
	if err != nil {
		return p, err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })() // the read reports it
	p.meeting = v.meet(stream.Session().Identity())
	p.observed = v.observe(ctx, p.relay)
	ours := v.offer(ctx, p.meeting)
	sent := time.Now()
	if err := delimited.Write(stream, ours); err != nil {
		return p, err
	}
	named, err := receive(stream, Message_CONNECT)
	if err != nil {
		return p, err
	}
	p.theirs = p.toDial(named)
	p.rtt = time.Since(sent)
	p.role = netconn.Active
	if stream.Session().Identity().Libp2p {
		p.role = netconn.Passive
	}
	return p, delimited.Write(stream, &Message{Type: Message_SYNC.Enum()})
}

// Serve is the responder's side of the exchange.
func (v *Service) Serve(ctx context.Context, stream session.Stream) error {
	from := stream.Session().Identity()
	if !netaddr.IsRelayed(from.Remote) {
		return errors.New("the connection is direct already")
	}
	return v.track(from.Peer, func() error { return v.respond(ctx, stream, from) })
}

// respond answers the initiator, and starts the attempt that they agree on.
func (v *Service) respond(ctx context.Context, stream session.Stream, from session.Identity) error {
	timeout := v.host.HandshakeTimeout()
	ctx, cancel := context.WithTimeout(ctx, timeout/2)
	defer cancel()
	_ = stream.SetDeadline(time.Now().Add(timeout)) // the read reports a failure
	m := v.meet(from)
	m.observed = v.observe(ctx, m.relay)
	ours := v.offer(ctx, m)
	named, err := receive(stream, Message_CONNECT)
	if err != nil {
		return err
	}
	sent := time.Now()
	if err := delimited.Write(stream, ours); err != nil {
		return err
	}
	if _, err := receive(stream, Message_SYNC); err != nil {
		return err
	}
	p := plan{m, m.toDial(named), time.Since(sent), netconn.Active}
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.start(from.Peer, func(ctx context.Context) error {
		err := v.attempt(ctx, peer.AddrInfo{ID: from.Peer}, p)
		v.mu.Lock()
		defer v.mu.Unlock()
		v.failures.Add(from.Peer, err)
		return err
	})
}

// meet returns what is known of a relayed peer without asking anyone.
func (v *Service) meet(far session.Identity) (m meeting) {
	m.relay, _ = netaddr.RelayOf(far.Remote)
	m.relayIP, _ = netaddr.IP(far.Remote)
	shared, reserved := v.host.SharedIP(m.relay, far.Peer)
	if netaddr.ScopeOf(shared) < netaddr.Private { // no NAT is there
		return m
	}
	m.sharedIP = shared
	// A stranger who connects can announce a relay of his own. So a node that strangers can connect to
	// believes only its own relays. If it has dialled, it names its LAN address and lets the peer dial that.
	open := func(addr ma.Multiaddr) bool { return !manet.IsIPLoopback(addr) }
	m.believed = reserved || !slices.ContainsFunc(v.host.ListenAddrs(), open)
	return m
}

// offer returns the message that names our addresses.
func (v *Service) offer(ctx context.Context, m meeting) *Message {
	listening, lan := v.host.ListenAddrs(), m.sharedIP.IsValid()
	if lan {
		listening = append(onLAN(v.sourceTowards(ctx, m.sharedIP), listening), listening...)
	}
	offer := &Message{Type: Message_CONNECT.Enum()}
	for _, addr := range m.choose(v.host.FilterAddrs(candidates(m.observed, listening)), lan) {
		offer.Addrs = append(offer.Addrs, addr.Bytes())
	}
	return offer
}

// sourceTowards returns the host's address on the way to ip, among those of its bridges and tunnels.
// It is invalid if there is no way. Connecting a UDP socket sends nothing.
func (v *Service) sourceTowards(ctx context.Context, ip netip.Addr) netip.Addr {
	socket, err := v.host.Network().DialContext(ctx, "udp", netip.AddrPortFrom(ip, lowestPort).String())
	if err != nil {
		return netip.Addr{}
	}
	defer socket.Close()
	source, _ := netip.ParseAddrPort(socket.LocalAddr().String())
	return source.Addr().Unmap()
}

// observe returns where a relay sees us, over native UDP if it can: only that shows
// which port a NAT has given the socket. It returns nil if the relay does not answer;
// the listeners' own addresses may then do.
func (v *Service) observe(ctx context.Context, id peer.ID) ma.Multiaddr {
	ask := func() (info identify.Info, s session.Session) {
		s = v.host.Direct(id)
		if s != nil {
			info, _ = v.host.Identify(ctx, s) // it is empty after a failure
		}
		return info, s
	}
	info, s := ask()
	i := slices.IndexFunc(info.ListenAddrs, func(addr ma.Multiaddr) bool { return kindOf(addr) == "noise" })
	if i < 0 || isNative(s) {
		return info.ObservedAddr
	}
	dialing, cancel := context.WithTimeout(ctx, attemptTime)
	defer cancel()
	at := slices.Concat(s.Identity().Remote[:1], info.ListenAddrs[i][1:]) // no host but the relay's own
	if v.host.DialAnother(dialing, peer.AddrInfo{ID: id, Addrs: []ma.Multiaddr{at}}, isNative) == nil {
		info, _ = ask()
	}
	return info.ObservedAddr
}

func isDirect(s session.Session) bool { return !netaddr.IsRelayed(s.Identity().Remote) }

func isNative(s session.Session) bool { return netaddr.IsNative(s.Identity().Remote) }

// receive reads a message of the given type, and returns the addresses that it names.
func receive(stream session.Stream, want Message_Type) ([]ma.Multiaddr, error) {
	var m Message
	if err := delimited.Read(stream, &m); err != nil {
		return nil, err
	}
	if m.Type == nil || m.GetType() != want {
		return nil, fmt.Errorf("%w: no %v message", route.ErrMalformed, want)
	}
	var addrs []ma.Multiaddr
	for _, b := range m.GetAddrs() {
		if addr, err := ma.NewMultiaddrBytes(b); err == nil {
			addrs = append(addrs, addr)
		}
	}
	return addrs, nil
}
