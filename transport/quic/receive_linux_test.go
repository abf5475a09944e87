package quic

import (
	"bytes"
	"encoding/binary"
	"net"
	"slices"
	"testing"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"github.com/missive/missive/internal/socket/udpsock"
)

func TestJoinedPacketsAreReadAsTheyWereSent(t *testing.T) {
	listen := func() *net.UDPConn {
		c, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = c.Close() })
		_ = c.SetDeadline(time.Now().Add(time.Minute))
		return c
	}
	s := withOffload(systemSocket{UDPConn: listen()}).(*joiningSocket)
	senders := []*net.UDPConn{listen(), listen()}
	batch := make([]ipv4.Message, 4)
	for i := range batch {
		batch[i] = ipv4.Message{Buffers: [][]byte{make([]byte, 1452)}, OOB: make([]byte, 128)}
	}

	joined := false
	// The first run fills a batch. The others are shorter and longer than one, and most end in a short packet.
	for round, run := range []struct{ size, segment int }{{8000, 1000}, {1, 1000}, {2500, 1000}, {13001, 1300}, {4800, 1200}} {
		data := make([]byte, run.size)
		for i := range data {
			data[i] = byte(i % 251)
		}
		from := senders[round%2]
		control := udpsock.AppendControl(nil, udpsock.Option{Level: unix.SOL_UDP, Name: unix.UDP_SEGMENT}, binary.NativeEndian.AppendUint16(nil, uint16(run.segment)))
		if _, _, err := from.WriteMsgUDP(data, control, s.LocalAddr().(*net.UDPAddr)); err != nil {
			t.Skip("this kernel has no segmentation offload:", err)
		}
		for want := slices.Collect(slices.Chunk(data, run.segment)); len(want) > 0; {
			n, err := s.ReadBatch(batch, 0)
			if err != nil || n > len(want) {
				t.Fatalf("run %d: read %d packets of the last %d: %v", round, n, len(want), err)
			}
			for i, p := range batch[:n] {
				if !bytes.Equal(p.Buffers[0][:p.N], want[i]) || p.Addr.String() != from.LocalAddr().String() {
					t.Fatalf("run %d: a wrong packet of %d bytes, from %v", round, p.N, p.Addr)
				}
				joined = joined || udpsock.SegmentSize(p.OOB[:p.NN]) > 0
			}
			want = want[n:]
		}
	}
	if !joined {
		t.Error("the kernel joined no packets")
	}
}
