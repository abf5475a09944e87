package vectors

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/internal/wire/record"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

func TestVarints(t *testing.T) {
	type vector struct {
		sample
		Value wideNumber
	}
	each(t, "varints", "vectors", func(t *testing.T, v vector) {
		m := message.New(nil)
		prefix.PushUvarint(m, uint64(v.Value))
		wantBytes(t, "encoded", m.Data(), v.Bytes)

		rest := []byte(v.Bytes)
		value, ok := prefix.Uvarint(&rest)
		if !ok || value != uint64(v.Value) || len(rest) > 0 {
			t.Fatalf("decoded %d, %v, and left %x", value, ok, rest)
		}
	})
	each(t, "varints", "malformed", func(t *testing.T, v sample) {
		_, ok := prefix.Uvarint((*[]byte)(&v.Bytes))
		wantEqual(t, "accepted", ok, false)
	})
}

func TestProtobufMessages(t *testing.T) {
	type vector struct {
		sample
		Fields     json.RawMessage
		DecodeOnly bool `json:"decode_only"`
	}
	for group, schema := range map[string]proto.Message{
		"connection_requests":  new(pb.ConnectionRequest),
		"connection_responses": new(pb.ConnectionResponse),
		"stream_headers":       new(pb.StreamHeader),
		"controls":             new(pb.Control),
	} {
		each(t, group, "vectors", func(t *testing.T, v vector) {
			meaning, decoded := proto.Clone(schema), proto.Clone(schema)
			must(t, protojson.Unmarshal(v.Fields, meaning))
			must(t, proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(v.Bytes, decoded))
			if !proto.Equal(decoded, meaning) {
				t.Fatalf("decoded %v, want %v", decoded, meaning)
			}
			if !v.DecodeOnly {
				encoded, err := proto.Marshal(meaning)
				must(t, err)
				wantBytes(t, "encoded", encoded, v.Bytes)
			}
		})
		each(t, group, "malformed", func(t *testing.T, v sample) {
			wantEqual(t, "accepted", proto.Unmarshal(v.Bytes, proto.Clone(schema)) == nil, false)
		})
	}
}

type recordVector struct {
	sample
	Kind              byte
	Number            wideNumber
	Code              uint32
	Lifetime, Timeout uint64
	Data              hexBytes
	Messages          []hexBytes
}

func encodeRecord(v recordVector) []byte {
	if v.Kind == record.Bundled {
		bundle := record.NewBundle(len(v.Bytes))
		for _, data := range v.Messages {
			bundle.Add(data)
		}
		return bundle.Bytes()
	}
	m := message.New(v.Data)
	if v.Kind == record.Coded {
		binary.BigEndian.PutUint32(m.Push(4), v.Code)
	}
	record.PushHeader(m, v.Kind, uint64(v.Number))
	if v.Lifetime > 0 || v.Timeout > 0 {
		record.Times{Lifetime: record.Duration(v.Lifetime), Timeout: record.Duration(v.Timeout)}.Push(m)
	}
	return m.Data()
}

func decodeRecord(data []byte) (v recordVector, err error) {
	times, inner, err := record.CutTimes(data)
	if err != nil {
		return v, err
	}
	kind, number, rest, err := record.Parse(inner, wire.MaxMessage)
	if err != nil {
		return v, err
	}
	v = recordVector{Kind: kind, Number: wideNumber(number), Lifetime: record.Micros(times.Lifetime), Timeout: record.Micros(times.Timeout)}
	if kind != record.Bundled {
		v.Code, v.Data, err = record.CutCode(kind, rest)
		return v, err
	}
	count, err := record.CountBundled(rest)
	var records queue.Records
	records.Push(inner)
	cursor := record.NewCursor(records.Take())
	for range count {
		bundled, _ := cursor.OneWay()
		v.Messages = append(v.Messages, bundled)
	}
	return v, err
}

func TestRecords(t *testing.T) {
	each(t, "records", "vectors", func(t *testing.T, v recordVector) {
		wantBytes(t, "encoded", encodeRecord(v), v.Bytes)

		got, err := decodeRecord(v.Bytes)
		must(t, err)
		wantEqual(t, "kind", got.Kind, v.Kind)
		wantEqual(t, "number", got.Number, v.Number)
		wantEqual(t, "code", got.Code, v.Code)
		wantEqual(t, "lifetime", got.Lifetime, v.Lifetime)
		wantEqual(t, "timeout", got.Timeout, v.Timeout)
		wantBytes(t, "data", got.Data, v.Data)
		wantList(t, "messages", got.Messages, v.Messages...)
	})
	each(t, "records", "malformed", func(t *testing.T, v sample) {
		_, err := decodeRecord(v.Bytes)
		wantMalformed(t, err)
	})
}

func wantMalformed(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, route.ErrMalformed) {
		t.Fatalf("got %v, want %v", err, route.ErrMalformed)
	}
}
