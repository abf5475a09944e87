package udp

// Package net lets one goroutine at a time write to a socket, and all of a server's peers may
// share one. The kernel has no such rule.

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// A sendCall is the arguments and the result of one sendmsg.
type sendCall struct {
	data, control []byte
	to            unix.Sockaddr
	to4           unix.SockaddrInet4
	to6           unix.SockaddrInet6
	err           error
	run           func(fd uintptr) // made once
}

var sendCalls = sync.Pool{New: func() any {
	c := new(sendCall)
	c.run = func(fd uintptr) { _, c.err = unix.SendmsgN(int(fd), c.data, c.control, c.to, 0) }
	return c
}}

// trySend writes to the socket beside any other goroutine. It leaves all but the usual case to
// package net, and then reports false.
func (k *kernel) trySend(data, control []byte, to netip.AddrPort) (done bool, err error) {
	if _, plain := k.socket.conn.(*net.UDPConn); !plain || len(data) == 0 || to.Addr().Zone() != "" || to.Addr().Is4() != k.socket.local.Addr().Is4() {
		return false, nil
	}
	c := sendCalls.Get().(*sendCall)
	defer sendCalls.Put(c)
	if to.Addr().Is4() {
		c.to4.Addr, c.to4.Port = to.Addr().As4(), int(to.Port())
		c.to = &c.to4
	} else {
		c.to6.Addr, c.to6.Port = to.Addr().As16(), int(to.Port())
		c.to = &c.to6
	}
	c.data, c.control = data, control
	closed := k.raw.Control(c.run)
	c.data, c.control = nil, nil
	switch {
	case closed != nil || errors.Is(c.err, unix.EAGAIN) || errors.Is(c.err, unix.EINTR):
		return false, nil
	case c.err != nil:
		local, remote := k.socket.conn.LocalAddr(), net.UDPAddrFromAddrPort(to)
		return true, &net.OpError{Op: "write", Net: "udp", Source: local, Addr: remote, Err: os.NewSyscallError("sendmsg", c.err)}
	}
	return true, nil
}
