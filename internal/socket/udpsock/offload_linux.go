package udpsock

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// MaxJoined is room for the most that the kernel joins.
const MaxJoined = 64 << 10

var receiveOffload = Option{unix.SOL_UDP, unix.UDP_GRO}

// JoinDatagrams lets the kernel, if it can, pass on a run of one sender's datagrams as one (GRO).
// Every later read needs a buffer of MaxJoined bytes.
func JoinDatagrams(c Conn) { receiveOffload.Set(c, 1) }

// SegmentSize returns the size of the datagrams that the kernel has joined, or 0. The last may be shorter.
func SegmentSize(control []byte) int {
	body := Find(control, receiveOffload)
	if len(body) < 4 {
		return 0
	}
	return int(binary.NativeEndian.Uint32(body))
}
