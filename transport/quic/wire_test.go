package quic_test

// A peer that is scripted from docs/wire.md. It takes QUIC and the certificate from
// libraries, and writes and reads everything above those by hand.

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/hex"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	manet "github.com/multiformats/go-multiaddr/net"
	"github.com/quic-go/quic-go"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/socket/certificate"
	"github.com/missive/missive/missivetest"
)

const (
	// The initiator, multiplexed, with only static id 9.
	request = "08  0801 1001 1a021009"
	// Each is a length and then: /echo, messages, the channel, what is waived.
	reliableHeader   = "0f  0a070a052f6563686f 800101 880104"
	unreliableHeader = "12  0a070a052f6563686f 800101 880108 900101"
	// Frame, receipt (counted), credit, pack, and request 7 with "hi".
	requestFrame = "0b 02 0000000005 05 01076869"
	// The channel, order, credit, pack, and the same record.
	requestDatagram = "08 00000000 0000000005 05 01076869"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func unhex(text string) []byte { return must(hex.DecodeString(strings.ReplaceAll(text, " ", ""))) }

type script struct {
	*testing.T
	ctx      context.Context
	net      *missivetest.Network
	node     *missive.Node
	self     missive.Addr
	conn     *quic.Conn
	response []byte
}

// unbuffered keeps the library from warning of a simulated socket's buffers.
type unbuffered struct{ net.PacketConn }

func (unbuffered) SetReadBuffer(int) error  { return nil }
func (unbuffered) SetWriteBuffer(int) error { return nil }

// negotiated runs test with a connection to a node that echoes.
func negotiated(t *testing.T, test func(*script)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		s := &script{T: t, ctx: ctx, net: missivetest.NewNetwork(missivetest.Link{Delay: time.Millisecond})}
		s.node = s.net.Host().Node(t, missive.Config{Listen: []string{"/ip4/127.0.0.1/udp/0/quic-v1"}, Table: missive.PrivateTable})
		s.node.Handle("/echo", func(_ context.Context, m *missive.Message) error { return m.Reply(m.Data()) })
		key, _, _ := crypto.GenerateEd25519Key(nil)
		s.self = missive.AddrOf(must(peer.IDFromPrivateKey(key)))
		socket := unbuffered{must(s.net.Host().ListenPacket(ctx, "udp4", "0.0.0.0:0"))}
		defer socket.Close()
		transport := &quic.Transport{Conn: socket}
		defer transport.Close()
		to := must(manet.ToNetAddr(s.node.Addr().Multiaddrs()[0][:2]))
		s.conn = must(transport.Dial(ctx, to, must(certificate.Config(key, "/multiselect/2.0.0")()), &quic.Config{EnableDatagrams: true}))
		defer s.conn.CloseWithError(0, "")
		s.response = s.open(unhex(request)).block()
		test(s)
	})
}

type stream struct {
	*quic.Stream
	in *bufio.Reader
}

func reading(q *quic.Stream) stream {
	q.SetDeadline(time.Now().Add(time.Second))
	return stream{q, bufio.NewReader(q)}
}

func (s *script) open(data []byte) stream {
	st := reading(must(s.conn.OpenStream()))
	must(st.Write(data))
	return st
}

// block reads a length and what follows, and returns both.
func (st stream) block() []byte {
	size := must(binary.ReadUvarint(st.in))
	data := make([]byte, size)
	must(io.ReadFull(st.in, data))
	return append(binary.AppendUvarint(nil, size), data...)
}

// want compares in any order.
func (s *script) want(got [][]byte, want ...string) {
	s.Helper()
	for _, golden := range want {
		if !slices.ContainsFunc(got, func(data []byte) bool { return slices.Equal(data, unhex(golden)) }) {
			s.Errorf("got % x\nwant %s", got, golden)
		}
	}
}

func TestWireResponse(t *testing.T) {
	negotiated(t, func(s *script) {
		// Static id 9, an empty table, OK, and the instance, whose 8 bytes are random.
		s.want([][]byte{s.response[:len(s.response)-8]}, "12  0a021009 1200 1801 8101")
	})
}

func TestWireChannelOnAStream(t *testing.T) {
	negotiated(t, func(s *script) {
		st := s.open(unhex(reliableHeader + requestFrame))
		s.want([][]byte{st.block()}, "0e  0a070a052f6563686f 1801 880104")
		s.want([][]byte{st.block(), st.block()}, "0b 02 0000000005 05 02076869", "02 03 01") // the reply, and a receipt

		// The node's own channel is the responder's first.
		if err := s.node.Send(s.ctx, s.self, "/note", []byte("hi")); err != nil {
			s.Fatal(err)
		}
		st = reading(must(s.conn.AcceptStream(s.ctx)))
		s.want([][]byte{st.block()}, "0f  0a070a052f6e6f7465 800101 880105")
		s.want([][]byte{st.block()}, "0a 02 0000000004 04 006869")
		must(st.Write(unhex("0e  0a070a052f6e6f7465 1801 880105" + "02 03 01")))
		if err := s.node.Flush(s.ctx); err != nil {
			s.Error(err)
		}
	})
}

func TestWireChannelOnDatagrams(t *testing.T) {
	negotiated(t, func(s *script) {
		s.want([][]byte{s.open(unhex(unreliableHeader)).block()}, "0e  0a070a052f6563686f 1801 880108")
		s.conn.SendDatagram(unhex(requestDatagram))
		s.want([][]byte{must(s.conn.ReceiveDatagram(s.ctx))}, "08 00000000 0000000005 05 02076869")

		for _, options := range [][]missive.Option{{missive.Unreliable}, {missive.Unreliable, missive.Unordered}} {
			if err := s.node.Send(s.ctx, s.self, "/note", []byte("hi"), options...); err != nil {
				s.Fatal(err)
			}
			time.Sleep(10 * time.Millisecond)
		}
		for _, c := range []struct{ id, waived, datagram string }{
			{"05", "01", "05 00000000 0000000004 04 006869"},
			{"09", "03", "09 0000000004 04 006869"},
		} {
			st := reading(must(s.conn.AcceptStream(s.ctx)))
			s.want([][]byte{st.block()}, "12  0a070a052f6e6f7465 800101 8801"+c.id+"9001"+c.waived)
			must(st.Write(unhex("0e  0a070a052f6e6f7465 1801 8801" + c.id)))
			s.want([][]byte{must(s.conn.ReceiveDatagram(s.ctx))}, c.datagram)
		}
	})
}

// Whatever comes on a stream or in a datagram, the node serves others, and leaves nothing behind.
func FuzzChannels(f *testing.F) {
	f.Add(unhex(reliableHeader+requestFrame), unhex(requestDatagram))
	f.Add(unhex(unreliableHeader+requestFrame), unhex("08 00000000 0000000005 00 00 ff01 00 01 aa"))
	f.Add(unhex(reliableHeader+"ffffff7f"), unhex("08 00"))
	f.Add(unhex("0e 0a070a052f6563686f 1801 880105"), unhex("ffffffffffffffffffff"))
	f.Add(unhex("ff7f"), []byte{})
	f.Fuzz(func(t *testing.T, onStream, datagram []byte) {
		negotiated(t, func(s *script) {
			s.open(unhex(unreliableHeader)).block()
			reading(must(s.conn.OpenStream())).Write(onStream)
			s.conn.SendDatagram(datagram)
			time.Sleep(15 * time.Second)
			other := s.net.Host().Node(s.T, missive.Config{})
			if reply, err := other.Request(s.ctx, s.node.Addr(), "/echo", []byte("hi")); string(reply) != "hi" {
				s.Errorf("another peer got %q: %v", reply, err)
			}
			s.conn.CloseWithError(0, "")
			time.Sleep(time.Second)
			if len(s.node.Stats().Conns) != 1 {
				s.Errorf("the node has %+v", s.node.Stats().Conns)
			}
		})
	})
}
