package webtransport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"

	ma "github.com/multiformats/go-multiaddr"
	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
	"github.com/quic-go/webtransport-go"

	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

func (t *transport) Dial(ctx context.Context, addr ma.Multiaddr, r route.Receiver) (*message.Context, error) {
	a, remote, err := t.resolve(addr)
	if err != nil {
		return nil, err
	}
	if len(a.hashes) == 0 {
		return nil, fmt.Errorf("%w: the address has no /certhash", ErrCertificateHash)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, t.node.Limits.HandshakeTimeout, route.ErrTimeout)
	defer cancel()
	q, err := t.dialQUIC(ctx, a, remote)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	// The library does not wait for its answer under a context.
	stop := context.AfterFunc(ctx, func() { closeQUIC(q, nil) })
	c, err := t.upgrade(ctx, q, a)
	if !stop() {
		return nil, context.Cause(ctx)
	}
	if err == nil {
		c.link.SetDestination(addr)
		err = t.adopt(c, r)
	}
	if err != nil {
		closeQUIC(q, nil)
		return nil, err
	}
	return &c.link, nil
}

// socketFor returns the socket that all dials in one IP family share.
func (t *transport) socketFor(remote *net.UDPAddr) (*quic.Transport, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	network, local := networkOf(remote), netip.IPv6Unspecified()
	if socket := t.dialing[network]; socket != nil {
		return socket, nil
	}
	if network == "udp4" {
		local = netip.IPv4Unspecified()
	}
	socket, err := t.bind(network, netip.AddrPortFrom(local, 0).String())
	if err != nil {
		return nil, err
	}
	if t.dialing == nil {
		t.dialing = map[string]*quic.Transport{}
	}
	t.dialing[network] = socket
	return socket, nil
}

func (t *transport) dialQUIC(ctx context.Context, a address, remote *net.UDPAddr) (*quic.Conn, error) {
	socket, err := t.socketFor(remote)
	if err != nil {
		return nil, err
	}
	q, err := socket.Dial(ctx, remote, &tls.Config{
		ServerName: a.serverName, NextProtos: []string{http3.NextProtoH3},
		InsecureSkipVerify: true, // the hashes stand in for an authority
		VerifyConnection: func(state tls.ConnectionState) error {
			if err := checkCertificate(state.PeerCertificates[0], a.hashes); err != nil {
				return refusedCertificateError{err}
			}
			return nil
		},
	}, t.quic)
	if refused, ok := errors.AsType[refusedCertificateError](err); ok {
		return nil, refused.error
	}
	if err != nil {
		return nil, endOf(err)
	}
	return q, nil
}

// A refusedCertificateError is found again among the library's wrappings.
type refusedCertificateError struct{ error }

// upgrade opens the connection's session, and authenticates its peer.
func (t *transport) upgrade(ctx context.Context, q *quic.Conn, a address) (*conn, error) {
	client, err := new(webtransport.Transport).NewClientConn(q)
	if err != nil {
		return nil, err
	}
	target := url.URL{Scheme: "https", Host: q.RemoteAddr().String(), Path: endpoint, RawQuery: "type=noise"}
	response, session, err := client.Dial(ctx, target.String(), nil) //nolint:bodyclose // the body is the session
	switch {
	case err == nil:
	case response != nil && response.StatusCode == http.StatusServiceUnavailable: // go-libp2p's word for it
		return nil, errFull
	case q.Context().Err() != nil:
		return nil, endOf(context.Cause(q.Context()))
	default:
		return nil, fmt.Errorf("open a WebTransport session: %w", err)
	}
	c := t.newConn(q, session, 0)
	return c, t.authenticate(ctx, c, &extensions{dialled: a.hashes})
}
