package congestion_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

func TestMain(m *testing.M) {
	os.Setenv("QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING", "true")
	os.Exit(m.Run())
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A stack opens a stream from one host to another, where it is copied to sink.
// All that it starts ends with the test.
type stack func(t *testing.T, from, to *missivetest.Host, sink io.Writer) (io.Writer, error)

// A meter counts the bytes that are written to it.
type meter struct{ atomic.Int64 }

func (m *meter) Write(b []byte) (int, error) {
	m.Add(int64(len(b)))
	return len(b), nil
}

// flood writes until it cannot.
func flood(w io.Writer) {
	chunk := make([]byte, 64<<10)
	for {
		if _, err := w.Write(chunk); err != nil {
			return
		}
	}
}

func nodes(t *testing.T, from, to *missivetest.Host, sink io.Writer) (client, server *missive.Node) {
	// On a simulated host, loopback stands for the host's own address.
	config := missive.Config{Listen: []string{"/ip4/127.0.0.1/udp/0/noise"}}
	client, server = from.Node(t, config), to.Node(t, config)
	server.HandleStream("/bulk", func(_ context.Context, s *missive.Stream) error {
		_, err := io.Copy(sink, s)
		return err
	})
	t.Cleanup(func() { from.Kill() }) // or closing would wait for all that was written
	return client, server
}

func overMissive(t *testing.T, from, to *missivetest.Host, sink io.Writer) (io.Writer, error) {
	client, server := nodes(t, from, to, sink)
	return client.OpenStream(t.Context(), server.Addr(), "/bulk")
}

func overQUIC(t *testing.T, from, to *missivetest.Host, sink io.Writer) (io.Writer, error) {
	security := selfSigned()
	config := &quic.Config{HandshakeIdleTimeout: time.Minute}
	listener := must(quicTransport(t, to).Listen(security, config))
	go func() {
		conn, err := listener.Accept(t.Context())
		if err != nil {
			return
		}
		s, err := conn.AcceptUniStream(t.Context())
		if err == nil {
			io.Copy(sink, s)
		}
	}()
	conn, err := quicTransport(t, from).Dial(t.Context(), listener.Addr(), security, config)
	if err != nil {
		return nil, err
	}
	return conn.OpenUniStream()
}

func quicTransport(t *testing.T, h *missivetest.Host) *quic.Transport {
	socket := must(h.ListenPacket(t.Context(), "udp", "127.0.0.1:0"))
	transport := &quic.Transport{Conn: unfragmented{socket}}
	t.Cleanup(func() {
		transport.Close()
		socket.Close()
	})
	return transport
}

// unfragmented lets quic-go believe that it has forbidden fragmentation, so that
// it discovers the MTU as on a real socket.
type unfragmented struct{ net.PacketConn }

func (unfragmented) SyscallConn() (syscall.RawConn, error) { return anyOption{}, nil }

type anyOption struct{ syscall.RawConn }

func (anyOption) Control(func(fd uintptr)) error { return nil }

func selfSigned() *tls.Config {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	template := new(x509.Certificate)
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	return &tls.Config{
		Certificates:       []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
		InsecureSkipVerify: true,
		NextProtos:         []string{"bulk"},
	}
}
