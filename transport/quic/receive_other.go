//go:build !linux

package quic

import "net"

func withOffload(s systemSocket) net.PacketConn { return s }
