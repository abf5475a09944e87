package vectors

// The layers that serve a whole connection.

import (
	"encoding/binary"
	"encoding/json"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/congestion"
	"github.com/missive/missive/internal/layer/conn/frame"
	"github.com/missive/missive/internal/layer/conn/multigram"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/layer/conn/path"
	"github.com/missive/missive/internal/layer/conn/receipt"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const peerTimeout = 20 * time.Second

func TestPath(t *testing.T) {
	type vector struct {
		sample
		Number     uint32
		Data       []hexBytes
		DecodeOnly bool `json:"decode_only"`
	}
	layer := &path.Layer{Congestion: congestion.New, Timeout: peerTimeout}
	each(t, "path", "vectors", func(t *testing.T, v vector) {
		wantEqual(t, "number", binary.BigEndian.Uint32(v.Bytes), v.Number)
		wantList(t, "decoded", openStage(t, layer).decode(v.Bytes), v.Data...)
		if !v.DecodeOnly {
			wantList(t, "encoded", openStage(t, layer).encode(v.Data...), v.Bytes)
		}
	})
	refusesMalformed(t, "path", layer)
}

// frameOnAnything asks for no byte stream, which the harness does not have.
type frameOnAnything struct{ frame.Layer }

func (l frameOnAnything) Spec() route.Spec {
	spec := l.Layer.Spec()
	spec.Needs = 0
	return spec
}

func TestFrame(t *testing.T) {
	type vector struct {
		sample
		Payloads []hexBytes
	}
	each(t, "frame", "vectors", func(t *testing.T, v vector) {
		s := openStage(t, frameOnAnything{})
		wantBytes(t, "encoded", slices.Concat(s.encode(v.Payloads...)...), v.Bytes)
		wantList(t, "decoded", s.decode(v.Bytes), v.Payloads...)
		wantList(t, "decoded byte by byte", s.decode(slices.Collect(slices.Chunk(v.Bytes, 1))...), v.Payloads...)
	})
	refusesMalformed(t, "frame", frameOnAnything{})
}

// arrivals counts the messages that are reported to have arrived.
type arrivals int

func (a *arrivals) Settle(_ uint64, arrived bool) {
	if arrived {
		*a++
	}
}

func (a *arrivals) send(s stage, payload []byte) []hexBytes {
	m := message.New(payload)
	m.Receipt.To = a
	must(s.t, s.Down(m))
	return dataOf(s.Sent())
}

func TestReceipt(t *testing.T) {
	type vector struct {
		sample
		Kind    string
		Payload hexBytes
		Count   arrivals
	}
	layer := receipt.Layer{Timeout: peerTimeout}
	each(t, "receipt", "vectors", func(t *testing.T, v vector) {
		sender, receiver := openStage(t, layer), openStage(t, layer)
		var arrived arrivals
		switch v.Kind {
		case "plain":
			wantList(t, "encoded", sender.encode(v.Payload), v.Bytes)
			wantList(t, "decoded", receiver.decode(v.Bytes), v.Payload)
			time.Sleep(time.Second)
			wantList(t, "answers", dataOf(receiver.Sent()))
		case "counted":
			wantList(t, "encoded", arrived.send(sender, v.Payload), v.Bytes)
			wantList(t, "decoded", receiver.decode(v.Bytes), v.Payload)
			time.Sleep(time.Second)
			sender.decode(dataOf(receiver.Sent())...)
			wantEqual(t, "arrived", arrived, 1)
		case "receipt":
			for range v.Count {
				receiver.decode(arrived.send(sender, nil)...)
			}
			arrived.send(sender, nil) // is still on its way
			receiver.decode(pingOf(sender))
			wantList(t, "encoded", dataOf(receiver.Sent()), v.Bytes)
			sender.decode(v.Bytes)
			wantEqual(t, "arrived", arrived, v.Count)
		case "ping":
			wantBytes(t, "encoded", pingOf(sender), v.Bytes)
			receiver.decode(v.Bytes)
			wantEqual(t, "answers", len(receiver.Sent()), 1)
		default:
			t.Fatalf("unknown kind %q", v.Kind)
		}
	})
	refusesMalformed(t, "receipt", layer)
}

func pingOf(s stage) hexBytes {
	s.Do(func(above *route.Hop) {
		prober, _ := route.PathKey.Get(above.Conn().Context())
		prober.Probe(0)
	})
	return slices.Concat(dataOf(s.Sent())...)
}

// A channelOwner is multigram with one channel, and records what arrives for that.
type channelOwner struct {
	multigram.Layer
	muxer   multiplex.Muxer
	channel multiplex.Channel
	hop     *route.Hop

	headerID multiplex.ID
	header   *pb.StreamHeader
	payload  []byte
}

func (o *channelOwner) Open(h *route.Hop) (route.Stage, error) {
	s, err := o.Layer.Open(h)
	o.muxer = s.(multiplex.Muxer)
	o.muxer.Serve(o)
	return s, err
}

func (o *channelOwner) Header(id multiplex.ID, header *pb.StreamHeader) error {
	o.headerID, o.header = id, header
	return nil
}

func (o *channelOwner) Up(m *message.Message) error {
	o.payload = m.AppendTo(o.payload)
	return nil
}

func openChannel(t *testing.T, id multiplex.ID) (stage, *channelOwner) {
	o := new(channelOwner)
	s := openStage(t, o)
	s.Do(func(*route.Hop) {
		o.channel = o.muxer.Open(id, 0, true)
		o.hop = o.channel.Chain().Attach(o)
	})
	return s, o
}

func TestMultigram(t *testing.T) {
	type vector struct {
		sample
		Channel multiplex.ID
		Header  json.RawMessage
		Payload hexBytes
	}
	each(t, "multigram", "vectors", func(t *testing.T, v vector) {
		var header *pb.StreamHeader
		if v.Header != nil {
			header = new(pb.StreamHeader)
			must(t, protojson.Unmarshal(v.Header, header))
		}
		sender, out := openChannel(t, v.Channel)
		var err error
		sender.Do(func(*route.Hop) {
			if header != nil {
				err = out.channel.Announce(header, false)
			}
			if err == nil && v.Payload != nil {
				err = out.hop.Down(message.New(v.Payload))
			}
		})
		must(t, err)
		wantBytes(t, "encoded", sender.Sent()[0].Data(), v.Bytes) // the header may follow by itself too

		receiver, in := openChannel(t, v.Channel)
		receiver.decode(v.Bytes)
		wantBytes(t, "payload", in.payload, v.Payload)
		if !proto.Equal(in.header, header) || header != nil && in.headerID != v.Channel {
			t.Fatalf("decoded %v for channel %d", in.header, in.headerID)
		}
	})
	refusesMalformed(t, "multigram", new(channelOwner))
}
