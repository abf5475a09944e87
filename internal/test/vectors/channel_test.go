package vectors

// The layers that serve one channel.

import (
	"encoding/binary"
	"slices"
	"testing"
	"time"

	"github.com/missive/missive/internal/layer/channel/credit"
	"github.com/missive/missive/internal/layer/channel/order"
	"github.com/missive/missive/internal/layer/channel/pack"
	"github.com/missive/missive/internal/test/stagetest"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

func TestOrder(t *testing.T) {
	type vector struct {
		sample
		Number  uint32
		Payload hexBytes
	}
	each(t, "order", "vectors", func(t *testing.T, v vector) {
		numbered := func(number uint32) hexBytes {
			m := message.New(v.Payload)
			order.PushHeader(m, number)
			return m.Data()
		}
		wantBytes(t, "encoded", numbered(v.Number), v.Bytes)

		s := openStage(t, order.Layer{})
		wantList(t, "decoded", s.decode(v.Bytes), v.Payload)
		wantList(t, "the same number", s.decode(numbered(v.Number)))
		wantList(t, "the next number", s.decode(numbered(v.Number+1)), v.Payload)
	})
	refusesMalformed(t, "order", order.Layer{})
}

// firstGrant is also the receiver's first window.
const firstGrant = 65536

func hasCredit(s stage) (room bool) {
	s.Do(func(above *route.Hop) { room = above.Room(0) })
	return room
}

// blockedAfter returns the Blocked frame of a sender that has used up its credit on size bytes.
func blockedAfter(t *testing.T, size int) []hexBytes {
	s := openStage(t, credit.Layer{})
	s.encode(make(hexBytes, size))
	wantEqual(t, "has credit", hasCredit(s), false)
	time.Sleep(150 * time.Millisecond)
	return dataOf(s.Sent())
}

// wantGranted checks that a sender which has read grant may reach total, and no more.
func wantGranted(t *testing.T, grant hexBytes, total int) {
	t.Helper()
	s := openStage(t, credit.Layer{})
	s.decode(grant)
	s.encode(make(hexBytes, total-1))
	wantEqual(t, "has credit below the total", hasCredit(s), true)
	s.encode(make(hexBytes, 1))
	wantEqual(t, "has credit at the total", hasCredit(s), false)
}

func TestCredit(t *testing.T) {
	type vector struct {
		sample
		Kind       string
		Total      int
		DecodeOnly bool `json:"decode_only"`
		Payload    hexBytes
	}
	each(t, "credit", "vectors", func(t *testing.T, v vector) {
		sender, receiver := openStage(t, credit.Layer{}), openStage(t, credit.Layer{})
		switch v.Kind {
		case "data":
			sender.encode(make(hexBytes, v.Total-len(v.Payload)))
			wantList(t, "encoded", sender.encode(v.Payload), v.Bytes)
			wantList(t, "decoded", receiver.decode(v.Bytes), v.Payload)
		case "blocked":
			wantList(t, "encoded", blockedAfter(t, v.Total), v.Bytes)
			receiver.decode(v.Bytes)
			wantGranted(t, slices.Concat(dataOf(receiver.Sent())...), v.Total+2*firstGrant) // the window has doubled
		case "grant":
			// So little data earns a grant only on request.
			request := blockedAfter(t, firstGrant)[0]
			binary.BigEndian.PutUint32(request[1:], uint32(v.Total-firstGrant))
			receiver.decode(request)
			wantList(t, "encoded", dataOf(receiver.Sent()), v.Bytes)
			wantGranted(t, v.Bytes, v.Total)
		case "lapsing":
			wantEqual(t, "decode only", v.DecodeOnly, true) // the product sends one only when short of memory
			wantGranted(t, v.Bytes, v.Total)
		default:
			t.Fatalf("unknown kind %q", v.Kind)
		}
	})
	refusesMalformed(t, "credit", credit.Layer{})
}

// A packEntry is a whole record, or else a fragment.
type packEntry struct {
	Record, Bytes                hexBytes
	Number, Size, Offset, Length uint64
	Expired                      bool
}

// join ties the file's entries to its bytes, for the layer shows only whole records.
func join(t *testing.T, entries []packEntry) []byte {
	m := message.New(nil)
	for _, e := range slices.Backward(entries) {
		body, numbers := e.Record, []uint64{uint64(len(e.Record)) + 1}
		if e.Record == nil {
			body, numbers = e.Bytes, []uint64{0, e.Number, e.Size, e.Offset, e.Length}
		}
		wantEqual(t, "expired", body == nil, e.Expired)
		copy(m.Push(len(body)), body)
		for _, n := range slices.Backward(numbers) {
			prefix.PushUvarint(m, n)
		}
	}
	return m.Data()
}

func TestPack(t *testing.T) {
	type vector struct {
		Name   string
		Chunks []struct {
			Bytes   hexBytes
			Entries []packEntry
		}
		Records   []hexBytes
		ChunkSize int `json:"chunk_size"`
	}
	each(t, "pack", "vectors", func(t *testing.T, v vector) {
		var chunks []hexBytes
		for _, chunk := range v.Chunks {
			wantBytes(t, "entries", join(t, chunk.Entries), chunk.Bytes)
			chunks = append(chunks, chunk.Bytes)
		}
		wantList(t, "decoded", openStage(t, new(pack.Layer)).decode(chunks...), v.Records...)
		if v.ChunkSize > 0 {
			sender := stage{stagetest.New(t, new(pack.Layer), v.ChunkSize), t}
			wantList(t, "encoded", sender.encode(v.Records...), chunks...)
		}
	})
	refusesMalformed(t, "pack", new(pack.Layer))
}
