package websocket

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	socks "golang.org/x/net/proxy"

	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

// A proxy opens TCP connections on our behalf, and resolves their names.
type proxy struct {
	url      *url.URL
	variable string // of the environment, that names it
}

// String leaves out the user and the password.
func (p *proxy) String() string {
	return fmt.Sprintf("%s://%s (%s)", p.url.Scheme, p.url.Host, p.variable)
}

// dial returns a connection that leads to hostPort.
func (p *proxy) dial(ctx context.Context, hostPort string) (net.Conn, error) {
	hostPort, err := httpguts.PunycodeHostPort(hostPort)
	if err != nil || !httpguts.ValidHostHeader(hostPort) {
		return nil, errors.New("it was not asked, for the address has no valid host name")
	}
	// Giving up just before the caller does lets the error say who was silent.
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)*9/10)
		defer cancel()
	}
	c, err := p.open(ctx, hostPort)
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return nil, fmt.Errorf("it did not connect us: %w", route.ErrTimeout)
	}
	return c, err
}

func (p *proxy) open(ctx context.Context, hostPort string) (net.Conn, error) {
	var dialer socks.ContextDialer = new(net.Dialer)
	switch p.url.Scheme {
	case "http":
	case "https":
		dialer = new(tls.Dialer)
	default:
		return p.openSOCKS(ctx, hostPort)
	}
	c, err := dialer.DialContext(ctx, "tcp", p.url.Host)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = underTLS(c).Close() }) // which ends connect
	err = p.connect(c, hostPort)
	if !stop() {
		return nil, ctx.Err()
	}
	if err != nil {
		_ = underTLS(c).Close() // err is the cause
		return nil, err
	}
	return c, nil
}

func (p *proxy) openSOCKS(ctx context.Context, hostPort string) (net.Conn, error) {
	at := *p.url
	at.Scheme = "socks5h"
	dialer, err := socks.FromURL(&at, socks.Direct)
	if err != nil {
		return nil, err
	}
	c, err := dialer.(socks.ContextDialer).DialContext(ctx, "tcp", hostPort)
	op, failed := errors.AsType[*net.OpError](err)
	if !failed {
		return c, err
	}
	if reply, ok := strings.CutPrefix(op.Err.Error(), "unknown error "); ok { // the library has no type for a reply
		return nil, unreachable(fmt.Errorf("it answered: %s", reply))
	}
	return nil, op.Err // the rest repeats both addresses
}

// connect asks an HTTP proxy for a tunnel. A plain WebSocket needs one too, for proxies drop
// the headers of an upgrade. Net/http's client would send it no CONNECT.
func (p *proxy) connect(c io.ReadWriter, hostPort string) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Host: hostPort}, Header: http.Header{}}
	if user := p.url.User; user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(c); err != nil {
		return err
	}
	// We speak first in the tunnel, so the buffer takes none of its bytes.
	answer, err := http.ReadResponse(bufio.NewReader(io.LimitReader(c, maxHeader)), request) //nolint:bodyclose // the body is the tunnel
	switch {
	case err != nil:
		return fmt.Errorf("it gave no HTTP answer: %s", fault.Printable(fault.Clip(err, maxQuoted)))
	case answer.StatusCode/100 == 2:
		return nil
	}
	if answer.StatusCode == http.StatusProxyAuthRequired && p.url.User == nil {
		return fmt.Errorf("%w; put USER:PASSWORD@ before its host", refusal("it", answer))
	}
	return refusal("it", answer)
}
