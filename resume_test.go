package missive_test

// Who may resume a session, and what it costs to break the rules of paths. The peers here are
// scripted, and alice is a bystander.

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/layer/bond"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const resumersInstance = 0x0102030405060708

// A resumer is a scripted peer whose session with bob takes more paths.
type resumer struct {
	*pair
	node              *missive.Node // lends its key and its router
	first             *script
	session, instance uint64 // the session's id, and bob's instance
}

// newResumer begins a session over TCP, with a channel that has echoed once.
func (p *pair) newResumer() *resumer {
	p.Helper()
	r := &resumer{pair: p, node: newNode(p, missive.Config{Network: p.net.Host()})}
	r.first = p.dialAs(r.node, "tcp")
	response := r.first.exchange(pathsRequest())
	r.session, r.instance = response.GetSession(), response.GetInstance()
	if r.session == 0 {
		p.Fatalf("no new session: %v", response)
	}
	r.first.open(firstLasting, messagesOn(byName("/echo")))
	r.first.wantEcho(firstLasting)
	return r
}

// dialAs is scriptDials with a node's key, and over either transport.
func (p *pair) dialAs(n *missive.Node, transport string) *script {
	p.Helper()
	need := noiseOnly
	if transport == "udp" {
		need.Props = message.Encrypted
	}
	var conn net.Conn
	_, err := n.Router().Dial(p.ctx, over(transport, p.to).Multiaddrs(), need, func(c *route.Chain) error {
		conn = c.Pipe()
		return nil
	})
	must(p, err)
	return p.scripted(conn)
}

func pathsRequest() *pb.ConnectionRequest {
	request := multigramRequest()
	request.Features, request.Instance = new(uint32(15)), new(uint64(resumersInstance))
	return request
}

func (r *resumer) resumption() *pb.ConnectionRequest {
	request := pathsRequest()
	request.Resumes = new(r.session)
	return request
}

// addPath resumes the session over TCP.
func (r *resumer) addPath() *script {
	r.Helper()
	s := r.dialAs(r.node, "tcp")
	if response := s.exchange(r.resumption()); response.GetSession() != r.session {
		r.Fatalf("not resumed: %v", response)
	}
	return s
}

func (r *resumer) wantPaths(want int) {
	r.Helper()
	paths := slices.DeleteFunc(r.bob.Stats().Paths, func(path missive.Path) bool { return path.Peer != r.node.ID() })
	if len(paths) != want {
		r.Fatalf("want %d paths, got %+v", want, paths)
	}
}

// wantRefusal checks that a request is refused, and its connection ended.
func (s *script) wantRefusal(request *pb.ConnectionRequest, want pb.ConnectionResponse_Status) {
	s.Helper()
	if response := s.exchange(request); response.GetStatus() != want || response.Session != nil {
		s.Fatalf("want %v, got %v", want, response)
	}
	s.wantEnd(2 * time.Second)
}

func resuming(channel uint64) *pb.StreamHeader {
	return &pb.StreamHeader{Protocol: byStatic(4), Resumes: &channel}
}

func signalsHeader() *pb.StreamHeader {
	return &pb.StreamHeader{Protocol: byStatic(4), Kind: pb.StreamHeader_PATH.Enum()}
}

// signal opens a channel for signals, and sends one.
func (s *script) signal(id uint64, signal ...byte) {
	s.Helper()
	s.open(id, signalsHeader())
	s.write(delimited([]byte{1}, multigramFrame(id, nil, signal)))
}

// besideAlice runs test while alice writes a stream to bob. She must notice nothing.
func besideAlice(t *testing.T, test func(*resumer), adjust ...func(alice, bob *missive.Config)) {
	t.Helper()
	among(t, clean, []string{"udp", "tcp"}, func(p *pair) {
		f := p.startPacedFlow(p.alice, 512, 10*time.Millisecond)
		time.Sleep(2 * rtt)
		p.wantSilence(rtt, f.silenceDuring(time.Second, func() { test(p.newResumer()) }))
		p.wantPath("udp", "first")
		p.ask()
	}, adjust...)
}

func TestOnlyTheSamePeerAndProcessCanResume(t *testing.T) {
	for name, c := range map[string]struct {
		otherKey bool
		edit     func(*resumer, *pb.ConnectionRequest)
	}{
		"another peer":       {true, func(*resumer, *pb.ConnectionRequest) {}},
		"another instance":   {false, func(_ *resumer, q *pb.ConnectionRequest) { *q.Instance++ }},
		"no instance":        {false, func(_ *resumer, q *pb.ConnectionRequest) { q.Instance = nil }},
		"an unknown session": {false, func(_ *resumer, q *pb.ConnectionRequest) { *q.Resumes += 2 }},
		"another instance that would begin it": {false, func(r *resumer, q *pb.ConnectionRequest) {
			*q.Instance++
			q.BeginsAt = &r.instance
		}},
		"a session to begin at another process": {false, func(r *resumer, q *pb.ConnectionRequest) {
			*q.Resumes += 2
			q.BeginsAt = new(r.instance + 1)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			besideAlice(t, func(r *resumer) {
				from, request := r.node, r.resumption()
				if c.otherKey {
					from = newNode(r, missive.Config{Network: r.net.Host()})
				}
				c.edit(r, request)
				r.dialAs(from, "tcp").wantRefusal(request, pb.ConnectionResponse_ERR_NO_SESSION)
				r.wantPaths(1)
				r.first.wantEcho(firstLasting)
				r.addPath()
			})
		})
	}
}

func TestAnotherPeerThatBeginsTheSameIDHasASessionOfItsOwn(t *testing.T) {
	besideAlice(t, func(r *resumer) {
		s, request := r.dialAs(newNode(r, missive.Config{Network: r.net.Host()}), "tcp"), r.resumption()
		request.BeginsAt = &r.instance
		if response := s.exchange(request); response.GetStatus() != pb.ConnectionResponse_OK || response.BeganOn == nil {
			r.Fatalf("got %v", response)
		}
		s.open(firstTransient, resuming(firstLasting)) // the resumer's channel
		s.wantEnd(2 * rtt)
		r.wantPaths(1)
		r.first.wantEcho(firstLasting)
		r.addPath() // the end of the namesake is not its own
	})
}

func TestASessionThatHasEndedIsNotResumedOrBegunAgain(t *testing.T) {
	for name, end := range map[string]func(*resumer){
		"by the node": func(r *resumer) { must(r, r.bob.Disconnect(r.node.ID())) },
		"by a goodbye": func(r *resumer) {
			r.first.signal(firstTransient, 2)
			r.first.conn.Close()
		},
		"by the timeout": func(r *resumer) {
			r.first.conn.Close()
			time.Sleep(21 * time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			besideAlice(t, func(r *resumer) {
				end(r)
				request := r.resumption()
				r.dialAs(r.node, "tcp").wantRefusal(request, pb.ConnectionResponse_ERR_NO_SESSION)
				request.BeginsAt = &r.instance
				r.dialAs(r.node, "tcp").wantRefusal(request, pb.ConnectionResponse_ERR_NO_SESSION)
				r.wantPaths(0)
			})
		})
	}
}

func TestAResumptionCarriesNoEarlyData(t *testing.T) {
	besideAlice(t, func(r *resumer) {
		request := r.resumption()
		request.StreamRequests = []*pb.StreamHeader{messagesOn(byName("/echo"))}
		r.dialAs(r.node, "tcp").wantRefusal(request, pb.ConnectionResponse_ERR_INVALID_REQUEST)
		r.first.wantEcho(firstLasting)
	})
}

func TestAPeerThatIsNoLongerAdmittedCannotResume(t *testing.T) {
	var banned atomic.Value
	besideAlice(t, func(r *resumer) {
		banned.Store(r.node.ID())
		r.dialAs(r.node, "tcp").wantRefusal(r.resumption(), pb.ConnectionResponse_ERR_I_DONT_LIKE_YOU)
		r.wantPaths(1)
	}, func(_, bob *missive.Config) {
		bob.Admit = func(id peer.ID) error {
			if banned.Load() == id {
				return errors.New("banned")
			}
			return nil
		}
	})
}

// Nothing that it has acknowledged can be trusted then, so its session ends with all its paths.
func TestAPeerThatLiesOnASecondPathLosesOnlyItsOwnSession(t *testing.T) {
	const leg, nextLeg = firstTransient, firstTransient + 4
	for name, lie := range map[string]func(*script){
		"it resumes a channel that never was": func(s *script) { s.open(leg, resuming(secondLasting)) },
		"it resumes one that bob never opened": func(s *script) {
			header := resuming(secondLasting | 1)
			header.Origin = pb.StreamHeader_BYTES.Enum()
			s.open(leg, header)
		},
		"it resumes a channel twice": func(s *script) {
			s.open(leg, resuming(firstLasting))
			s.open(nextLeg, resuming(firstLasting))
		},
		"it resumes far beyond the window": func(s *script) {
			s.open(leg, resuming(firstLasting))
			s.write(delimited([]byte{1}, multigramFrame(leg, nil, []byte{0, 1, 0, 0, 0})))
		},
		"a leg with an id of bob's": func(s *script) { s.open(leg|1, resuming(firstLasting)) },
		"a receipt for too much":    func(s *script) { s.write(delimited(uv(3, 3))) },
		"an empty signal":           func(s *script) { s.signal(leg) },
		"a move with no reason":     func(s *script) { s.signal(leg, 1) },
		"a move with no number":     func(s *script) { s.signal(leg, 1, 1) },
		"a move with half a number": func(s *script) { s.signal(leg, 1, 1, 0x80) },
		"two channels for signals": func(s *script) {
			s.open(leg, signalsHeader())
			s.open(nextLeg, signalsHeader())
		},
	} {
		t.Run(name, func(t *testing.T) {
			besideAlice(t, func(r *resumer) {
				second := r.addPath()
				r.first.wantEcho(firstLasting)
				r.wantPaths(2)
				lie(second)
				second.wantEnd(2 * rtt)
				r.wantEnded()
			})
		})
	}
	t.Run("an ack of packets that were not sent", func(t *testing.T) {
		besideAlice(t, func(r *resumer) {
			second := r.dialAs(r.node, "udp")
			second.packet(pathFrame(dataFrame, []byte{0, 0, 1}, encoded(r.resumption())))
			second.awaitFrame(dataFrame, "\x00\x00\x01")
			r.wantPaths(2)
			second.packet(pathFrame(ackFrame, uv(0, 1000, 1)))
			r.wantEnded()
		})
	})
}

func (r *resumer) wantEnded() {
	r.Helper()
	r.first.wantEnd(2 * rtt)
	r.wantPaths(0)
	r.dialAs(r.node, "tcp").wantRefusal(r.resumption(), pb.ConnectionResponse_ERR_NO_SESSION)
}

func TestSignalsOfALaterVersionAreSkipped(t *testing.T) {
	besideAlice(t, func(r *resumer) {
		second := r.addPath()
		second.signal(firstTransient, 99, 1, 2, 3)
		r.first.wantEcho(firstLasting)
		if drops := r.bob.Stats().Drops; drops["unknown_frame"] != 1 {
			r.Errorf("the drops are %v", drops)
		}
		second.write(delimited([]byte{1}, multigramFrame(firstTransient, nil, []byte{1, 99, 1})))
		time.Sleep(rtt)
		if path := pathOf(r.bob, r.node); path.Reason != "failover" {
			r.Errorf("after a move for an unknown reason: %+v", path)
		}
	})
}

func TestASessionHasOnlySoManyPaths(t *testing.T) {
	besideAlice(t, func(r *resumer) {
		var added []*script
		for range 3 * bond.MaxPaths {
			added = append(added, r.addPath())
			r.wantPaths(min(1+len(added), bond.MaxPaths))
		}
		for _, s := range added[:len(added)-(bond.MaxPaths-1)] {
			s.wantEnd(rtt)
		}
		r.first.wantEcho(firstLasting)
		r.newResumer() // they have taken no slot
	}, func(_, bob *missive.Config) { bob.Limits.Conns = 4 })
}

func TestASessionKeepsItsSlotUntilItEnds(t *testing.T) {
	among(t, clean, []string{"tcp"}, func(p *pair) {
		r := p.newResumer()
		second := r.addPath()
		r.first.conn.Close()
		p.newResumer()
		_, err := p.alice.Request(p.ctx, p.to, "/echo", nil)
		wantIs(p, err, missive.ErrLimit)
		second.signal(firstTransient, 2)
		second.conn.Close()
		time.Sleep(rtt)
		p.ask()
	}, func(_, bob *missive.Config) { bob.Limits.Conns = 2 })
}

func TestChannelsAreLimitedOnAllPathsTogether(t *testing.T) {
	besideAlice(t, func(r *resumer) {
		second := r.addPath()
		for n := range uint64(8) {
			header := messagesOn(byName("/echo"))
			header.Resumes, header.Origin = new(secondLasting+4*n), pb.StreamHeader_BYTES.Enum()
			second.open(firstTransient+4*n, header)
		}
		time.Sleep(rtt)
		if drops := r.bob.Stats().Drops; drops["stream_limit"] != 5 { // of nine
			r.Errorf("the drops are %v", drops)
		}
	}, func(_, bob *missive.Config) { bob.Limits.Channels = 4 })
}

// wantFrame acknowledges what the node sends up to its next frame of multigram, and checks that.
func (s *script) wantFrame(want string) {
	s.Helper()
	for {
		frame := s.block()
		if frame[0] == 2 {
			s.counted++
			s.conn.Write(delimited(uv(3, s.counted))) // the node may have finished with us
		}
		if frame[0] <= 2 {
			s.wantHex(frame[1:], want)
			return
		}
	}
}

func (s *script) writeHex(format string, args ...any) {
	s.Helper()
	data, err := hex.DecodeString(strings.ReplaceAll(fmt.Sprintf(format, args...), " ", ""))
	must(s, err)
	s.write(delimited(data))
}

func TestWirePaths(t *testing.T) {
	among(t, clean, []string{"tcp"}, func(p *pair) {
		// An initiator, multiplexed, with multigram; its features, and its instance.
		const request = "0801 1001 1a021001 780f 8101 0807060504030201"
		node := newNode(p, missive.Config{Network: p.net.Host()})
		exchange := func(more string, args ...any) (*script, []byte) {
			s := p.dialAs(node, "tcp")
			s.writeHex(request+more, args...)
			response := s.block()
			if response[0] == 0x0a { // the muxer, and the table
				response = response[6+response[5]:]
			}
			return s, response
		}
		first, response := exchange("")
		instance, session := response[6:14], response[16:]
		first.wantHex(response, fmt.Sprintf("1801 780f 8101 %x 8901 %x", instance, session[:8]))

		// Channel 4 starts bare: credit and pack, as if it could not move.
		first.writeHex("01 09 0c 0a070a052f6563686f 800101")
		first.writeHex("01 08 00 00000005 05 0100 6869")
		first.wantFrame("09 0b 0a070a052f6563686f 1801")
		first.wantFrame("08 00 00000005 05 0200 6869")

		_, response = exchange("9101 0300000000000000")
		first.wantHex(response, fmt.Sprintf("18c901 220f %x 8101 %x", "no such session", instance))
		second, response := exchange("9101 %x", session)
		second.wantHex(response, fmt.Sprintf("1801 780f 8101 %x 8901 %x", instance, session))

		// Bob probes the new path, on a channel for signals: 7.
		second.wantFrame("0f 07 0a021004 800104")
		second.wantFrame("0e 00")
		second.writeHex("01 0f 06 0a021004 1801")

		// Ours is 6: a probe, which gets only its receipt; then move 1, for the reason "lan".
		second.writeHex("01 0d 07 0a021004 800104")
		second.wantFrame("0d 06 0a021004 1801")
		second.writeHex("02 0c 00 0000")
		second.wantHex(second.block(), "03 01")
		second.writeHex("01 0c 01 04 01")

		// Leg 10 resumes channel 4, with the numbers of retransmit and order. Frame 0 is a repeat.
		second.writeHex("01 15 07 0a021004 c80104")
		second.wantFrame("15 0b 0a070a052f6563686f 1801")
		second.writeHex("01 14 00000000 00 00000000 00 00000005 05 0100 6869")
		second.writeHex("01 14 00000001 00 00000001 00 0000000a 05 0101 686f")
		second.wantFrame("14 00000001 00 00000001 00 0000000a 05 0201 686f")
		if path := pathOf(p.bob, node); path.Reason != "lan" {
			p.Errorf("after the move: %+v", path)
		}

		// Leg 14 is the first that bob hears of channel 8, which was opened on a byte stream.
		second.writeHex("01 1d 12 0a070a052f6563686f 800101 c80108 d00102")
		second.writeHex("01 1c 00000000 00 00000000 00 00000005 05 0100 6869")
		second.wantFrame("1d 0b 0a070a052f6563686f 1801")
		second.wantHex(second.block(), "02 1c 00000000 00 00000000 00 00000005 05 0200 6869")

		// That has no receipt, so bob probes. When the path ends he resumes the channel on
		// leg 11 of the first, and signals move 2 on 15, for the reason "failover".
		second.wantHex(second.block(), "02 0e 00")
		second.conn.Close()
		first.wantFrame("17 0c 0a070a052f6563686f c80108")
		first.wantFrame("16 00000000 00 00000000 00 00000005 05 0200 6869")
		first.wantFrame("1f 07 0a021004 800104")
		first.wantFrame("1e 01 01 02")
		first.writeHex("01 17 06 0a021004 1801")
		time.Sleep(rtt)
		must(p, p.bob.Disconnect(node.ID()))
		first.wantFrame("1e 02")

		// A session that bob has never had begins, if the request names his instance.
		_, response = exchange("9101 0300000000000000 9901 %x", instance)
		binding := response[len(response)-32:]
		first.wantHex(response, fmt.Sprintf("1801 780f 8101 %x 8901 0300000000000000 9201 20 %x", instance, binding))
	})
}
