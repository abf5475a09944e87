package path

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive/congestion"
	"github.com/missive/missive/internal/test/stagetest"
	"github.com/missive/missive/message"
)

var class = message.NewKey[int]("class")

func newHarness(t *testing.T) *stagetest.Harness {
	t.Helper()
	return stagetest.New(t, &Layer{Congestion: congestion.New, Timeout: time.Minute}, baseMTU)
}

// classes returns each message's class, or 0.
func classes(messages []*message.Message) (all []int) {
	for _, m := range messages {
		n, _ := class.Get(m.Context())
		all = append(all, n)
	}
	return all
}

func TestAPacketHasTheValuesOfItsMessages(t *testing.T) {
	var none, one, two message.Context
	class.Set(&one, 1)
	class.Set(&two, 2)
	for name, c := range map[string]struct {
		size     int
		messages []*message.Context
		packets  []int
	}{
		"none":                    {10, []*message.Context{&none, &none}, []int{0}},
		"the same share a packet": {10, []*message.Context{&one, &one, &one}, []int{1}},
		"others do not":           {10, []*message.Context{&none, &one, &one, &two, &none}, []int{0, 1, 2, 0}},
		"over several packets":    {500, []*message.Context{&one, &one, &one, &none}, []int{1, 1, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHarness(t)
				var messages []*message.Message
				for _, from := range c.messages {
					m := message.New(make([]byte, c.size))
					m.Context().SetValues(from.Values())
					messages = append(messages, m)
				}
				if err := h.Down(messages...); err != nil {
					t.Fatal(err)
				}
				if got := classes(h.Sent()); !slices.Equal(got, c.packets) {
					t.Errorf("packets of classes %v, want %v", got, c.packets)
				}
				time.Sleep(400 * time.Millisecond)
				if got := classes(h.Sent()); !slices.Equal(got, []int{0}) {
					t.Errorf("then packets of classes %v, want one probe with none", got)
				}
			})
		})
	}
}

func TestEachMessageHasTheValuesOfItsPacket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sender, receiver := newHarness(t), newHarness(t)
		if err := sender.Down(message.New([]byte("a")), message.New([]byte("b"))); err != nil {
			t.Fatal(err)
		}
		packet := sender.Sent()[0]
		class.Set(packet.Context(), 1)
		receiver.OnDeliver = func(m *message.Message) { class.Set(m.Context(), 2) }
		if err := receiver.Up(packet); err != nil {
			t.Fatal(err)
		}
		if got := classes(receiver.Delivered()); !slices.Equal(got, []int{1, 1}) {
			t.Errorf("messages of classes %v", got)
		}
	})
}
