package missive_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/missivetest"
)

func TestBurstsKeepTheirOrderAndBoundaries(t *testing.T) {
	sizes := []int{0, 1, 64, 0, 254, 255, 256, 3, 3, 9000}
	for _, transport := range []string{"udp", "tcp"} {
		simulate(t, transport, missivetest.Link{Delay: rtt / 2, Loss: 0.05, Reorder: 0.05, Seed: 3}, func(p *pair) {
			var mu sync.Mutex
			var sent, got [][]byte
			p.bob.Handle(proto, func(_ context.Context, m *missive.Message) error {
				mu.Lock()
				defer mu.Unlock()
				got = append(got, bytes.Clone(m.Data()))
				_ = append(m.Data(), 0xff) // must not reach the next message
				return nil
			})
			for n := range 3000 {
				size := sizes[n%len(sizes)]
				if n > 1000 && n < 2000 { // fills several bundles
					size = 100
				}
				sent = append(sent, bytes.Repeat([]byte{byte(n)}, size))
				if n%457 != 456 {
					p.send(sent[n])
				} else if _, err := p.alice.Request(p.ctx, p.to, proto, sent[n]); err != nil {
					p.Fatal(err)
				}
			}
			must(p, p.alice.Close())
			must(p, p.bob.Close())
			if !slices.EqualFunc(got, sent, bytes.Equal) {
				p.Errorf("%s: %d messages arrived for %d, or not as they were sent", transport, len(got), len(sent))
			}
		})
	}
}

func TestAClosedChannelTakesNoMoreIntoItsBundle(t *testing.T) {
	onBoth(t, func(p *pair) {
		s := collect(p, p.bob, proto)
		channel, err := p.alice.OpenChannel(p.ctx, p.to, proto)
		must(p, err)
		for n := range 10 {
			must(p, channel.Send(p.ctx, numbered(n, 0)))
		}
		must(p, channel.Close())
		wantIs(p, channel.Send(p.ctx, numbered(10, 0)), missive.ErrClosed)
		p.flush()
		s.wantAll(10)
	})
}

func TestWireBundles(t *testing.T) {
	onWire(t, "sent", func(p *pair) {
		to, accept := p.scriptListens()
		go p.alice.Connect(p.ctx, to)
		s := accept()
		s.block()
		s.write(delimited(encoded(&pb.ConnectionResponse{Status: pb.ConnectionResponse_OK.Enum(), Muxer: byStatic(1)})))
		time.Sleep(rtt)
		// The writer may cut a burst anywhere, and the first message of each part goes alone.
		for range 1000 {
			must(p, p.alice.Send(p.ctx, to, proto, []byte("hi")))
		}
		s.await(func(h channelFrame) bool {
			return slices.ContainsFunc(h.records, func(r []byte) bool { return bytes.HasPrefix(r, []byte("\x05\x02hi\x02hi")) })
		})
	})

	onWire(t, "received", func(p *pair) {
		var got []string
		p.bob.Handle(proto, func(_ context.Context, m *missive.Message) error {
			got = append(got, string(m.Data()))
			return nil
		})
		s := p.scriptDials()
		s.exchange(multigramRequest(messagesOn(byName(proto))))
		s.record(firstLasting, "\x05\x02hi\x00\x01!")
		s.record(firstLasting, "\x01\x00last")
		s.wantRecord(firstLasting, "\x02\x00")
		must(p, p.bob.Close())
		if !slices.Equal(got, []string{"hi", "", "!", "last"}) {
			p.Errorf("got %q", got)
		}
	})

	for name, record := range map[string]string{"empty": "\x05", "cut short": "\x05\x01a\x03hi"} {
		onWire(t, name, func(p *pair) {
			s := p.scriptDials()
			s.exchange(multigramRequest(messagesOn(byName("/echo"))))
			s.record(firstLasting, record)
			s.wantEnd(2 * rtt)
		})
	}
}

// A bundle takes messages without the connection's lock, so this race needs real time.
func TestASendAfterAReportedLossDoesNotJoinTheLostBundle(t *testing.T) {
	p := newPair(t, "udp", nil)
	p.bob.Handle("/echo", echo)
	for round := range 500 {
		send := func() error { return p.alice.Send(p.ctx, p.to, fmt.Sprint("/refused/", round), nil) }
		for send() == nil {
		}
		if send() != nil {
			continue
		}
		if err := p.alice.Flush(p.ctx); err == nil || send() == nil {
			t.Fatalf("round %d: the next message was accepted, and Send never reported it; Flush: %v", round, err)
		}
		_ = p.alice.Flush(p.ctx)
	}
}
