package quic

import (
	"slices"
	"testing"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/qlog"
	"pgregory.net/rapid"
)

// However packets overlap and whichever are acknowledged, a stream has arrived up to its first hole.
func TestTrackerStopsAtTheFirstHole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := newTracker(t.Context(), true, quic.ConnectionID{}).(*tracker)
		a := l.open(4, nil)
		var sent []span
		var acknowledged [64]bool
		t.Repeat(map[string]func(*rapid.T){
			"send": func(t *rapid.T) {
				from, length := rapid.Int64Range(0, 40).Draw(t, "from"), rapid.Int64Range(1, 12).Draw(t, "length")
				l.onSent(qlog.PacketNumber(len(sent)), []qlog.Frame{{Frame: &qlog.StreamFrame{StreamID: 4, Offset: from, Length: length}}})
				sent = append(sent, span{from, from + length})
			},
			"acknowledge": func(t *rapid.T) {
				if len(sent) == 0 {
					t.Skip()
				}
				packet := qlog.PacketNumber(rapid.IntRange(0, len(sent)-1).Draw(t, "packet"))
				last := qlog.PacketNumber(rapid.IntRange(int(packet), len(sent)-1).Draw(t, "last"))
				l.onReceived([]qlog.Frame{{Frame: &qlog.AckFrame{AckRanges: []qlog.AckRange{{Smallest: packet, Largest: last}}}}})
				for _, s := range sent[packet : last+1] {
					for i := s.from; i < s.to; i++ {
						acknowledged[i] = true
					}
				}
			},
			"": func(t *rapid.T) {
				if hole := slices.Index(acknowledged[:], false); a.acked != int64(hole) {
					t.Fatalf("arrived up to %d, and the first hole is at %d", a.acked, hole)
				}
			},
		})
	})
}
