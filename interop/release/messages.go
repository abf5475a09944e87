package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
)

var messageScenarios = []scenario{
	{"send/sizes", noteMessages, sendInOrder(append(everySize(), nil))},
	{"send/largest", noteMessages, sendLargest},
	{"send/burst", noteMessages, sendInOrder(burst(5000))},
	{"send/urgent", noteMessages, sendInOrder(burst(200), missive.Urgent)},
	{"send/background", noteMessages, sendInOrder(burst(200), missive.Background)},
	{"send/redundant", noteMessages, sendInOrder(burst(200), missive.Redundant)},
	{"send/lifetime", noteMessages, sendInOrder(burst(200), missive.Lifetime(waitLimit))},
	{"send/unordered", noteMessages, sendUnordered},
	{"send/unreliable", noteMessages, sendUnreliable(missive.Unreliable)},
	{"send/unreliable-unordered", noteMessages, sendUnreliable(missive.Unreliable, missive.Unordered)},
	{"send/channel", noteMessages, sendOnChannel},
	{"send/unsupported", nil, sendRefused(missive.ErrUnsupported)},
	{"send/too-few-guarantees", demandTooMuch, sendRefused(missive.ErrGuarantees)},
}

// everySize returns payloads on both sides of each size at which the format changes:
// a varint's length, a bundle's entry, a datagram, a bundle, a chunk and a frame.
func everySize() [][]byte {
	var all [][]byte
	for _, edge := range []int{1, 127, 255, 1100, 1200, 8 << 10, 16 << 10, 64 << 10} {
		all = append(all, payload(0, edge-1), payload(0, edge), payload(0, edge+1))
	}
	return all
}

// burst returns small payloads. Sent at once, most of them travel in bundles.
func burst(count int) [][]byte {
	all := make([][]byte, count)
	for i := range all {
		all[i] = payload(i, i%300)
	}
	return all
}

func noteMessages(s server) {
	s.Handle(s.protocol, func(_ context.Context, m *missive.Message) error {
		s.note(summary(m.Data()))
		return nil
	})
}

// unprovided is a property that no layer has.
var unprovided = message.NewProperty("unprovided")

func demandTooMuch(s server) {
	s.Handle(s.protocol, func(context.Context, *missive.Message) error { return nil }, missive.Require(unprovided))
}

func (t target) sendAll(ctx context.Context, all [][]byte, options ...missive.Option) error {
	for i, data := range all {
		if err := t.send(ctx, data, options...); err != nil {
			return fmt.Errorf("message %d: %w", i, err)
		}
	}
	return nil
}

func (t target) sendAndFlush(ctx context.Context, all [][]byte, options ...missive.Option) error {
	if err := t.sendAll(ctx, all, options...); err != nil {
		return err
	}
	return t.node.Flush(ctx, t.addr.ID())
}

func sendInOrder(all [][]byte, options ...missive.Option) func(context.Context, target) error {
	return func(ctx context.Context, t target) error {
		if err := t.sendAndFlush(ctx, all, options...); err != nil {
			return err
		}
		return t.wantNoted(ctx, summaries(all)...)
	}
}

func sendLargest(ctx context.Context, t target) error {
	return sendInOrder([][]byte{[]byte("before"), payload(0, missive.MaxMessageSize), []byte("after")})(ctx, t)
}

func sendUnordered(ctx context.Context, t target) error {
	all := slices.Concat(everySize(), burst(500))
	if err := t.sendAndFlush(ctx, all, missive.Unordered); err != nil {
		return err
	}
	got, err := t.await(ctx, len(all))
	if err != nil {
		return err
	}
	return wantEntries(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(summaries(all))))
}

// Even loopback may drop a datagram, so sendUnreliable repeats each message until it
// has come. Nothing may come that was not sent, nor more often than it was.
func sendUnreliable(options ...missive.Option) func(context.Context, target) error {
	return func(ctx context.Context, t target) error {
		var got []string
		sent := map[string]int{}
		for _, size := range []int{0, 1, 1000, 5000, missive.MaxUnreliableSize} {
			data := payload(0, size)
			for !slices.Contains(got, summary(data)) {
				sent[summary(data)]++
				if err := t.send(ctx, data, options...); err != nil {
					return err
				}
				brief, cancel := context.WithTimeout(ctx, time.Duration(sent[summary(data)])*50*time.Millisecond)
				more, err := t.await(brief, len(got)+1)
				cancel()
				if err == nil {
					got = more
				} else if !errors.Is(err, context.DeadlineExceeded) {
					return fmt.Errorf("no copy of %d bytes came: %w", size, err)
				}
			}
		}
		for _, entry := range got {
			sent[entry]--
			if sent[entry] < 0 {
				return fmt.Errorf("%s came more often than it was sent", entry)
			}
		}
		return nil
	}
}

func sendOnChannel(ctx context.Context, t target) error {
	channel, err := t.node.OpenChannel(ctx, t.addr, t.protocol)
	if err != nil {
		return err
	}
	all := burst(500)
	for _, data := range all {
		if err := channel.Send(ctx, data); err != nil {
			return err
		}
	}
	if err := errors.Join(channel.Close(), t.node.Flush(ctx, t.addr.ID())); err != nil {
		return err
	}
	return t.wantNoted(ctx, summaries(all)...)
}

func sendRefused(want error) func(context.Context, target) error {
	return func(ctx context.Context, t target) error {
		return wantError(t.sendAndFlush(ctx, [][]byte{[]byte("hello")}), want)
	}
}
