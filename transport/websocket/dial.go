package websocket

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"

	"github.com/coder/websocket"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// maxQuoted bounds what an error repeats of a proxy's or a server's answer.
const maxQuoted = 120

func (t *transport) Dial(ctx context.Context, addr ma.Multiaddr, r route.Receiver) (*message.Context, error) {
	a, err := parse(addr)
	if err != nil {
		return nil, err
	}
	target, err := a.url()
	if err != nil {
		return nil, err
	}
	via, err := t.proxyFor(a)
	if err != nil {
		return nil, err
	}
	if via == nil {
		dialled, err := t.config.Network.DialContext(ctx, a.network, a.hostPort)
		if err != nil {
			return nil, err
		}
		return t.upgrade(ctx, dialled, target, a.at(dialled.LocalAddr()), a.resolvedTo(dialled.RemoteAddr()), r)
	}
	tunnel, err := via.dial(ctx, a.hostPort)
	if err != nil {
		return nil, fmt.Errorf("proxy %v: %w", via, err)
	}
	// The socket's far end is the proxy, so all that we know of the peer's address is addr.
	link, err := t.upgrade(ctx, tunnel, target, a.at(tunnel.LocalAddr()), addr, r)
	if err != nil {
		return nil, fmt.Errorf("through proxy %v: %w", via, err)
	}
	return link, nil
}

// upgrade takes over c and asks for a WebSocket on it, and on no other: it follows no redirect.
func (t *transport) upgrade(ctx context.Context, c net.Conn, target *url.URL, local, remote ma.Multiaddr, r route.Receiver) (*message.Context, error) {
	socket := newSocket(c)
	client := &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			DialContext:     func(context.Context, string, string) (net.Conn, error) { return socket, nil },
			TLSClientConfig: http1(t.config.DialTLS), MaxResponseHeaderBytes: maxHeader,
		},
	}
	ws, answer, err := websocket.Dial(ctx, target.String(), &websocket.DialOptions{HTTPClient: client}) //nolint:bodyclose // Dial closes it
	if err != nil {
		_ = socket.Close() // it may be closed already
		if answer != nil && answer.StatusCode != http.StatusSwitchingProtocols {
			err = refusal("the web server", answer)
		}
		return nil, err
	}
	return t.adopt(ws, socket, local, remote, r)
}

// refusal is the error for an HTTP answer that is not the one we asked for.
func refusal(who string, answer *http.Response) error {
	err := fmt.Errorf("%s answered %s", who, fault.Printable(fault.ClipText(answer.Status, maxQuoted)))
	if answer.StatusCode >= http.StatusInternalServerError {
		return unreachable(err)
	}
	return err
}

// unreachable makes a middleman's report that the peer is down the same kind of error as a
// direct dial would give, for those who wait for a peer.
func unreachable(report error) error { return &net.OpError{Op: "dial", Net: "tcp", Err: report} }
