package bond

// What is told of paths, to those who dial them and those who show them.

import (
	"net/netip"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/route"
)

// A Class ranks paths: the lower, the better.
type Class uint8

// The classes.
const (
	LANDatagrams Class = iota
	Datagrams
	LANStream
	Stream
	Relayed
	NumClasses = iota
)

// simulatedLAN is where package missivetest puts the hosts behind a NAT. It is never routed (RFC 2544).
var simulatedLAN = netip.MustParsePrefix("198.19.0.0/16")

// ClassOf returns the class of a path to remote, which may or may not carry datagrams.
func ClassOf(remote ma.Multiaddr, datagrams bool) Class {
	ip, _ := netaddr.IP(remote)
	isLAN := ip.IsPrivate() || ip.IsLoopback() || ip.IsLinkLocalUnicast() || simulatedLAN.Contains(ip)
	switch {
	case netaddr.IsRelayed(remote):
		return Relayed
	case datagrams && isLAN:
		return LANDatagrams
	case datagrams:
		return Datagrams
	case isLAN:
		return LANStream
	}
	return Stream
}

// HasDatagrams reports whether a loss on such a path holds up nothing else.
func (c Class) HasDatagrams() bool { return c <= Datagrams }

// IsLike reports whether two paths differ at most in how far they go. What stops one is then
// likely to stop the other.
func (c Class) IsLike(other Class) bool { return c/2 == other/2 }

// A State is how a path is doing.
//
//	Probing ──an answer──▶ Ready ◀──an answer── Failing
//	   └─────────────────────┴──────silence───────▲
type State uint8

// The states.
const (
	Probing State = iota
	Ready
	Failing
)

// A Reason says why a path was taken into use. Its values are on the wire.
type Reason uint8

// The reasons.
const (
	First Reason = iota
	Failover
	IsDirect
	HasDatagrams
	IsOnLAN
	numReasons
)

// reasonFor says what makes a class better than another.
func reasonFor(better, worse Class) Reason {
	switch {
	case worse == Relayed:
		return IsDirect
	case better.IsLike(worse):
		return IsOnLAN
	}
	return HasDatagrams
}

// Info is a snapshot of a path.
type Info struct {
	Local, Remote ma.Multiaddr
	Transport     string
	Outbound      bool
	Class         Class
	State         State
	RTT           time.Duration
	// InUse is set for one path at most, and Reason is only for that.
	InUse  bool
	Reason Reason
}

// A Want is what a bond lacks.
type Want struct {
	// Paths is what it has.
	Paths []Info
	// Cause is why no path works. It is nil while one does, and the bond then wants only a better one.
	Cause error
	// Since is when the last path stopped working, or else when the one in use was taken.
	Since time.Time
	// Grace is how much longer the path in use could take, if it is only slow.
	Grace time.Duration
	// Spare asks also for a path to fall back on, unlike the one in use.
	Spare bool
	// RTT is the round trip of the latest path.
	RTT time.Duration
}

// Info returns a snapshot of the path.
func (p *Path) Info() Info {
	conn, b := p.hop.Conn(), p.bond
	info := Info{
		Local: conn.Context().Source(), Remote: conn.Remote(), Transport: p.transport, Outbound: conn.Outbound(),
		Class: p.class, State: p.state, RTT: p.hop.RTT(), InUse: p == b.current,
	}
	if info.InUse {
		info.Reason = b.reason
	}
	return info
}

// Paths returns a snapshot of each path, the oldest first.
func (b *Bond) Paths() []Info {
	infos := make([]Info, len(b.paths))
	for i, p := range b.paths {
		infos[i] = p.Info()
	}
	return infos
}

// Stats returns what the path's connection has measured.
func (p *Path) Stats() route.PathStats {
	if p.meter == nil {
		return route.PathStats{}
	}
	return p.meter.Stats()
}
