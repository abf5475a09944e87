package portmap

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/huin/goupnp"
	"github.com/huin/goupnp/soap"
)

const (
	maxAnswer    = 256 << 10 // bytes of an HTTP answer
	maxServices  = 4         // that are asked for their address
	portAttempts = 5
)

// The services that map ports, best first.
var connectionServices = []string{
	"urn:schemas-upnp-org:service:WANIPConnection:2",
	"urn:schemas-upnp-org:service:WANIPConnection:1",
	"urn:schemas-upnp-org:service:WANPPPConnection:1",
}

// Error codes of those services.
const (
	invalidArgs         = 402
	notAuthorized       = 606
	noSuchEntry         = 714
	conflict            = 718
	onlyPermanentLeases = 725
	otherMechanism      = 729
)

// upnp is a connection service of an Internet Gateway Device.
type upnp struct {
	client  *soap.SOAPClient
	service string
	local   netip.Addr
}

func findUPnP(ctx context.Context, r route) (gateway, error) {
	location, err := locate(ctx, r)
	if err != nil {
		return nil, err
	}
	return openUPnP(ctx, gatewayClient(r.gateway, new(net.Dialer).DialContext), location, r.local)
}

// gatewayClient returns a client that takes no proxy, and reaches no host but the gateway,
// whatever a location, a description or a redirect says.
func gatewayClient(gateway netip.Addr, dial func(ctx context.Context, network, address string) (net.Conn, error)) http.Client {
	return http.Client{Timeout: requestTimeout, Transport: &http.Transport{
		DisableKeepAlives:  true,
		DisableCompression: true, // which would get round maxAnswer
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			if to, _ := netip.ParseAddrPort(address); to.Addr() != gateway {
				return nil, errors.New("that host is not the gateway")
			}
			conn, err := dial(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return limitedConn{conn, io.LimitReader(conn, maxAnswer)}, nil
		},
	}}
}

type limitedConn struct {
	net.Conn
	limited io.Reader
}

func (c limitedConn) Read(b []byte) (int, error) { return c.limited.Read(b) }

// openUPnP returns the first service that is online: a modem may list one for each kind of line.
func openUPnP(ctx context.Context, client http.Client, location *url.URL, local netip.Addr) (gateway, error) {
	root, err := describe(ctx, client, location)
	if err != nil {
		return nil, fmt.Errorf("read the gateway's description: %w", err)
	}
	var services []*goupnp.Service
	for _, kind := range connectionServices {
		services = append(services, root.Device.FindService(kind)...)
	}
	var failure error
	for _, service := range services[:min(len(services), maxServices)] {
		g := upnp{&soap.SOAPClient{EndpointURL: service.ControlURL.URL, HTTPClient: client}, service.ServiceType, local}
		_, err := publicIP(g)
		if err == nil || ctx.Err() != nil {
			return g, err
		}
		failure = cmp.Or(failure, err)
	}
	return nil, cmp.Or(failure, errors.New("the gateway has no service that maps ports"))
}

func describe(ctx context.Context, client http.Client, location *url.URL) (*goupnp.RootDevice, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location.String(), nil)
	if err != nil {
		return nil, err
	}
	answer, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("HTTP status %d", answer.StatusCode)
	}
	var root goupnp.RootDevice
	if err := xml.NewDecoder(answer.Body).Decode(&root); err != nil {
		return nil, err
	}
	base, err := location.Parse(strings.TrimSpace(root.URLBaseStr))
	if err != nil {
		return nil, err
	}
	root.SetURLBase(base)
	return &root, nil
}

func (g upnp) externalIP() (netip.Addr, error) {
	answer, err := call[struct{ NewExternalIPAddress string }](g, "GetExternalIPAddress", struct{}{})
	ip, _ := netip.ParseAddr(strings.TrimSpace(answer.NewExternalIPAddress)) // empty if it has none
	return ip, err
}

// forward tries random ports if the wanted one is taken, or is not for us to have.
func (g upnp) forward(p port, wanted uint16) (mapping, error) {
	var err error
	for range portAttempts {
		err = g.add(p, wanted, int(lease.Seconds()))
		if isRefusal(err, onlyPermanentLeases, invalidArgs) {
			err = g.add(p, wanted, 0)
		}
		if isRefusal(err, conflict) { // some gateways say so of a renewal
			if ours, _ := g.isOurs(p, wanted); ours {
				err = nil
			}
		}
		if !isRefusal(err, conflict, otherMechanism, notAuthorized) {
			break
		}
		wanted = 1024 + rand.N[uint16](1<<16-1024)
	}
	return mapping{wanted, lease}, err
}

// remove spares a mapping that another host has made since.
func (g upnp) remove(p port, m mapping) error {
	ours, err := g.isOurs(p, m.external)
	switch {
	case errors.Is(err, errNoAnswer):
		return err
	case err == nil && !ours, isRefusal(err, noSuchEntry):
		return nil
	}
	_, err = call[struct{}](g, "DeletePortMapping", entryOf(p, m.external))
	return err
}

// An entry names a mapping. Gateways read arguments in order.
type entry struct{ NewRemoteHost, NewExternalPort, NewProtocol string }

func entryOf(p port, external uint16) entry {
	return entry{"", strconv.Itoa(int(external)), strings.ToUpper(p.network)}
}

func (g upnp) add(p port, external uint16, seconds int) error {
	e := entryOf(p, external)
	_, err := call[struct{}](g, "AddPortMapping", struct {
		NewRemoteHost, NewExternalPort, NewProtocol, NewInternalPort, NewInternalClient string
		NewEnabled, NewPortMappingDescription, NewLeaseDuration                         string
	}{e.NewRemoteHost, e.NewExternalPort, e.NewProtocol, strconv.Itoa(int(p.number)), g.local.String(), "1", "missive", strconv.Itoa(seconds)})
	return err
}

func (g upnp) isOurs(p port, external uint16) (bool, error) {
	answer, err := call[struct {
		NewInternalClient string
		NewInternalPort   uint16
	}](g, "GetSpecificPortMappingEntry", entryOf(p, external))
	return answer.NewInternalClient == g.local.String() && answer.NewInternalPort == p.number, err
}

func call[Answer, Args any](g upnp, action string, args Args) (answer Answer, err error) {
	err = g.client.PerformActionCtx(context.Background(), g.service, action, &args, &answer)
	if fault, ok := errors.AsType[*soap.SOAPFaultError](err); ok {
		return answer, refusalError{fault.Detail.UPnPError.Errorcode, fault.Detail.UPnPError.ErrorDescription}
	}
	if err != nil {
		return answer, fmt.Errorf("%w to %s: %.200q", errNoAnswer, action, err.Error())
	}
	return answer, nil
}

type refusalError struct {
	code int
	text string
}

func (e refusalError) Error() string { return fmt.Sprintf("refused: error %d, %.100q", e.code, e.text) }

func isRefusal(err error, codes ...int) bool {
	refusal, ok := errors.AsType[refusalError](err)
	return ok && slices.Contains(codes, refusal.code)
}
