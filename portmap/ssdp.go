package portmap

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"time"
)

const (
	ssdpSearches = 3
	ssdpInterval = 700 * time.Millisecond // a gateway may wait for a second before it answers
)

var ssdpGroup = netip.MustParseAddrPort("239.255.255.250:1900")

// locate returns where the gateway keeps its UPnP description. Other devices' answers are ignored.
func locate(ctx context.Context, r route) (*url.URL, error) {
	conn, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(r.local, 0)))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	for range ssdpSearches {
		if err := search(conn, r.gateway); err != nil {
			return nil, err
		}
		location, err := readLocation(conn, r.gateway)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return location, err
		}
	}
	return nil, errNotSpoken
}

// search asks the gateway itself, and also the group, which is all that UPnP 1.0 listens to.
func search(conn *net.UDPConn, gateway netip.Addr) error {
	const request = "M-SEARCH * HTTP/1.1\r\nHOST: %s\r\nMAN: \"ssdp:discover\"\r\nMX: 1\r\n" +
		"ST: urn:schemas-upnp-org:device:InternetGatewayDevice:%d\r\n\r\n"
	for _, version := range []int{1, 2} {
		data := fmt.Appendf(nil, request, ssdpGroup, version)
		_, unicastErr := conn.WriteToUDPAddrPort(data, netip.AddrPortFrom(gateway, ssdpGroup.Port()))
		_, multicastErr := conn.WriteToUDPAddrPort(data, ssdpGroup)
		if unicastErr != nil && multicastErr != nil {
			return unicastErr
		}
	}
	return nil
}

func readLocation(conn *net.UDPConn, gateway netip.Addr) (*url.URL, error) {
	if err := conn.SetReadDeadline(time.Now().Add(ssdpInterval)); err != nil {
		return nil, err
	}
	buf := make([]byte, 2048)
	for {
		n, from, err := conn.ReadFromUDPAddrPort(buf)
		if err != nil {
			return nil, err
		}
		if from.Addr().Unmap() != gateway {
			continue
		}
		answer, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(buf[:n])), nil)
		if err != nil {
			continue
		}
		answer.Body.Close()
		if location, err := answer.Location(); err == nil {
			return location, nil
		}
	}
}
