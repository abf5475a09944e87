package retransmit

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/test/stagetest"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// An end is a stage, and what it has reported of the messages that it was given.
type end struct {
	*testing.T
	*stagetest.Harness
	outcomes []string
}

// run calls test with both ends of a channel. Nothing passes between them unless the test carries it.
func run(t *testing.T, test func(sender, receiver *end)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(&end{T: t, Harness: stagetest.New(t, Layer{}, 1400)}, &end{T: t, Harness: stagetest.New(t, Layer{}, 1400)})
	})
}

func (e *end) Settle(token uint64, arrived bool) {
	e.outcomes = append(e.outcomes, fmt.Sprint(token, " ", arrived))
}

// send sends m under a receipt with that token, and returns its one frame.
func (e *end) send(token uint64, m *message.Message) *message.Message {
	e.Helper()
	m.Receipt = message.Receipt{To: e, Token: token}
	if err := e.Down(m); err != nil {
		e.Fatal(err)
	}
	return e.wantSent(1)[0]
}

// report does the path's part: it says whether a frame arrived.
func (e *end) report(frame *message.Message, arrived bool) {
	e.Do(func(*route.Hop) { frame.Receipt.Settle(arrived) })
}

func (e *end) receive(frames ...*message.Message) {
	e.Helper()
	for _, frame := range frames {
		if err := e.Up(frame.Clone()); err != nil {
			e.Fatal(err)
		}
	}
}

func (e *end) setMTU(mtu int) {
	e.Do(func(h *route.Hop) { h.Conn().Context().SetMTU(mtu) })
}

func (e *end) wantSent(n int) []*message.Message {
	e.Helper()
	frames := e.Sent()
	if len(frames) != n {
		e.Fatalf("%d frames were sent, want %d", len(frames), n)
	}
	return frames
}

func (e *end) wantOutcomes(want ...string) {
	e.Helper()
	if !slices.Equal(e.outcomes, want) {
		e.Fatalf("outcomes %q, want %q", e.outcomes, want)
	}
	e.outcomes = nil
}

func (e *end) wantDelivered(want ...string) {
	e.Helper()
	var got []string
	for _, m := range e.Delivered() {
		got = append(got, string(m.Data()))
	}
	if !slices.Equal(got, want) {
		e.Fatalf("delivered %.40q, want %.40q", got, want)
	}
}

// text returns a message with a header, as a layer above would push.
func text(header, body string) *message.Message {
	m := message.New([]byte(body))
	copy(m.Push(len(header)), header)
	return m
}

func TestALostMessageIsResentUntilItArrives(t *testing.T) {
	run(t, func(sender, receiver *end) {
		body := []byte("body")
		m := message.New(body)
		m.Push(1)[0] = '>'
		frame := sender.send(7, m)
		clear(body) // it was only lent
		for range 3 {
			sender.report(frame, false)
			frame = sender.wantSent(1)[0]
		}
		sender.wantOutcomes()
		receiver.receive(frame)
		receiver.wantDelivered(">body")
		sender.report(frame, true)
		sender.wantOutcomes("7 true")
		sender.wantSent(0)
	})
}

func TestAMessageThatArrivesBeforeItsResendIsNotResent(t *testing.T) {
	run(t, func(sender, _ *end) {
		frame := sender.send(0, text("", "a"))
		sender.Do(func(*route.Hop) {
			frame.Receipt.Settle(false)
			frame.Receipt.Settle(true)
		})
		sender.report(frame, true)
		sender.wantSent(0)
		sender.wantOutcomes("0 true")
	})
}

func TestAResendKeepsTheValues(t *testing.T) {
	class := message.NewKey[int]("class")
	for mtu, frames := range map[int]int{1400: 1, 700: 3} {
		run(t, func(sender, _ *end) {
			m := message.New(make([]byte, 1300))
			class.Set(m.Context(), 46)
			frame := sender.send(0, m)
			sender.setMTU(mtu)
			sender.report(frame, false)
			for _, again := range append(sender.wantSent(frames), frame) {
				if n, _ := class.Get(again.Context()); n != 46 {
					sender.Errorf("MTU %d: a frame of class %d", mtu, n)
				}
			}
			sender.report(sender.send(1, text("", "plain")), false)
			if n, ok := class.Get(sender.wantSent(1)[0].Context()); ok {
				sender.Errorf("the next message has class %d", n)
			}
		})
	}
}

func TestOnlyTheHeadersOfAnExpiredMessageAreResent(t *testing.T) {
	run(t, func(sender, receiver *end) {
		m := text("header", "body")
		m.Expires = time.Now().Add(time.Second)
		frame := sender.send(0, m)
		time.Sleep(time.Second - time.Nanosecond)
		sender.report(frame, false)
		if again := sender.wantSent(1)[0]; !bytes.Equal(again.Data(), frame.Data()) {
			sender.Fatalf("before it expired, %q was resent", again.Data())
		}
		time.Sleep(time.Nanosecond)
		for range 2 {
			sender.report(frame, false)
			frame = sender.wantSent(1)[0]
		}
		receiver.receive(frame)
		receiver.wantDelivered("header")
		sender.report(frame, true)
		sender.wantOutcomes("0 false")
	})
}

func TestAMessageHasArrivedOnlyOnceAllBeforeItHave(t *testing.T) {
	run(t, func(sender, _ *end) {
		expiring := text("", "b")
		expiring.Expires = time.Now().Add(time.Hour)
		a, b, c := sender.send(0, text("", "a")), sender.send(1, expiring), sender.send(2, text("", "c"))
		sender.report(b, true)
		sender.report(c, true)
		sender.wantOutcomes()
		sender.report(a, true)
		sender.wantOutcomes("0 true", "1 true", "2 true")
	})
}

func TestDuplicatesAreDroppedAndCounted(t *testing.T) {
	run(t, func(sender, receiver *end) {
		a, b := sender.send(0, text("", "a")), sender.send(1, text("", "b"))
		receiver.receive(b, b, a, b, a)
		receiver.wantDelivered("b", "a")
		receiver.Do(func(h *route.Hop) {
			if n := h.Conn().Drops()[drop.Duplicate]; n != 3 {
				receiver.Errorf("%d duplicates were counted", n)
			}
		})
	})
}

func TestAMessageThatNoLongerFitsIsResentInParts(t *testing.T) {
	run(t, func(sender, receiver *end) {
		body := string(bytes.Repeat([]byte("0123456"), 190))
		frame := sender.send(0, text(">", body))
		sender.setMTU(700)
		sender.report(frame, false)
		parts := sender.wantSent(3)
		sender.report(parts[0], true)
		sender.report(parts[1], false)
		sender.report(parts[2], true)
		again := sender.wantSent(1)[0]
		receiver.receive(parts[2], parts[0], parts[0])
		receiver.wantDelivered()
		sender.wantOutcomes()
		receiver.receive(again, parts[1], frame)
		receiver.wantDelivered(">" + body)
		sender.report(again, true)
		sender.wantOutcomes("0 true")
	})
}

func TestTheSenderStaysWithinAWindowOfItsOldestMessage(t *testing.T) {
	run(t, func(sender, _ *end) {
		hasRoom := func() (room bool) {
			sender.Do(func(h *route.Hop) { room = h.Room(0) })
			return room
		}
		sender.Do(func(h *route.Hop) {
			for i := 0; i <= window && h.Room(0); i++ {
				if err := h.Down(text("", "a")); err != nil {
					sender.Error(err)
				}
			}
		})
		frames := sender.wantSent(window)
		sender.report(frames[1], true)
		if hasRoom() {
			sender.Error("room, with the oldest unacknowledged")
		}
		sender.report(frames[0], true)
		if !hasRoom() {
			sender.Error("no room, with the oldest acknowledged")
		}
	})
}

func TestMalformedFramesAreRefused(t *testing.T) {
	frame := func(number uint32, rest ...byte) []byte {
		return append(binary.BigEndian.AppendUint32(nil, number), rest...)
	}
	for name, frames := range map[string][][]byte{
		"short":                   {frame(0)},
		"beyond the window":       {frame(2*window-1, 0), frame(2*window, 0)},
		"a part with no index":    {frame(0, 2)},
		"an index past the count": {frame(0, 2, 2)},
		"counts that differ":      {frame(0, 2, 0, 'a'), frame(0, 3, 1, 'b')},
		"a part that is too long": {append(frame(0, 2, 0), make([]byte, partSize+1)...)},
	} {
		run(t, func(_, receiver *end) {
			for i, data := range frames {
				err := receiver.Up(message.New(data))
				if last := i == len(frames)-1; errors.Is(err, route.ErrMalformed) != last {
					receiver.Errorf("%s: frame %d gave %v", name, i, err)
				}
			}
		})
	}
}
