package portmap

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	natpmp "github.com/jackpal/go-nat-pmp"
)

// natPMPSearchTime allows three packets. A gateway that answers none is asked by UPnP.
const natPMPSearchTime = time.Second

// natPMP is a gateway that speaks RFC 6886.
type natPMP struct{ client *natpmp.Client }

func findNATPMP(ctx context.Context, r route) (gateway, error) {
	within := func(timeout time.Duration) natPMP {
		return natPMP{natpmp.NewClientWithLocalAndTimeout(r.gateway.AsSlice(), r.local.AsSlice(), timeout)}
	}
	answered := make(chan error, 1)
	go func() { // the client takes no context
		_, err := within(natPMPSearchTime).externalIP()
		answered <- err
	}()
	select {
	case err := <-answered:
		if errors.Is(err, errNoAnswer) {
			return nil, errNotSpoken
		}
		return within(requestTimeout), err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (g natPMP) externalIP() (netip.Addr, error) {
	answer, err := g.client.GetExternalAddress()
	if err != nil {
		return netip.Addr{}, natPMPError(err)
	}
	return netip.AddrFrom4(answer.ExternalIPAddress), nil
}

// forward leaves it to the gateway to choose another port.
func (g natPMP) forward(p port, wanted uint16) (mapping, error) {
	answer, err := g.client.AddPortMappingWithDuration(p.network, int(p.number), int(wanted), lease)
	if err != nil {
		return mapping{}, natPMPError(err)
	}
	if answer.MappedExternalPort == 0 || answer.PortMappingLifetimeInSeconds == 0 {
		return mapping{}, errors.New("refused: the gateway granted no port or no time")
	}
	return mapping{answer.MappedExternalPort, time.Duration(answer.PortMappingLifetimeInSeconds) * time.Second}, nil
}

func (g natPMP) remove(p port, _ mapping) error {
	if _, err := g.client.AddPortMapping(p.network, int(p.number), 0, 0); err != nil {
		return natPMPError(err)
	}
	return nil
}

// natPMPError tells silence from refusal. The client's own errors have only their text.
func natPMPError(err error) error {
	switch text := err.Error(); {
	case errors.As(err, new(*net.OpError)), strings.HasPrefix(text, "Timed out"):
		return fmt.Errorf("%w: %w", errNoAnswer, err)
	case strings.Contains(text, "Network Failure"):
		return errOffline
	}
	return fmt.Errorf("refused: %w", err)
}
