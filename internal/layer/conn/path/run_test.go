package path

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/base/ranges"
	"github.com/missive/missive/internal/test/stagetest"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

func inspect(h *stagetest.Harness, f func(*stage)) {
	h.Do(func(above *route.Hop) {
		path, _ := route.PathKey.Get(above.Context())
		f(path.(*stage))
	})
}

// fates records what each token was settled with.
type fates map[uint64][]bool

func (f fates) Settle(token uint64, arrived bool) { f[token] = append(f[token], arrived) }

func randomBytes(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// sendRuns has h send count runs, each of three packets, whose tokens and seeds count from 0.
func sendRuns(t *testing.T, h *stagetest.Harness, count int, tracker message.Tracker) (packets []*message.Message) {
	t.Helper()
	inspect(h, func(s *stage) { s.Extend(Extensions{Frames: true}) })
	for i := range count {
		data := randomBytes(byte(i), 3000)
		m := message.New(data[10:])
		copy(m.Push(10), data)
		m.Receipt = message.Receipt{To: tracker, Token: uint64(i)}
		if err := h.Down(m); err != nil {
			t.Fatal(err)
		}
	}
	packets = h.Sent()
	if len(packets) != 3*count {
		t.Fatalf("%d runs took %d packets", count, len(packets))
	}
	return packets
}

func TestARunIsReportedAsArrivedOnlyIfItWasDelivered(t *testing.T) {
	const runs = 6
	for name, c := range map[string]struct {
		order     []int // in which the packets arrive
		delivered []int
	}{
		"in order":              {[]int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17}, []int{0, 1, 2, 3, 4, 5}},
		"reordered":             {[]int{2, 3, 1, 6, 9, 5, 4, 0, 8, 7, 10, 11, 12, 13, 14, 15, 16, 17}, []int{1, 0, 2, 3, 4, 5}},
		"pieces lost":           {[]int{1, 2, 3, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 17}, []int{3, 4, 5}},
		"late for its own slot": {[]int{0, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 1, 13, 14, 15, 16, 17}, []int{1, 2, 3, 4, 5}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				alice, bob, settled := newHarness(t), newHarness(t), fates{}
				packets := sendRuns(t, alice, runs, settled)
				for _, i := range c.order {
					if err := bob.Up(packets[i]); err != nil {
						t.Fatal(err)
					}
				}
				if !slices.EqualFunc(bob.Delivered(), c.delivered, func(m *message.Message, i int) bool {
					return bytes.Equal(m.Data(), randomBytes(byte(i), 3000))
				}) {
					t.Fatalf("want runs %v delivered", c.delivered)
				}
				var acked ranges.Set
				inspect(bob, func(s *stage) { acked = slices.Clone(s.acks.received) })
				inspect(alice, func(s *stage) {
					s.recovery.onAckReceived(s.hop.Now(), acked, 0)
					if left := s.runs.unsettled.Len(); left != 0 {
						t.Errorf("%d runs are still on record", left)
					}
				})
				for i := range runs {
					if want := []bool{slices.Contains(c.delivered, i)}; !slices.Equal(settled[uint64(i)], want) {
						t.Errorf("run %d was settled with %v, want %v", i, settled[uint64(i)], want)
					}
				}
			})
		})
	}
}

func TestBrokenRunsAreCountedAndFreed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		alice, bob := newHarness(t), newHarness(t)
		for packet := range slices.Chunk(sendRuns(t, alice, 3*openRuns, fates{}), 3) {
			if err := bob.Up(packet[0]); err != nil {
				t.Fatal(err)
			}
		}
		inspect(bob, func(s *stage) {
			account, _ := budget.Key.Get(s.hop.Context())
			held := account.Used()
			s.addHeartbeat(s.hop.Now())
			if held != openRuns*3000 || account.Used() != 0 {
				t.Errorf("%d bytes were counted, and %d once the peer was quiet", held, account.Used())
			}
		})
	})
}

func piece(number uint32, size, offset, length int) []byte {
	frame := binary.BigEndian.AppendUint16([]byte{pieceFrame}, uint16(pieceHeader+length))
	frame = binary.BigEndian.AppendUint64(frame, uint64(number)<<32|uint64(size)<<16|uint64(offset))
	return append(frame, make([]byte, length)...)
}

func TestPiecesThatDoNotFitAreMalformed(t *testing.T) {
	var scattered []byte
	for i := range maxPieces + 1 {
		scattered = append(scattered, piece(0, 1000, 2*i, 1)...)
	}
	for name, frames := range map[string][]byte{
		"short":        {pieceFrame, 0, 1, 0},
		"empty":        piece(0, 10, 0, 0),
		"too large":    piece(0, maxRun+1, 0, 10),
		"past its end": piece(0, 10, 5, 6),
		"two sizes":    slices.Concat(piece(0, 10, 0, 5), piece(0, 20, 15, 5)),
		"overlapping":  slices.Concat(piece(0, 10, 0, 5), piece(0, 10, 4, 5)), // or stale memory would go up
		"scattered":    scattered,
	} {
		synctest.Test(t, func(t *testing.T) {
			h := newHarness(t)
			err := h.Up(message.New(append(make([]byte, numberSize), frames...)))
			if !errors.Is(err, route.ErrMalformed) || len(h.Delivered()) > 0 {
				t.Errorf("%s: %v", name, err)
			}
		})
	}
}
