package mdns

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

const (
	maxReceived = 9000 // bytes in a packet; RFC 6762, section 17
	hopLimit    = 255  // section 11

	errorPause = 10 * time.Millisecond // keeps a broken socket from spinning
)

var (
	group4 = netip.MustParseAddrPort("224.0.0.251:5353")
	group6 = netip.MustParseAddrPort("[ff02::fb]:5353")
)

// A packet is what a host on a link sent.
type packet struct {
	link link
	data []byte
}

// A network is the host's LANs. Tests put another in its place.
type network interface {
	// rejoin joins the mDNS groups on the links that the host has now, and returns those.
	rejoin() ([]link, error)
	// send multicasts on a link, and fails if no IP family took the packet.
	send(link, []byte) error
	// received has no queue: what is not taken waits in the socket, until that overflows.
	received() <-chan packet
	close()
}

// sockets is the operating system's network, with a socket for each link and IP family.
type sockets struct {
	packets chan packet
	byLink  map[int][]socket
	closing chan struct{}
	readers sync.WaitGroup
}

type socket struct {
	*net.UDPConn
	group netip.AddrPort
}

func newSockets() *sockets {
	return &sockets{packets: make(chan packet), closing: make(chan struct{})}
}

func (s *sockets) received() <-chan packet { return s.packets }

func (s *sockets) rejoin() ([]link, error) {
	s.close()
	s.byLink, s.closing = map[int][]socket{}, make(chan struct{})
	links, err := systemLinks()
	if err != nil {
		return nil, err
	}
	var failures []error
	for _, l := range links {
		for _, group := range []netip.AddrPort{group4, group6} {
			if !slices.ContainsFunc(l.subnets, func(p netip.Prefix) bool { return p.Addr().Is4() == group.Addr().Is4() }) {
				continue
			}
			conn, err := join(l, group)
			if err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", l.Name, err))
				continue
			}
			s.byLink[l.Index] = append(s.byLink[l.Index], socket{conn, group})
			s.readers.Go(func() { s.read(l, conn) })
		}
	}
	if len(s.byLink) == 0 {
		return nil, errors.Join(failures...)
	}
	return slices.DeleteFunc(links, func(l link) bool { return s.byLink[l.Index] == nil }), nil
}

// join opens a socket whose packets also reach the other programs on this host.
func join(l link, group netip.AddrPort) (*net.UDPConn, error) {
	family := "udp6"
	if group.Addr().Is4() {
		family = "udp4"
	}
	conn, err := net.ListenMulticastUDP(family, &l.Interface, net.UDPAddrFromAddrPort(group))
	if err != nil {
		return nil, err
	}
	if group.Addr().Is4() {
		options := ipv4.NewPacketConn(conn)
		err = errors.Join(options.SetMulticastLoopback(true), options.SetMulticastTTL(hopLimit))
	} else {
		options := ipv6.NewPacketConn(conn)
		err = errors.Join(options.SetMulticastLoopback(true), options.SetMulticastHopLimit(hopLimit))
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// read passes on what comes from the link. The socket also gets the packets of the host's other
// links, and whatever is sent to its port from afar.
func (s *sockets) read(l link, conn *net.UDPConn) {
	buf := make([]byte, maxReceived)
	for {
		n, from, err := conn.ReadFromUDPAddrPort(buf)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // such as Windows gives for a packet that is too long
			time.Sleep(errorPause)
			continue
		}
		if !l.contains(from.Addr().Unmap()) {
			continue
		}
		select {
		case s.packets <- packet{l, slices.Clone(buf[:n])}:
		case <-s.closing:
			return
		}
	}
}

func (s *sockets) send(l link, data []byte) error {
	var failures []error
	for _, socket := range s.byLink[l.Index] {
		if _, err := socket.WriteToUDPAddrPort(data, socket.group); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", l.Name, err))
		}
	}
	if len(failures) < len(s.byLink[l.Index]) {
		return nil
	}
	return errors.Join(failures...)
}

func (s *sockets) close() {
	close(s.closing)
	for _, open := range s.byLink {
		for _, socket := range open {
			socket.Close()
		}
	}
	s.readers.Wait()
}
