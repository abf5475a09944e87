package quic

// The library has the kernel cut up what it sends (GSO), but reads each packet by itself. So its
// socket has the kernel join them (GRO), and cuts them apart again for the library.

import (
	"cmp"
	"net"

	"golang.org/x/net/ipv4"

	"github.com/missive/missive/internal/socket/udpsock"
)

// A joiningSocket begins to join packets once a read has filled the library's batch, so only a
// busy one pays for the large buffers. One goroutine reads it.
type joiningSocket struct {
	systemSocket
	batches *ipv4.PacketConn // reads IPv6 too

	runs   []ipv4.Message // nil until it joins packets
	unread []ipv4.Message // of the runs
	offset int            // in the first of those
}

func withOffload(s systemSocket) net.PacketConn {
	return &joiningSocket{systemSocket: s, batches: ipv4.NewPacketConn(s.UDPConn)}
}

// ReadBatch is what the library reads with, if its socket has it. Each packet has one buffer.
func (s *joiningSocket) ReadBatch(packets []ipv4.Message, flags int) (int, error) {
	if s.runs == nil {
		n, err := s.batches.ReadBatch(packets, flags)
		if n == len(packets) {
			s.startJoining(packets)
		}
		return n, err
	}
	if len(s.unread) == 0 {
		n, err := s.batches.ReadBatch(s.runs, flags)
		if err != nil {
			return 0, err
		}
		s.unread = s.runs[:n]
	}
	n := 0
	for ; n < len(packets) && len(s.unread) > 0; n++ {
		s.cut(&packets[n])
	}
	return n, nil
}

// startJoining makes room for a run in place of each of the library's packets.
func (s *joiningSocket) startJoining(packets []ipv4.Message) {
	for _, p := range packets {
		s.runs = append(s.runs, ipv4.Message{Buffers: [][]byte{make([]byte, udpsock.MaxJoined)}, OOB: make([]byte, len(p.OOB))})
	}
	udpsock.JoinDatagrams(s.UDPConn)
}

// cut moves the next packet to p, with the sender and the control messages of its run.
func (s *joiningSocket) cut(p *ipv4.Message) {
	run := &s.unread[0]
	control := run.OOB[:run.NN]
	end := min(s.offset+cmp.Or(udpsock.SegmentSize(control), run.N), run.N)
	p.N = copy(p.Buffers[0], run.Buffers[0][s.offset:end])
	p.NN = copy(p.OOB, control)
	p.Addr = run.Addr
	s.offset = end
	if end == run.N {
		s.unread = s.unread[1:]
		s.offset = 0
	}
}
