package layer_test

// Multiselect, the muxers, records and control messages need a node on top. Its carrier
// claims to be secure, so the fuzzer speaks in the clear.

import (
	"context"
	"encoding/binary"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/socket/netconn"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

var (
	byteStream = route.Spec{Provides: netconn.Props | message.Encrypted}
	packets    = route.Spec{Provides: message.Encrypted, MTU: 1200}
	stranger   = missive.AddrOf("stranger")
)

type host struct {
	*carrier
	node *missive.Node
	ctx  context.Context
}

// fuzzNode fails if an input makes a node panic, or hang, or leave a goroutine behind.
func fuzzNode(f *testing.F, spec route.Spec, run func(host, []byte), seeds ...[]byte) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		withNode(t, spec, func(h host) { run(h, input) })
	})
}

func withNode(t *testing.T, spec route.Spec, run func(host)) {
	synctest.Test(t, func(t *testing.T) {
		c := newCarrier(spec)
		c.ctx.SetPeer(stranger.ID())
		route.SecurityKey.Set(&c.ctx, route.Security{})
		node, err := missive.New(missive.Config{
			Key: identityKey, Listen: []string{here.String()}, Transports: []route.Transport{c},
			Muxers: []missive.Muxer{missive.Multigram, missive.Yamux, missive.Mplex}, Logger: slog.New(failOnError{t}),
		})
		must(t, err)
		node.Handle("/m", func(_ context.Context, m *missive.Message) error { return m.Reply(m.Data()) })
		node.HandleStream("/s", func(_ context.Context, s *missive.Stream) error { _, err := io.Copy(s, s); return err })
		ctx, cancel := context.WithCancel(t.Context())
		run(host{c, node, ctx})
		cancel()
		node.Close()
		time.Sleep(time.Minute)
	})
}

// failOnError fails the test for each panic that a node recovers from and logs.
type failOnError struct{ t *testing.T }

func (failOnError) Enabled(_ context.Context, l slog.Level) bool { return l >= slog.LevelError }
func (h failOnError) WithAttrs([]slog.Attr) slog.Handler         { return h }
func (h failOnError) WithGroup(string) slog.Handler              { return h }

func (h failOnError) Handle(_ context.Context, r slog.Record) error {
	h.t.Error(r.Message)
	return nil
}

// call has the node open a message channel and a stream, which are 5 and 7 on a connection that it accepted.
func (h host) call(to missive.Addr) {
	go h.node.Request(h.ctx, to, "/m", []byte("hi"))
	synctest.Wait()
	go func() {
		offer := missive.Offer{Protocol: "/t", Alternatives: []missive.Offer{{Protocol: "/s"}}}
		if streams, err := h.node.OpenStreams(h.ctx, to, []missive.Offer{offer}); err == nil {
			io.Copy(io.Discard, streams[0])
			streams[0].Close()
		}
	}()
	synctest.Wait()
}

func encode(m proto.Message) string {
	data, _ := proto.Marshal(m)
	return string(data)
}

func prefixed(data string) string { return string(protowire.AppendString(nil, data)) }

var (
	messagesHeader = &pb.StreamHeader{Protocol: &pb.ProtocolId{Name: new("/m")}, Kind: pb.StreamHeader_MESSAGES.Enum()}
	streamHeader   = &pb.StreamHeader{
		Protocol:     &pb.ProtocolId{StaticId: new(int64(8))},
		Alternatives: []*pb.StreamHeader{{Protocol: &pb.ProtocolId{EphemeralId: new(int64(2))}, InitialPayload: []byte("hi")}},
	}
	controlHeader = &pb.StreamHeader{Protocol: &pb.ProtocolId{StaticId: new(int64(4))}, Kind: pb.StreamHeader_CONTROL.Enum()}
	smallTable    = &pb.ProtocolTable{Protos: []*pb.ProtocolId{{Name: new("/m"), EphemeralId: new(int64(1))}}, IsComplete: new(true)}
)

// request opens channels 4, 6 and 8: messages, a stream and control. Muxer 0 is a single stream.
func request(muxer int64) string {
	r := &pb.ConnectionRequest{IsInitiator: new(true), ConnType: pb.ConnectionType_SINGLE_STREAM.Enum(), StreamRequests: []*pb.StreamHeader{streamHeader}}
	if muxer != 0 {
		r.ConnType, r.SupportedMuxers = pb.ConnectionType_MULTIPLEXED.Enum(), []*pb.ProtocolId{{StaticId: &muxer}}
		r.StreamRequests, r.ListenAddrs = []*pb.StreamHeader{messagesHeader, streamHeader, controlHeader}, [][]byte{there.Bytes()}
	}
	return encode(r)
}

func accepting(h host, input []byte) {
	h.connect()
	play(input, h.feed, func() { h.call(stranger) })
}

func FuzzRequest(f *testing.F) {
	withChannel := proto.CloneOf(messagesHeader)
	withChannel.Channel = new(uint64(12))
	channel := prefixed(encode(withChannel)) + prefixed("\x02\x00\x00\x00\x00\x04\x03\x01\x00x")
	yamux := "\x00\x00\x00\x01\x00\x00\x00\x01\x00\x00\x00" + prefixed(channel)
	fuzzNode(f, byteStream, accepting,
		program(prefixed(request(0)), "\x02hi\x00"),
		append(program(prefixed(request(1)+"\x2a"+prefixed(encode(smallTable)))), actSend),
		append(program(prefixed(request(2)), yamux), actSend),
		append(program(prefixed(request(3)), "\x00\x00\x02"+prefixed(channel), "\x04\x00"), actSend),
	)
}

func dataPacket(number uint32, frame string) string {
	header := append(binary.BigEndian.AppendUint32(nil, number), 1)
	return string(binary.BigEndian.AppendUint16(header, uint16(len(frame)))) + frame
}

func FuzzRequestInPieces(f *testing.F) {
	lossy := proto.CloneOf(messagesHeader)
	lossy.Waived = new(uint32(7))
	fuzzNode(f, packets, accepting, append(program(
		dataPacket(0, "\x00\x01\x02"+request(1)[9:]), dataPacket(1, "\x00\x00\x02"+request(1)[:9]),
		dataPacket(2, "\x19"+prefixed(encode(lossy))+"\x04\x01\x00x"), "\x00\x00\x00\x03\x02\x00\x03\x00\x01\x01",
	), actSend, actWait))
}

func FuzzResponse(f *testing.F) {
	ok := func(muxer int64) string {
		return prefixed(encode(&pb.ConnectionResponse{Status: pb.ConnectionResponse_OK.Enum(), Muxer: &pb.ProtocolId{StaticId: &muxer}, Protos: smallTable}))
	}
	answer := prefixed(encode(&pb.StreamHeader{Protocol: messagesHeader.Protocol, IsResponse: new(true), Channel: new(uint64(4))}))
	const reply = "\x00\x00\x00\x00\x04\x04\x02\x00x"
	fuzzNode(f, byteStream, func(h host, input []byte) {
		h.call(missive.AddrOf(stranger.ID(), there))
		play(input, h.feed, func() { h.call(stranger) })
	},
		program(ok(1), prefixed("\x02\x09"+answer+reply)),
		program(ok(3), "\x00\x00\x02"+prefixed(answer+prefixed("\x02"+reply))),
		program(prefixed(encode(&pb.ConnectionResponse{Status: pb.ConnectionResponse_ERR_UNKNOWN.Enum(), ErrorMsg: new("no")}))),
	)
}

// established returns a way to send multigram frames.
func (h host) established() func(frame []byte) {
	h.connect()
	h.feed([]byte(prefixed(request(1))))
	h.call(stranger)
	return func(frame []byte) { h.feed([]byte(prefixed("\x02" + string(frame)))) }
}

func FuzzMultigram(f *testing.F) {
	layered := proto.CloneOf(messagesHeader)
	layered.Layers, layered.Priority = []string{"repeat", "retransmit", "order", "credit", "pack"}, new(int32(-1))
	answer := prefixed(encode(&pb.StreamHeader{Protocol: &pb.ProtocolId{Name: new("/s")}, IsResponse: new(true)}))
	fuzzNode(f, byteStream, func(h host, input []byte) { play(input, h.established(), func() { h.call(stranger) }) }, program(
		"\x19"+prefixed(encode(layered)), "\x15"+prefixed(encode(streamHeader)), "\x0f"+answer,
		"\x08\x00\x00\x00\x00\x04\x04\x01\x00x", "\x7e", "\x21\x09",
	))
}

// recording returns a way to send a record, given after its channel's id.
func (h host) recording() func([]byte) {
	send := h.established()
	return func(record []byte) {
		if len(record) > 0 {
			chunk := binary.AppendUvarint([]byte{record[0] % 16 << 1, 0, 0, 0, 0, 0}, uint64(len(record)))
			send(append(chunk, record[1:]...))
		}
	}
}

var controls = []*pb.Control{
	{Kind: &pb.Control_Cancel{Cancel: &pb.Cancel{Channel: new(uint64(4)), Request: new(uint64(1))}}},
	{Kind: &pb.Control_Table{Table: smallTable}},
	{Kind: &pb.Control_ResetChannel{ResetChannel: &pb.Reset{Channel: new(uint64(5)), Reason: pb.Reset_LAYER.Enum(), Detail: new("pack")}}},
	{Kind: &pb.Control_ResetChannel{ResetChannel: &pb.Reset{Channel: new(uint64(6)), Reason: pb.Reset_DONE.Enum()}}},
	{Kind: &pb.Control_GoAway{GoAway: &pb.GoAway{Done: new(true)}}},
}

func FuzzRecords(f *testing.F) {
	fuzzNode(f, byteStream, func(h host, input []byte) { play(input, h.recording(), func() { h.call(stranger) }) },
		program("\x04\x00hi", "\x04\x01\x00hi", "\x05\x02\x00hi", "\x06\x00hi", "\x06\x04", "\x08\x00"+encode(controls[0])),
		program("\x05\x03\x00no", "\x07\x04", "\x04\x63", "\x04\x01"),
		program("\x04\x05\x02hi\x00\x01!", "\x04\x01\x00hi", "\x04\x05\x03hi"),
	)
}

func FuzzControl(f *testing.F) {
	var seeds []string
	for _, c := range controls {
		seeds = append(seeds, encode(c))
	}
	fuzzNode(f, byteStream, func(h host, input []byte) {
		record := h.recording()
		play(input, func(control []byte) { record(slices.Concat([]byte{8, 0}, control)) }, func() { h.call(stranger) })
	}, program(seeds...))
}

// The fuzzers' own set-up must reach the handlers, or they would test nothing.
func TestFuzzersReachTheHandlers(t *testing.T) {
	withNode(t, byteStream, func(h host) {
		record := h.recording()
		record([]byte("\x04\x01\x07request"))
		record([]byte("\x06\x00stream"))
		record([]byte("\x08\x00" + encode(controls[3])))
		sent := string(slices.Concat(h.sent.take()...))
		for _, want := range []string{"\x02\x07request", "\x00stream", "\x08\x06\x10"} { // the last is in a reset
			if !strings.Contains(sent, want) {
				t.Errorf("no %q in %q", want, sent)
			}
		}
	})
}
