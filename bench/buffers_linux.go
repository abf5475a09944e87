package main

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// udpReceiveBuffers returns what the kernel has granted each of this process's UDP sockets,
// whichever library opened it.
func udpReceiveBuffers() ([]int, error) {
	descriptors, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return nil, err
	}
	var sizes []int
	for _, entry := range descriptors {
		fd, err := strconv.Atoi(entry.Name())
		if err != nil {
			return nil, err
		}
		protocol, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PROTOCOL)
		if err != nil || protocol != unix.IPPROTO_UDP {
			continue // it is something else
		}
		size, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
		if err != nil {
			return nil, err
		}
		sizes = append(sizes, size/2) // the kernel doubles what it grants, for its own records
	}
	return sizes, nil
}
