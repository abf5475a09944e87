package layer_test

// Typed keys through each layer that queues, merges or splits messages.

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive/internal/layer/channel/order"
	"github.com/missive/missive/internal/layer/channel/pack"
	"github.com/missive/missive/internal/layer/channel/repeat"
	"github.com/missive/missive/internal/layer/conn/frame"
	"github.com/missive/missive/internal/socket/netconn"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

var label = message.NewKey[string]("label")

func labelled(text string) message.Values {
	var c message.Context
	label.Set(&c, text)
	return c.Values()
}

// A spy is a layer that notes each message that passes as "HEX=LABEL", and then overwrites
// the label, so that a layer which reuses the message must restore it.
type spy struct {
	depth    int
	hop      *route.Hop
	up, down []string
}

func (s *spy) Spec() route.Spec {
	return route.Spec{Name: fmt.Sprint("spy", s.depth), Depth: s.depth}
}

func (s *spy) Open(h *route.Hop) (route.Stage, error) {
	s.hop = h
	return s, nil
}

func note(m *message.Message) string {
	text, _ := label.Get(m.Context())
	label.Set(m.Context(), "leaked")
	return fmt.Sprintf("%x=%s", m.AppendTo(nil), text)
}

func (s *spy) Up(m *message.Message) error {
	s.up = append(s.up, note(m))
	return s.hop.Up(m)
}

func (s *spy) Down(m *message.Message) error {
	s.down = append(s.down, note(m))
	return s.hop.Down(m)
}

func TestAMessageHasTheValuesOfWhatCompletedIt(t *testing.T) {
	for name, c := range map[string]struct {
		stack
		in   []string // labelled A, B, ...
		want string
	}{
		"frame": {on(netconn.Props, 0, 0, frame.Layer{}), []string{"0161 0162 0263", "64 0165"}, "61=A 62=A 6364=B 65=B"},
		"order": {on(message.Reliable, 0, 0, order.Layer{}), []string{"00000002 63", "00000001 62", "00000000 61"}, "61=C 62=B 63=A"},
		"pack": {
			on(message.Acknowledged|lossless, 24, lossless, &pack.Layer{}),
			[]string{"0261 0262 00 00 02 00 01 63", "0265 00 00 02 01 01 64 0266"}, "61=A 62=A 65=B 6364=B 66=B",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				above := &spy{}
				c.layers = append(c.layers, above)
				r := c.listen(t)
				for i, data := range c.in {
					m := message.New(unhex(data))
					m.Context().Inherit(&r.ctx)
					label.Set(m.Context(), string(rune('A'+i)))
					r.receiver.Receive(m)
				}
				if got := strings.Join(above.up, " "); got != c.want {
					t.Errorf("got %s, want %s", got, c.want)
				}
			})
		})
	}
}

// burst sends messages under one hold of the lock, so that all are queued before any leaves.
func (r *rig) burst(t *testing.T, data []string, values []message.Values) {
	r.hop.Conn().Lock()
	for i := range data {
		m := message.New([]byte(data[i]))
		m.Context().SetValues(values[i])
		must(t, r.hop.Down(m))
	}
	r.hop.Conn().Unlock()
	time.Sleep(10 * time.Millisecond)
	synctest.Wait()
}

func TestWhatIsSentKeepsItsValues(t *testing.T) {
	a, b, none := labelled("A"), labelled("B"), message.Values{}
	for name, c := range map[string]struct {
		stack
		data   []string
		values []message.Values
		want   string
	}{
		"repeat": {on(0, 0, 0, repeat.Layer{}), []string{"a", "b"}, []message.Values{a, none}, "0000000061=A 0000000162= 0000000061=A 0000000162="},
		"pack merges only equal values": {
			on(message.Acknowledged|lossless, 1200, lossless, &pack.Layer{}),
			[]string{"a", "b", "c", "d", "e", "f"}, []message.Values{a, a, b, none, none, a}, "02610262=A 0263=B 02640265= 0266=A",
		},
		"pack gives them to each fragment": {
			on(message.Acknowledged|lossless, 30, lossless, &pack.Layer{}),
			[]string{"a", strings.Repeat("\x00", 28), "c"}, []message.Values{a, b, none},
			fmt.Sprintf("0261=A 00001c000c%024x=B 00001c0c0c%024x=B 00001c1804%08x=B 0263=", 0, 0, 0),
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				below := &spy{depth: route.DepthMuxer}
				c.layers = append(c.layers, below)
				c.listen(t).burst(t, c.data, c.values)
				if got := strings.Join(below.down, " "); got != c.want {
					t.Errorf("got  %s\nwant %s", got, c.want)
				}
			})
		})
	}
}

// On a byte stream a chunk is 16 KiB, and an unreliable queue holds only 64 of that size.
func TestSmallMessagesWithValuesDoNotFillTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 2000
		var values []message.Values
		for range count {
			values = append(values, labelled("own"))
		}
		below := &spy{depth: route.DepthMuxer}
		r := on(message.Acknowledged, 0, 0, &pack.Layer{}, below).listen(t)
		r.burst(t, slices.Repeat([]string{"a"}, count), values)
		if !slices.Equal(below.down, slices.Repeat([]string{"0261=own"}, count)) {
			t.Errorf("%d of %d left", len(below.down), count)
		}
	})
}
