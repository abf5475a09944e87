package udpsock

import "golang.org/x/sys/unix"

type headerLength = uintptr

const (
	alignment = unix.SizeofPtr

	// Probing sets the bit, and pays no heed to what ICMP has said of the path's MTU.
	fragmentsForbidden, fragmentsAllowed = unix.IP_PMTUDISC_PROBE, unix.IP_PMTUDISC_DONT

	// Both are ipi_spec_dst, which is the interface's own address after a broadcast.
	sourceOffset4, destinationOffset4 = 4, 4
	packetInfo4Size                   = unix.SizeofInet4Pktinfo

	bufferOverhead = 2 // the kernel doubles what it grants, for its own records
	bufferSetting  = "sysctl net.core.rmem_max"
)

var (
	fragments4  = Option{unix.IPPROTO_IP, unix.IP_MTU_DISCOVER}
	fragments6  = Option{unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER}
	reportInfo4 = packetInfo4
	reportInfo6 = Option{unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO}
	packetInfo4 = Option{unix.IPPROTO_IP, unix.IP_PKTINFO}
	packetInfo6 = Option{unix.IPPROTO_IPV6, unix.IPV6_PKTINFO}

	sourceErrors = []error{unix.ENETUNREACH, unix.EINVAL, unix.ENODEV}
)

// forceReceiveBuffer passes the cap, if the process has CAP_NET_ADMIN.
func forceReceiveBuffer(c Conn, size int) { Option{unix.SOL_SOCKET, unix.SO_RCVBUFFORCE}.Set(c, size) }
