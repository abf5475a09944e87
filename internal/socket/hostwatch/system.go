package hostwatch

import (
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/missive/missive/internal/base/netaddr"
)

const (
	// tickInterval is how often the clock is looked at, and the state too where the system gives no notices.
	tickInterval = 2 * time.Second
	// minSleep is how late a tick must be, by the wall clock, to mean that the host has slept.
	minSleep = 5 * time.Second

	pollingMessage = "polling for changes of the host's network"
)

// shared is the operating system's monitor.
var shared = newMonitor(system{})

// system is the operating system, as a source.
type system struct{}

// notices is the system's socket for news of interfaces, addresses and routes.
type notices interface {
	io.Closer
	// next waits for news, and reports whether it could change the state.
	next() (relevant bool, err error)
}

// A defaultRoute is the way to the internet. It is zero if there is none.
type defaultRoute struct {
	device          int
	carrier         bool
	gateway, source netip.Addr
}

func (system) read() (state, error) {
	addrs, err := systemAddrs()
	return state{addrs, defaultRoutes()}, err
}

func (system) watch(notice func(bool), logger *slog.Logger) func() {
	var running sync.WaitGroup
	stopped, deaf := make(chan struct{}), make(chan error, 1)
	socket, err := openNotices()
	polling := err != nil
	if polling {
		logger.Debug(pollingMessage, "because", err)
	} else {
		running.Go(func() { deaf <- listen(socket, notice) })
	}
	// The monotonic clock stands still during sleep on most systems, so Round drops it.
	last := time.Now().Round(0)
	ticker := time.NewTicker(tickInterval)
	running.Go(func() {
		defer ticker.Stop()
		for {
			select {
			case <-stopped:
				if socket != nil {
					_ = socket.Close() // nothing was written
				}
				return
			case err := <-deaf:
				logger.Debug(pollingMessage, "because", err)
				polling = true
			case <-ticker.C:
				now := time.Now().Round(0)
				if slept := now.Sub(last) > tickInterval+minSleep; slept || polling {
					notice(slept)
				}
				last = now
			}
		}
	})
	return func() {
		close(stopped)
		running.Wait()
	}
}

// listen passes on news until the socket fails or is closed.
func listen(socket notices, notice func(certain bool)) error {
	for {
		relevant, err := socket.next()
		if err != nil {
			return err
		}
		if relevant {
			notice(false)
		}
	}
}

// systemAddrs returns the addresses of the interfaces that are up. Those that are link-local in IPv6
// are left out: they need a zone, and every container's interface has one. An interface needs no
// carrier, for a bridge's comes and goes with its containers.
func systemAddrs() ([]netip.Addr, error) {
	addrs, err := listAddrs()
	return slices.DeleteFunc(addrs, func(ip netip.Addr) bool { return ip.Is6() && ip.IsLinkLocalUnicast() }), err
}

// standardAddrs asks package net for the addresses of the interfaces that are up. It takes away
// those of the few that are down, because asking about one interface costs as much as about all.
func standardAddrs() ([]netip.Addr, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	addrs, err := ipsOf(net.InterfaceAddrs())
	if err != nil {
		return nil, err
	}
	for _, device := range interfaces {
		if device.Flags&net.FlagUp != 0 {
			continue
		}
		down, err := ipsOf(device.Addrs())
		if err != nil {
			return nil, err
		}
		for _, ip := range down {
			if i := slices.Index(addrs, ip); i >= 0 { // only one, for another interface may have it too
				addrs = slices.Delete(addrs, i, i+1)
			}
		}
	}
	return addrs, nil
}

func ipsOf(addrs []net.Addr, err error) ([]netip.Addr, error) {
	var ips []netip.Addr
	for _, addr := range addrs {
		switch addr := addr.(type) {
		case *net.IPNet:
			ips = append(ips, netaddr.FromIP(addr.IP))
		case *net.IPAddr:
			ips = append(ips, netaddr.FromIP(addr.IP))
		}
	}
	return ips, err
}
