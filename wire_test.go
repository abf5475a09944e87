package missive_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/route"
)

// onWire runs a case over TCP, where bob serves /echo.
func onWire(t *testing.T, name string, test func(*pair), adjust ...func(alice, bob *missive.Config)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		simulate(t, "tcp", clean, func(p *pair) { p.bob.Handle("/echo", echo); test(p) }, adjust...)
	})
}

// unnoticed runs a case while alice has a connection to bob, which must outlive it.
func unnoticed(t *testing.T, name string, test func(*script), adjust ...func(alice, bob *missive.Config)) {
	t.Helper()
	onWire(t, name, func(p *pair) {
		p.ask()
		test(p.scriptDials())
		if took := p.ask(); took != rtt {
			p.Errorf("another peer's request then took %v", took)
		}
	}, adjust...)
}

// The first scenario of the multiselect 2 proposal.
func TestWireOptimisticStreams(t *testing.T) {
	onWire(t, "mplex", func(p *pair) {
		p.bob.HandleStream("/dht/1", answer("closer peers"))
		to, tapes := p.tapped()
		streams, err := p.alice.OpenStreams(p.ctx, to, []missive.Offer{
			{Protocol: "/ipfs/id/1.0.0"},
			{Protocol: "/ipfs/id/push/1.0.0", Payload: []byte{0}, OneWay: true},
			{Protocol: "/dht/1", Payload: []byte("find")},
		})
		must(p, err)
		for _, s := range []*missive.Stream{streams[0], streams[2]} {
			_, err := io.ReadAll(s)
			must(p, errors.Join(err, s.Close()))
		}
		must(p, errors.Join(p.alice.Flush(p.ctx), p.alice.Close()))

		alices, bobs := tapes()
		request := readMessage(alices, new(pb.ConnectionRequest))
		alices.wantProto(request, &pb.ConnectionRequest{
			IsInitiator: new(true), ConnType: pb.ConnectionType_MULTIPLEXED.Enum(),
			SupportedMuxers: []*pb.ProtocolId{byStatic(2), byStatic(3)},
			StreamRequests: []*pb.StreamHeader{
				{Protocol: byStatic(5), Channel: new(uint64(6))},
				{Protocol: byStatic(6), Channel: new(uint64(10)), InitialPayload: []byte{0}, OneWay: new(true)},
				{Protocol: byName("/dht/1"), Channel: new(uint64(14)), InitialPayload: []byte("find")},
			},
			SupportedProtos: new(pb.ProtocolTable), Instance: request.Instance, Features: new(uint32(255)),
		})
		response := readMessage(bobs, new(pb.ConnectionResponse))
		bobs.wantProto(response, &pb.ConnectionResponse{
			Status: pb.ConnectionResponse_OK.Enum(), Muxer: byStatic(3), Instance: response.Instance, Session: response.Session, Features: new(uint32(255)),
			Protos: &pb.ProtocolTable{Protos: []*pb.ProtocolId{
				{Name: new("/echo"), EphemeralId: new(int64(1))}, {Name: new("/dht/1"), EphemeralId: new(int64(2))},
				byName("/ipfs/id/1.0.0"), byName("/ipfs/id/push/1.0.0"),
			}},
		})
		opened := map[uint64]string{} // what bob wrote on each stream that he opened
		for bobs.more() {
			if tag, body := bobs.number(), bobs.block(); tag&7 == 0 || tag&7 == 2 {
				opened[tag>>3] += string(body)
			}
		}
		want := map[uint64]*pb.ProtocolId{6: byStatic(5), 14: byName("/dht/1")}
		for _, data := range opened {
			header := readMessage(p.replaying([]byte(data)), new(pb.StreamHeader))
			if header.GetKind() == pb.StreamHeader_CONTROL {
				continue
			}
			bobs.wantProto(header, &pb.StreamHeader{Protocol: want[header.GetChannel()], IsResponse: new(true), Channel: header.Channel})
			delete(want, header.GetChannel())
			if strings.Contains(data, "closer peers") != (header.GetChannel() == 14) {
				p.Errorf("channel %d carried %q", header.GetChannel(), data)
			}
		}
		if len(want) > 0 {
			p.Errorf("no stream was opened for %v", want)
		}
	}, muxers([]missive.Muxer{missive.Yamux, missive.Mplex}, []missive.Muxer{missive.Mplex, missive.Yamux}))
}

// The second.
func TestWireSingleStream(t *testing.T) {
	onWire(t, "fetch", func(p *pair) {
		p.bob.HandleStream("/fetch/1", answer("value"))
		to, tapes := p.tapped()
		s, err := p.alice.OpenSingleStream(p.ctx, to, missive.Offer{Protocol: "/fetch/1", Payload: []byte("key")})
		must(p, err)
		_, err = io.ReadAll(s)
		must(p, errors.Join(err, s.Close()))
		start := time.Now()
		alices, bobs := tapes()
		if took := time.Since(start); took > 3*rtt {
			p.Errorf("the connection stayed open for %v", took)
		}
		request := readMessage(alices, new(pb.ConnectionRequest))
		alices.wantProto(request, &pb.ConnectionRequest{
			IsInitiator: new(true), ConnType: pb.ConnectionType_SINGLE_STREAM.Enum(), Instance: request.Instance, Features: new(uint32(255)),
			StreamRequests: []*pb.StreamHeader{{Protocol: byName("/fetch/1"), InitialPayload: []byte("key"), Channel: new(uint64(6))}},
		})
		rest, _ := io.ReadAll(alices.in)
		alices.wantHex(rest, "00 00")
		all, _ := io.ReadAll(bobs.in) // OK and no muxer; the header; the value; the end; closed
		bobs.wantHex(all, "02 1801  0e 0a0a0a082f66657463682f31 1801  05 76616c7565  00  00")
	})
}

func TestWireProtocolIDs(t *testing.T) {
	onWire(t, "understood", func(p *pair) {
		p.bob.Handle("/perf/1.0.0", echo)
		s, request := p.scriptDials(), multigramRequest()
		request.SupportedMuxers = []*pb.ProtocolId{byStatic(900), byName("/newer"), byName("/multigram/1.0.0")}
		response := s.exchange(extended(request))
		s.wantProto(response.GetMuxer(), byStatic(1))
		ephemeral := response.GetProtos().GetProtos()[0].GetEphemeralId()
		for i, id := range []*pb.ProtocolId{byName("/echo"), byStatic(8), byEphemeral(ephemeral), {Name: new("/echo"), StaticId: new(int64(900))}} {
			channel := uint64(i+1) << 2
			s.open(channel, extended(messagesOn(id)))
			s.wantProto(s.awaitHeader().header, &pb.StreamHeader{Protocol: id, IsResponse: new(true)})
			s.wantEcho(channel)
		}
	})
	onWire(t, "used", func(p *pair) {
		to, accept := p.scriptListens()
		send := func(protocol string) { go p.alice.Send(p.ctx, to, protocol, nil) }
		send("/first")
		s := accept()
		s.wantProto(readMessage(s, new(pb.ConnectionRequest)).GetStreamRequests()[0].GetProtocol(), byName("/first"))
		table := func(name string, id int64) *pb.ProtocolTable {
			return extended(&pb.ProtocolTable{Protos: []*pb.ProtocolId{extended(&pb.ProtocolId{Name: &name, EphemeralId: &id})}})
		}
		wantID := func(protocol string, want *pb.ProtocolId) {
			p.Helper()
			time.Sleep(rtt)
			send(protocol)
			h := s.await(func(h channelFrame) bool { return h.header != nil && !h.header.GetIsResponse() })
			s.wantProto(h.header, messagesOn(want))
		}
		s.write(delimited(encoded(extended(&pb.ConnectionResponse{Status: pb.ConnectionResponse_OK.Enum(), Muxer: byStatic(1), Protos: table("/listed", 77)}))))
		wantID("/listed", byEphemeral(77))
		wantID("/unlisted", byName("/unlisted"))
		wantID("/ipfs/ping/1.0.0", byStatic(7))
		s.open(5, &pb.StreamHeader{Protocol: byStatic(4), Kind: pb.StreamHeader_CONTROL.Enum()})
		s.record(5, "\x00"+string(encoded(extended(&pb.Control{Kind: &pb.Control_Table{Table: table("/pushed", 78)}}))))
		wantID("/pushed", byEphemeral(78))
	})
	onWire(t, "a cut table", func(p *pair) {
		for i := range 1000 {
			p.bob.Handle(fmt.Sprint("/", i), echo)
		}
		request := multigramRequest(messagesOn(byName("/998")))
		request.SupportedProtos = &pb.ProtocolTable{Protos: []*pb.ProtocolId{byName("/999")}}
		table := p.scriptDials().exchange(request).GetProtos()
		for _, name := range []string{"/998", "/999"} {
			if !slices.ContainsFunc(table.GetProtos(), func(id *pb.ProtocolId) bool { return id.GetName() == name && id.GetEphemeralId() > 0 }) {
				p.Errorf("no ephemeral id for %s", name)
			}
		}
		if table.GetIsComplete() || len(table.GetProtos()) > 512 {
			p.Errorf("%d protocols, complete: %v", len(table.GetProtos()), table.GetIsComplete())
		}
	}, func(_, bob *missive.Config) { bob.Table = missive.CompleteTable })
	onWire(t, "private", func(p *pair) {
		p.bob.Handle("/secret", echo)
		s := p.scriptDials()
		s.wantProto(s.exchange(multigramRequest(messagesOn(byName("/echo")))).GetProtos(), &pb.ProtocolTable{Protos: []*pb.ProtocolId{byName("/echo")}})
		p.bob.Handle("/another", echo) // a push would come before the reset
		s.open(secondLasting, messagesOn(byEphemeral(2)))
		if reset := s.awaitReset(); reset.GetReason() != pb.Reset_INVALID {
			p.Errorf("a guessed id got %v", reset)
		}
	}, func(_, bob *missive.Config) { bob.Table = missive.PrivateTable })
}

func TestWireControlMessages(t *testing.T) {
	onWire(t, "sent", func(p *pair) {
		s := p.scriptDials()
		s.exchange(multigramRequest())
		p.bob.Handle("/b", echo)
		h := s.await(func(h channelFrame) bool { return h.header != nil })
		s.wantHex(multigramFrame(h.id, h.header), "0b 0a 0a021004 800103 a00102")
		s.wantHex(s.awaitControl(), "2215 0a09 0a052f6563686f 1801 0a06 0a022f62 1802 1001") // a complete table
		p.bob.Handle("/echo", nil)
		s.wantHex(s.awaitControl(), "220a 0a06 0a022f62 1802 1001")
		s.open(firstLasting, messagesOn(byEphemeral(1)))
		s.wantHex(s.awaitControl(), "0a04 0804 1001") // unsupported
	}, func(_, bob *missive.Config) { bob.Table = missive.CompleteTable })

	onWire(t, "cancel", func(p *pair) {
		to, accept := p.scriptListens()
		ctx, cancel := context.WithTimeout(p.ctx, time.Second)
		defer cancel()
		go p.alice.Request(ctx, to, proto, nil)
		s := accept()
		s.block()
		s.write(delimited(encoded(&pb.ConnectionResponse{Status: pb.ConnectionResponse_OK.Enum(), Muxer: byStatic(1)})))
		s.wantHex(s.awaitControl(), "1204 0804 1000")
	})

	onWire(t, "from a newer version", func(p *pair) {
		p.bob.Handle("/wait", func(ctx context.Context, _ *missive.Message) error { <-ctx.Done(); return errors.New("cancelled") })
		const echoing, waiting, control = 4, 8, 12
		s := p.scriptDials()
		s.exchange(multigramRequest(messagesOn(byName("/echo")), messagesOn(byName("/wait"))))
		s.open(control, &pb.StreamHeader{Protocol: byStatic(4), Kind: pb.StreamHeader_CONTROL.Enum()})
		sendControl := func(c *pb.Control) { s.record(control, "\x00"+string(encoded(extended(c)))) }

		sendControl(new(pb.Control))
		s.record(control, "\x63record")
		s.record(echoing, "\x63record")
		s.write(delimited([]byte{1}, multigramFrame(echoing, nil, []byte("\x63credit"))))
		s.write(delimited([]byte("\x63receipt")))
		s.wantEcho(echoing)
		if drops := p.bob.Stats().Drops; drops["unknown_frame"] != 5 {
			p.Errorf("drops: %v", drops)
		}

		s.record(waiting, "\x01\x00")
		time.Sleep(rtt)
		sendControl(&pb.Control{Kind: &pb.Control_Cancel{Cancel: extended(&pb.Cancel{Channel: new(uint64(waiting))})}})
		s.wantRecord(waiting, "\x03\x00cancelled")
		sendControl(&pb.Control{Kind: &pb.Control_ResetChannel{ResetChannel: extended(&pb.Reset{Channel: new(uint64(waiting)), Reason: new(pb.Reset_Reason(99))})}})
		s.wantHex(s.awaitControl(), "0a04 0808 1009")
		s.wantEcho(echoing)

		sendControl(&pb.Control{Kind: &pb.Control_GoAway{GoAway: extended(new(pb.GoAway))}})
		h := s.await(func(h channelFrame) bool { return h.id == s.control && len(h.records) > 0 })
		s.wantHex(slices.Concat(h.records...), "00 1a00  00 1a020801")
		sendControl(&pb.Control{Kind: &pb.Control_GoAway{GoAway: extended(&pb.GoAway{Done: new(true)})}})
		s.wantEnd(2 * rtt)
	})
}

func TestWirePathControl(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		const data, control, goodbye, sealing = 1, 3, 4, 33
		p.bob.Handle("/echo", echo)
		s := p.scriptDials()
		outer := func(c *pb.PathControl) []byte { return pathFrame(control, encoded(extended(c))) }
		inner := func(c *pb.TransportControl) []byte {
			return outer(&pb.PathControl{Kind: &pb.PathControl_TransportControl{TransportControl: encoded(extended(c))}})
		}
		wantControl := func(prefix, want string) (size int) {
			p.Helper()
			body, size := s.awaitFrame(control, prefix)
			s.wantHex(body, want)
			return size + sealing
		}
		request := encoded(multigramRequest())
		s.packet(pathFrame(data, []byte{0, 1, 2}, request[3:]), pathFrame(data, []byte{0, 0, 2}, request[:3]))
		wantControl("\x12", "1202 0801") // established

		s.packet(inner(&pb.TransportControl{PmtuProbe: new(uint32(1400))}), make([]byte, 1300))
		wantControl("\x12", "1203 18f80a")
		s.packet(inner(&pb.TransportControl{FragmentationTest: new(true)}))
		wantControl("\x12", "1202 1001")
		s.packet(inner(&pb.TransportControl{PathChallenge: new(uint64(7))}))
		wantControl("\x12", "1209 390700000000000000")
		s.packet(inner(&pb.TransportControl{ConnectionEstablished: new(true)}))
		if size := wantControl("\x12", "1203 20ac0b"); size != 1452 {
			p.Errorf("the probe for 1452 bytes had %d", size)
		}
		s.packet(inner(&pb.TransportControl{PmtuVerified: new(uint32(1452))}))
		wantControl("\x0a", "0a00") // heartbeat

		// What is unknown shares a packet with a request, on a channel with no layer but pack.
		header := messagesOn(byName("/echo"))
		header.Waived = new(uint32(7))
		s.packet(
			outer(&pb.PathControl{Kind: &pb.PathControl_Heartbeat{Heartbeat: extended(new(pb.Heartbeat))}}),
			inner(new(pb.TransportControl)), outer(new(pb.PathControl)), pathFrame(99, []byte("newer")),
			pathFrame(data, multigramFrame(firstLasting, header, []byte("\x05\x01\x07hi"))),
		)
		reply, _ := s.awaitFrame(data, "\x08")
		s.wantHex(reply, "08 05 0207 6869")
		if stats := p.bob.Stats(); stats.Drops["unknown_frame"] != 2 || len(stats.Conns) != 1 || stats.Conns[0].MTU != 1452 {
			p.Errorf("%+v", stats)
		}
		s.packet(pathFrame(goodbye))
		time.Sleep(rtt)
		if len(p.bob.Stats().Conns) != 0 {
			p.Error("the connection outlived a goodbye")
		}
	})
}

func TestWireStatusesAreTypedErrors(t *testing.T) {
	for status, want := range map[pb.ConnectionResponse_Status]error{
		100: nil, 101: missive.ErrNoMuxer, 102: missive.ErrInvalidRequest, 103: missive.ErrNotAdmitted, 199: nil,
	} {
		onWire(t, status.String(), func(p *pair) {
			err := p.answeredWith(&pb.ConnectionResponse{Status: &status, ErrorMsg: new("no\x1b[2J")}, false)
			refusal, ok := errors.AsType[*missive.StatusError](err)
			if !ok || refusal.Status != status.String() || refusal.Message != "no\x1b[2J" || !errors.Is(refusal.Unwrap(), want) || strings.Contains(err.Error(), "\x1b") {
				p.Errorf("got %q", err)
			}
		})
	}
}

// answeredWith returns what alice makes of a response.
func (p *pair) answeredWith(response *pb.ConnectionResponse, single bool) error {
	to, accept := p.scriptListens()
	go func() { accept().conn.Write(delimited(encoded(response))) }()
	if !single {
		_, err := p.alice.Request(p.ctx, to, proto, nil)
		return err
	}
	s, err := p.alice.OpenSingleStream(p.ctx, to, missive.Offer{Protocol: proto})
	must(p, err)
	defer s.Close()
	_, err = io.ReadAll(s)
	return err
}

func tableOf(n int) *pb.ProtocolTable {
	return &pb.ProtocolTable{Protos: slices.Repeat([]*pb.ProtocolId{byName("/x")}, n)}
}

func TestWireBadResponses(t *testing.T) {
	ok := pb.ConnectionResponse_OK.Enum()
	for name, c := range map[string]struct {
		response *pb.ConnectionResponse
		single   bool
		want     error
	}{
		"no status":                  {&pb.ConnectionResponse{Muxer: byStatic(1)}, false, route.ErrMalformed},
		"no muxer":                   {&pb.ConnectionResponse{Status: ok}, false, route.ErrMalformed},
		"a muxer not offered":        {&pb.ConnectionResponse{Status: ok, Muxer: byStatic(3)}, false, route.ErrMalformed},
		"a muxer on a single stream": {&pb.ConnectionResponse{Status: ok, Muxer: byStatic(1)}, true, route.ErrMalformed},
		"oversized table":            {&pb.ConnectionResponse{Status: ok, Muxer: byStatic(1), Protos: tableOf(513)}, false, missive.ErrLimit},
	} {
		onWire(t, name, func(p *pair) { wantIs(p, p.answeredWith(c.response, c.single), c.want) })
	}
}

func TestWireRefusals(t *testing.T) {
	wantStatus := func(s *script, request *pb.ConnectionRequest, status pb.ConnectionResponse_Status, text string) {
		s.Helper()
		if response := s.exchange(request); response.GetStatus() != status || !strings.Contains(response.GetErrorMsg(), text) || response.Muxer != nil {
			s.Errorf("got %v", response)
		}
		s.wantEnd(time.Second + rtt)
	}
	type request = pb.ConnectionRequest
	good := &pb.StreamHeader{Protocol: byName("/echo")}
	single := func(r *request) { r.ConnType = pb.ConnectionType_SINGLE_STREAM.Enum() }
	invalid := map[string]func(*request){
		"is_initiator":           func(r *request) { r.IsInitiator = nil },
		"conn_type":              func(r *request) { r.ConnType = nil },
		"StreamHeader.protocol":  func(r *request) { r.StreamRequests = []*pb.StreamHeader{{}} },
		"not from the initiator": func(r *request) { r.IsInitiator = new(false) },
		"connection type":        func(r *request) { r.ConnType = new(pb.ConnectionType(3)) },
		"has no muxer":           single,
		"at most one request":    func(r *request) { single(r); r.SupportedMuxers, r.StreamRequests = nil, []*pb.StreamHeader{good, good} },
		"16 muxers":              func(r *request) { r.SupportedMuxers = slices.Repeat(r.SupportedMuxers, 17) },
		"16 stream requests":     func(r *request) { r.StreamRequests = slices.Repeat([]*pb.StreamHeader{good}, 17) },
		"512 protocols":          func(r *request) { r.SupportedProtos = tableOf(513) },
		"limit is 35200":         func(r *request) { r.SupportedProtos = tableOf(6000) },
		"out of sequence": func(r *request) {
			r.StreamRequests = []*pb.StreamHeader{{Protocol: good.Protocol, Channel: new(uint64(7))}}
		},
	}
	for text, spoil := range invalid {
		unnoticed(t, text, func(s *script) {
			r := multigramRequest()
			spoil(r)
			wantStatus(s, r, pb.ConnectionResponse_ERR_INVALID_REQUEST, text)
		})
	}

	// A bad header spoils a request. Later it spoils only its channel.
	for _, c := range []struct {
		text   string
		header *pb.StreamHeader
	}{
		{"unknown protocol id", &pb.StreamHeader{Protocol: byStatic(900)}},
		{"unknown protocol id", &pb.StreamHeader{Protocol: byEphemeral(900)}},
		{"unknown protocol id", &pb.StreamHeader{Protocol: byEphemeral(-1)}},
		{"unknown protocol id", &pb.StreamHeader{Protocol: new(pb.ProtocolId)}},
		{"255 bytes", &pb.StreamHeader{Protocol: byName(strings.Repeat("x", 256))}},
		{"1024 bytes", &pb.StreamHeader{Protocol: good.Protocol, InitialPayload: make([]byte, 1025)}},
		{"7 alternatives", &pb.StreamHeader{Protocol: good.Protocol, Alternatives: slices.Repeat([]*pb.StreamHeader{good}, 8)}},
		{"nested", &pb.StreamHeader{Protocol: good.Protocol, Alternatives: []*pb.StreamHeader{{Protocol: good.Protocol, Alternatives: []*pb.StreamHeader{good}}}}},
	} {
		unnoticed(t, c.text, func(s *script) {
			wantStatus(s, multigramRequest(c.header), pb.ConnectionResponse_ERR_INVALID_REQUEST, c.text)
			s = s.scriptDials()
			s.exchange(multigramRequest(messagesOn(good.Protocol)))
			s.open(firstTransient, c.header)
			if r := s.awaitReset(); r.GetChannel() != firstTransient || r.GetReason() != pb.Reset_INVALID || !strings.Contains(r.GetDetail(), c.text) {
				s.Errorf("got %v", r)
			}
			s.wantEcho(firstLasting)
		})
	}

	unnoticed(t, "no muxer", func(s *script) {
		r := multigramRequest()
		r.SupportedMuxers = []*pb.ProtocolId{byStatic(3)}
		wantStatus(s, r, pb.ConnectionResponse_ERR_NO_SUPPORTED_MUXER, "/yamux/1.0.0")
	})
	onWire(t, "not admitted", func(p *pair) {
		wantStatus(p.scriptDials(), multigramRequest(), pb.ConnectionResponse_ERR_I_DONT_LIKE_YOU, "allow list")
	}, func(_, bob *missive.Config) { bob.Admit = missive.AllowOnly() })
	onWire(t, "closing", func(p *pair) {
		p.bob.Handle(proto, func(context.Context, *missive.Message) error { time.Sleep(3 * time.Second); return nil })
		p.send(nil)
		s := p.scriptDials()
		go p.bob.Close()
		wantStatus(s, multigramRequest(), pb.ConnectionResponse_ERR_UNKNOWN, "closing")
		time.Sleep(5 * time.Second) // for Close to return
	})
}

func TestWireAlternatives(t *testing.T) {
	onWire(t, "one runs", func(p *pair) {
		p.bob.HandleStream("/v2", echoStream)
		p.bob.HandleStream("/v1", func(context.Context, *missive.Stream) error { p.Error("two ran"); return nil })
		s := p.scriptDials()
		s.exchange(multigramRequest(&pb.StreamHeader{Protocol: byName("/v3"), InitialPayload: []byte("3"), Alternatives: []*pb.StreamHeader{
			{Protocol: byName("/v2"), InitialPayload: []byte("2")}, {Protocol: byName("/v1"), InitialPayload: []byte("1")},
		}}))
		s.wantProto(s.awaitHeader().header, &pb.StreamHeader{Protocol: byName("/v2"), IsResponse: new(true)})
		s.wantRecord(firstTransient, "\x002")
	})
}

func TestWireStalledPeers(t *testing.T) {
	request := delimited(encoded(multigramRequest()))
	for name, sent := range map[string][]byte{"after noise": nil, "within its request": request[:len(request)-1]} {
		unnoticed(t, name, func(s *script) {
			s.write(sent)
			if took := s.ask(); took != rtt {
				s.Errorf("another peer's request took %v meanwhile", took)
			}
			s.wantEnd(10 * time.Second)
		})
	}
	t.Run("between pieces", func(t *testing.T) {
		simulate(t, "udp", clean, func(p *pair) {
			s, start := p.scriptDials(), time.Now()
			s.packet(pathFrame(1, []byte{0, 0, 2, 8}))
			s.awaitFrame(4, "")
			if time.Since(start) > 10*time.Second+rtt {
				p.Errorf("goodbye came after %v", time.Since(start))
			}
		})
	})
	onWire(t, "before its response", func(p *pair) {
		to, _ := p.scriptListens()
		_, err := p.alice.Request(p.ctx, to, proto, nil)
		wantIs(p, err, missive.ErrTimeout)
	})
}

func TestWireGibibyteLengths(t *testing.T) {
	const gib = 1 << 30
	allocated := func() uint64 {
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return stats.TotalAlloc
	}
	mplex, multigram := multigramRequest(), multigramRequest(messagesOn(byName("/echo")))
	mplex.SupportedMuxers[0] = byStatic(3)
	for name, c := range map[string]struct {
		request *pb.ConnectionRequest
		claim   func(*script) []byte
	}{
		"request":  {nil, func(*script) []byte { return uv(gib) }},
		"frame":    {multigram, func(*script) []byte { return uv(gib) }},
		"header":   {multigram, func(*script) []byte { return delimited(uv(1, secondLasting<<1|1, gib)) }},
		"record":   {multigram, func(s *script) []byte { return s.chunk(firstLasting, uv(gib, 0)) }},
		"fragment": {multigram, func(s *script) []byte { return s.chunk(firstLasting, uv(0, 0, gib, 0, 1, 0)) }},
		"mplex":    {mplex, func(*script) []byte { return uv(0, 0, 2, gib) }},
	} {
		unnoticed(t, name, func(s *script) {
			if c.request != nil {
				s.exchange(c.request)
			}
			before := allocated()
			s.write(c.claim(s))
			s.wantEnd(time.Second + 2*rtt)
			if allocated()-before > 2<<20 {
				s.Errorf("%d bytes were allocated", allocated()-before)
			}
		}, muxers(nil, []missive.Muxer{missive.Multigram, missive.Mplex}))
	}
}

func TestWireRecordsForOtherChannels(t *testing.T) {
	const count = 100_000
	// flood sends a record on each of many channels, and fails if the heap ever shows it.
	flood := func(s *script, step uint64, header *pb.StreamHeader) {
		s.exchange(multigramRequest(messagesOn(byName("/echo"))))
		before := heap()
		var batch []byte
		for n := range uint64(count) {
			batch = append(batch, delimited([]byte{1}, multigramFrame((2+n*step)<<2, header, []byte("\x00\x00\x00\x00\x03\x03\x00x")))...)
			if (n+1)%(count/10) != 0 {
				continue
			}
			s.conn.Write(batch) // fails once the node has had enough
			batch = nil
			time.Sleep(10 * rtt)
			if grown := heap() - before; grown > 4<<20 {
				s.Fatalf("the heap grew by %d bytes for %d records", grown, n+1)
			}
		}
	}
	unnoticed(t, "never opened", func(s *script) {
		flood(s, 1, nil)
		s.wantEcho(firstLasting)
		if s.bob.Stats().Drops["closed_channel"] != count {
			s.Errorf("drops: %v", s.bob.Stats().Drops)
		}
	})
	for name, step := range map[string]uint64{"refusals unread": 1, "scattered ids": 2} {
		unnoticed(t, name, func(s *script) {
			flood(s, step, messagesOn(byName("/nobody")))
			s.wantEnd(time.Second)
		})
	}
}
