package udpsock

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

type headerLength = uintptr

const (
	alignment = int(unsafe.Sizeof(uintptr(0)))

	dontFragment                         = 14 // IP_DONTFRAGMENT and IPV6_DONTFRAG, which x/sys lacks
	fragmentsForbidden, fragmentsAllowed = 1, 0

	sourceOffset4, destinationOffset4 = 0, 0
	packetInfo4Size                   = int(unsafe.Sizeof(windows.IN_PKTINFO{}))

	bufferOverhead = 1
	bufferSetting  = "SO_RCVBUF"
)

var (
	fragments4        = Option{windows.IPPROTO_IP, dontFragment}
	fragments6        = Option{windows.IPPROTO_IPV6, dontFragment}
	reportInfo4       = packetInfo4
	reportInfo6       = packetInfo6
	packetInfo4       = Option{windows.IPPROTO_IP, windows.IP_PKTINFO}
	packetInfo6       = Option{windows.IPPROTO_IPV6, windows.IPV6_PKTINFO}
	receiveBufferSize = Option{windows.SOL_SOCKET, windows.SO_RCVBUF}

	sourceErrors = []error{windows.WSAEADDRNOTAVAIL, windows.WSAEINVAL, windows.WSAENETUNREACH}
	queueErrors  = []error{windows.WSAENOBUFS}
)

func setOption(fd uintptr, o Option, value int) error {
	return windows.SetsockoptInt(windows.Handle(fd), o.Level, o.Name, value)
}

func getOption(fd uintptr, o Option) (int, error) {
	return windows.GetsockoptInt(windows.Handle(fd), o.Level, o.Name)
}

func forceReceiveBuffer(Conn, int) {}
