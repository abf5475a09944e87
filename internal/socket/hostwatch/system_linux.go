package hostwatch

import (
	"encoding/hex"
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"
	"unsafe"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

type netlinkSocket struct{ *netlink.Conn }

func openNotices() (notices, error) {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{
		Groups: unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR | unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE,
	})
	if err != nil {
		return nil, err
	}
	return netlinkSocket{conn}, nil
}

func (s netlinkSocket) next() (bool, error) {
	messages, err := s.Receive()
	if errors.Is(err, unix.ENOBUFS) { // some news was lost
		return true, nil
	}
	return slices.ContainsFunc(messages, isRelevant), err
}

// isRelevant leaves out routes but for default ones, and the halves with which a VPN overrides those.
func isRelevant(m netlink.Message) bool {
	const prefixLength = unsafe.Offsetof(unix.RtMsg{}.Dst_len)
	isRoute := m.Header.Type == unix.RTM_NEWROUTE || m.Header.Type == unix.RTM_DELROUTE
	return !isRoute || len(m.Data) < unix.SizeofRtMsg || m.Data[prefixLength] <= 1
}

// listAddrs does without netlink, which package net needs, where that is denied: on Android, or
// under systemd's RestrictAddressFamilies.
func listAddrs() ([]netip.Addr, error) {
	addrs, err := standardAddrs()
	if !errors.Is(err, os.ErrPermission) && !errors.Is(err, unix.EAFNOSUPPORT) && !errors.Is(err, unix.EPROTONOSUPPORT) {
		return addrs, err
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	addrs, err = ioctlAddrs(fd)
	return append(addrs, procAddrs(fd)...), err
}

// ioctlAddrs returns the IPv4 addresses of the interfaces that are up. See netdevice(7).
func ioctlAddrs(fd int) ([]netip.Addr, error) {
	const entrySize = int(unsafe.Sizeof(unix.Ifreq{}))
	var entries []unix.Ifreq
	for room := 16; len(entries) == cap(entries); room *= 4 { // a full list may have been cut short
		entries = make([]unix.Ifreq, room)
		ifconf := struct {
			size    int32
			entries *unix.Ifreq
		}{int32(room * entrySize), &entries[0]}
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCGIFCONF, uintptr(unsafe.Pointer(&ifconf))); errno != 0 {
			return nil, os.NewSyscallError("ioctl SIOCGIFCONF", errno)
		}
		entries = entries[:int(ifconf.size)/entrySize]
	}
	var addrs []netip.Addr
	for _, entry := range entries {
		if ip, err := entry.Inet4Addr(); err == nil && isUp(fd, entry.Name()) {
			addrs = append(addrs, netip.AddrFrom4([4]byte(ip)))
		}
	}
	return addrs, nil
}

// procAddrs returns the IPv6 addresses of the interfaces that are up, or none where that is denied too.
func procAddrs(fd int) (addrs []netip.Addr) {
	table, _ := os.ReadFile("/proc/net/if_inet6")
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line) // the address, four numbers and the interface
		if len(fields) != 6 {
			continue
		}
		raw, _ := hex.DecodeString(fields[0]) // too short if it fails
		if ip, ok := netip.AddrFromSlice(raw); ok && isUp(fd, fields[5]) {
			addrs = append(addrs, ip)
		}
	}
	return addrs
}

func isUp(fd int, device string) bool {
	request, err := unix.NewIfreq(device)
	return err == nil && unix.IoctlIfreq(fd, unix.SIOCGIFFLAGS, request) == nil && request.Uint16()&unix.IFF_UP != 0
}
