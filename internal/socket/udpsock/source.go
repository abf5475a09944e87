package udpsock

// The control messages by which a socket bound to a wildcard learns which of the host's addresses
// a datagram came to, and chooses the one that a datagram leaves from: IP_PKTINFO, and
// IPV6_PKTINFO of RFC 3542. They name no interface, so that the host's routes still apply.

import "net/netip"

// packetInfo6Size is that of an in6_pktinfo, which begins with the address.
const packetInfo6Size = 20

// ReportDestinations has the system say where each datagram came to, if it can.
func ReportDestinations(c Conn) { ByFamily(c, reportInfo4, reportInfo6).Set(c, 1) }

// Destination returns the local address in a datagram's control messages. It is invalid if they
// have none that an answer could come from.
func Destination(control []byte) netip.Addr {
	var ip netip.Addr
	if body := Find(control, packetInfo4); len(body) >= packetInfo4Size {
		ip = netip.AddrFrom4([4]byte(body[destinationOffset4:]))
	} else if body := Find(control, packetInfo6); len(body) >= packetInfo6Size {
		ip = netip.AddrFrom16([16]byte(body))
	}
	if ip.IsMulticast() {
		return netip.Addr{}
	}
	return ip
}

// Source returns the control message that has a datagram leave from ip.
func Source(ip netip.Addr) []byte {
	if ip.Is4() {
		var body [packetInfo4Size]byte
		copy(body[sourceOffset4:], ip.AsSlice())
		return AppendControl(nil, packetInfo4, body[:])
	}
	var body [packetInfo6Size]byte
	copy(body[:], ip.AsSlice())
	return AppendControl(nil, packetInfo6, body[:])
}

// CutSource returns control without its first message, if that is one to choose the source.
func CutSource(control []byte) (rest []byte, found bool) {
	kind, _, rest := nextControl(control)
	if kind != packetInfo4 && kind != packetInfo6 {
		return control, false
	}
	return rest, true
}
