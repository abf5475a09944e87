package missive_test

// What is acknowledged has arrived, whichever datagram is lost. Each exchange here ends as soon
// as its sender may believe that, so nothing is left to repair a false belief.

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/missivetest"
)

// pastAGrant is a size whose receiver grants more credit while it arrives.
const pastAGrant = 20_000

// loseEach runs an exchange once for each of its datagrams, which that run loses.
func loseEach(t *testing.T, exchange func(*pair)) {
	t.Helper()
	for lost, more := int64(1), true; more; lost++ {
		simulate(t, "udp", clean, func(p *pair) {
			var sent atomic.Int64
			p.net.SetFilter(func(missivetest.Packet) bool { return sent.Add(1) != lost })
			exchange(p)
			more = sent.Load() >= lost
		})
		if t.Failed() {
			t.Fatalf("datagram %d was lost", lost)
		}
	}
}

func (p *pair) wantRead(s io.Reader, want []byte) {
	p.Helper()
	got, err := io.ReadAll(s)
	if err != nil || !bytes.Equal(got, want) {
		p.Errorf("read %d bytes of %d, and then: %v", len(got), len(want), err)
	}
}

// shortly is long enough for what was sent before it to leave in a datagram of its own.
const shortly = time.Millisecond

func TestAStreamEndsWholeWhicheverDatagramIsLost(t *testing.T) {
	question, answer := numbered(0, pastAGrant), numbered(1, 100)
	loseEach(t, func(p *pair) {
		p.bob.HandleStream(proto, func(_ context.Context, s *missive.Stream) error {
			p.wantRead(s, question)
			time.Sleep(shortly)
			_, err := s.Write(answer)
			return err
		})
		s, err := p.alice.OpenStream(p.ctx, p.to, proto)
		must(p, err)
		defer s.Close()
		_, err = s.Write(question)
		must(p, err)
		must(p, s.CloseWrite())
		p.wantRead(s, answer)
	})
}

func TestTheChosenProtocolIsKnownWhicheverDatagramIsLost(t *testing.T) {
	greeting := numbered(0, 100)
	loseEach(t, func(p *pair) {
		p.bob.HandleStream(proto, func(_ context.Context, s *missive.Stream) error {
			time.Sleep(shortly)
			_, err := s.Write(greeting)
			return err
		})
		offer := missive.Offer{Protocol: "/unserved", Alternatives: []missive.Offer{{Protocol: proto}}}
		for range 2 { // with the handshake, and after it
			streams, err := p.alice.OpenStreams(p.ctx, p.to, []missive.Offer{offer})
			must(p, err)
			p.wantRead(streams[0], greeting)
			chosen, err := streams[0].Accepted(p.ctx)
			if err != nil || chosen != proto {
				p.Errorf("the peer chose %q: %v", chosen, err)
			}
			must(p, streams[0].Close())
		}
	})
}

func TestWhatIsFlushedHasArrivedWhicheverDatagramIsLost(t *testing.T) {
	loseEach(t, func(p *pair) {
		s := &sink{t: p}
		p.bob.Handle(proto, func(ctx context.Context, m *missive.Message) error {
			if len(m.Data()) == 0 {
				return m.Reply(make([]byte, pastAGrant))
			}
			return s.handle(ctx, m)
		})
		_, err := p.alice.Request(p.ctx, p.to, proto, nil)
		must(p, err)
		time.Sleep(shortly)
		p.send(numbered(0, 0))
		p.flush()
		p.aliceHost.Kill()
		s.wantAll(1)
	})
}

// The first release takes its records for delivered once they are acknowledged themselves.
func TestWhatWaitsBehindALostGrantIsReadWhenThePeerIsDone(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		read := make(chan struct{})
		p.bob.HandleStream(proto, func(_ context.Context, s *missive.Stream) error {
			defer close(read)
			p.wantRead(s, []byte("all of it"))
			return nil
		})
		s := p.scriptDials()
		s.packet(pathFrame(dataFrame, []byte{0, 0, 1}, encoded(multigramRequest())))
		record := func(id uint64, header *pb.StreamHeader, number uint32, record string) {
			retransmit := append(binary.BigEndian.AppendUint32(nil, number), 0)
			order, credit := retransmit[:4], make([]byte, 5)
			s.packet(pathFrame(dataFrame, multigramFrame(id, header, retransmit, order, credit, uv(uint64(len(record))+1), []byte(record))))
		}
		record(firstTransient, &pb.StreamHeader{Protocol: byName(proto)}, 0, "\x00all")
		record(firstTransient, nil, 2, "\x00 of")
		record(firstTransient, nil, 3, "\x00 it")
		record(firstTransient, nil, 5, "\x04")
		done := &pb.Control{Kind: &pb.Control_ResetChannel{ResetChannel: &pb.Reset{Channel: new(uint64(firstTransient)), Reason: pb.Reset_DONE.Enum()}}}
		record(firstLasting, &pb.StreamHeader{Protocol: byStatic(4), Kind: pb.StreamHeader_CONTROL.Enum()}, 0, "\x00"+string(encoded(done)))
		<-read
	})
}
