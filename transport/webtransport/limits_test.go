package webtransport_test

// Dialers that are no nodes: they stall, send nonsense, or come from a web page.

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	"github.com/libp2p/go-libp2p/p2p/security/noise/pb"
	"github.com/quic-go/quic-go"
	library "github.com/quic-go/webtransport-go"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

const sessionURL = "https://server/.well-known/libp2p-webtransport?type=noise"

// dialQUIC completes only the first of the three handshakes.
func (l *lab) dialQUIC(from *missivetest.Host) (*quic.Conn, error) {
	socket := &quic.Transport{Conn: quiet{must(from.ListenPacket(l.Context(), "udp4", "0.0.0.0:0"))}}
	l.Cleanup(func() {
		socket.Close()
		socket.Conn.Close()
	})
	return socket.Dial(l.Context(), net.UDPAddrFromAddrPort(netip.AddrPortFrom(l.host.IP(), 4002)),
		&tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h3"}},
		&quic.Config{EnableDatagrams: true, EnableStreamResetPartialDelivery: true, KeepAlivePeriod: time.Second})
}

type quiet struct{ net.PacketConn }

func (quiet) SetReadBuffer(int) error  { return nil }
func (quiet) SetWriteBuffer(int) error { return nil }

func (l *lab) openSession(url, origin string) (q *quic.Conn, session *library.Session, status int) {
	q = must(l.dialQUIC(l.network.Host()))
	response, session, _ := must(new(library.Transport).NewClientConn(q)).Dial(l.Context(), url, http.Header{"Origin": {origin}}) //nolint:bodyclose // the body is the session
	return q, session, response.StatusCode
}

func (l *lab) wantClosed(q *quic.Conn, within time.Duration) {
	l.Helper()
	select {
	case <-q.Context().Done():
	case <-time.After(within):
		l.Errorf("the connection is still open after %v", within)
	}
}

func TestSessionsCountAgainstTheNodesLimit(t *testing.T) {
	inLab(t, missivetest.Link{}, func(l *lab) {
		server := l.server(missive.Config{Listen: []string{listen, "0.0.0.0:4001"}, Limits: missive.Limits{Conns: 1}})
		addrs := server.Addr().Multiaddrs()
		native, web := missive.AddrOf(server.ID(), addrs[0]), missive.AddrOf(server.ID(), addrs[2])
		first := l.client()
		check(l, l.echo(first, web, 10))
		wantError(l, l.dial(web), missive.ErrLimit)
		wantError(l, l.dial(native), missive.ErrLimit)
		check(l, first.Close())
		time.Sleep(time.Second)
		check(l, l.dial(web))
		if drops := server.Stats().Drops; drops["connection_limit"] < 2 {
			l.Errorf("drops: %v", drops)
		}
	})
}

func TestStalledHandshakesAreBounded(t *testing.T) {
	inLab(t, missivetest.Link{}, func(l *lab) {
		limits := missive.Limits{Handshakes: 8, HandshakesPerSource: 2, HandshakeTimeout: 5 * time.Second}
		server, crowded := l.server(missive.Config{Limits: limits}), l.network.Host()
		var stalled []*quic.Conn
		for range 2 {
			stalled = append(stalled, must(l.dialQUIC(crowded)))
		}
		l.wantClosed(must(l.dialQUIC(crowded)), 4*oneWay) // over its source's share
		check(l, l.dial(server.Addr()))

		for len(stalled) < limits.Handshakes {
			q, _, _ := l.openSession(sessionURL, "")
			stalled = append(stalled, q)
		}
		wantError(l, l.dial(server.Addr()), missive.ErrLimit)
		for _, q := range stalled {
			l.wantClosed(q, limits.HandshakeTimeout)
		}
		check(l, l.dial(server.Addr()))
		if drops := server.Stats().Drops; drops["handshake_limit"] < 2 || drops["handshake_failed"] != 8 {
			l.Errorf("drops: %v", drops)
		}
	})
}

type streamConn struct {
	*library.Stream
	net.Addr
}

func (s streamConn) LocalAddr() net.Addr  { return s.Addr }
func (s streamConn) RemoteAddr() net.Addr { return s.Addr }

// asMissive sets the extension 1032.
type asMissive struct{}

func (asMissive) Received(context.Context, net.Conn, *pb.NoiseExtensions) error { return nil }

func (asMissive) Send(context.Context, net.Conn, peer.ID) *pb.NoiseExtensions {
	e := new(pb.NoiseExtensions)
	e.ProtoReflect().SetUnknown([]byte("\xc0\x40\x01"))
	return e
}

func TestNonsenseEndsOnlyItsConnection(t *testing.T) {
	const (
		request = "\x08\x08\x01\x10\x01\x1a\x02\x10\x09"              // for QUIC's streams
		header  = "\x0f\x0a\x07\x0a\x05/echo\x80\x01\x01\x88\x01\x04" // of channel 4, for messages
	)
	for name, c := range map[string]struct{ first, secured, channel string }{
		"in place of Noise":       {first: "\x00\x05hello"},
		"in place of the request": {secured: "\x03\xff\xff\xff"},
		"too long a request":      {secured: "\xff\xff\xff\x7f"},
		"too long a frame":        {secured: request, channel: header + "\xff\xff\xff\x7f"},
		"an empty record":         {secured: request, channel: header + "\x07\x01\x00\x00\x00\x00\x01\x01"},
	} {
		t.Run(name, func(t *testing.T) {
			inLab(t, missivetest.Link{}, func(l *lab) {
				server, bystander := l.server(missive.Config{}), l.client()
				check(l, l.echo(bystander, server.Addr(), 10))
				q, session, _ := l.openSession(sessionURL, "")
				first := streamConn{must(session.OpenStream()), q.LocalAddr()}
				if c.first != "" {
					must(first.Write([]byte(c.first)))
				} else {
					handshake := must(must(noise.New(noise.ID, keyOf(3), nil)).WithSessionOptions(noise.EarlyData(asMissive{}, nil)))
					must(must(handshake.SecureOutbound(l.Context(), first, server.ID())).Write([]byte(c.secured)))
				}
				if c.channel != "" {
					time.Sleep(time.Second)
					if conns := server.Stats().Conns; len(conns) != 2 {
						l.Fatalf("before the nonsense: %v", conns)
					}
					must(must(session.OpenStream()).Write([]byte(c.channel)))
				}
				l.wantClosed(q, 2*time.Second)
				check(l, l.echo(bystander, missive.AddrOf(server.ID()), 10))
			})
		})
	}
}

func TestOnlyTheNamedOriginsGetASession(t *testing.T) {
	inLab(t, missivetest.Link{}, func(l *lab) {
		server := l.server(missive.Config{Origins: []string{"https://game.example"}})
		for origin, want := range map[string]int{
			"https://game.example": http.StatusOK, "": http.StatusOK,
			"http://game.example": http.StatusForbidden, "https://game.example.org": http.StatusForbidden, "null": http.StatusForbidden,
		} {
			if _, _, status := l.openSession(sessionURL, origin); status != want {
				l.Errorf("%q got %d", origin, status)
			}
		}
		if _, _, status := l.openSession("https://server/", ""); status != http.StatusNotFound {
			l.Errorf("another path got %d", status)
		}
		if drops := server.Stats().Drops; drops["origin_refused"] != 3 {
			l.Errorf("drops: %v", drops)
		}
	})
}
