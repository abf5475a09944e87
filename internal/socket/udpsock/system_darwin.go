package udpsock

import "golang.org/x/sys/unix"

type headerLength = uint32

const (
	alignment = 4

	fragmentsForbidden, fragmentsAllowed = 1, 0

	sourceOffset4, destinationOffset4 = 4, 8 // ipi_spec_dst and ipi_addr
	packetInfo4Size                   = unix.SizeofInet4Pktinfo

	bufferOverhead = 1
	bufferSetting  = "sysctl kern.ipc.maxsockbuf"
)

var (
	fragments4  = Option{unix.IPPROTO_IP, unix.IP_DONTFRAG}
	fragments6  = Option{unix.IPPROTO_IPV6, unix.IPV6_DONTFRAG}
	reportInfo4 = Option{unix.IPPROTO_IP, unix.IP_RECVPKTINFO}
	reportInfo6 = Option{unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO}
	packetInfo4 = Option{unix.IPPROTO_IP, unix.IP_PKTINFO}
	packetInfo6 = Option{unix.IPPROTO_IPV6, unix.IPV6_PKTINFO}

	sourceErrors = []error{unix.EADDRNOTAVAIL, unix.ENXIO, unix.EINVAL}
)

func forceReceiveBuffer(Conn, int) {}
