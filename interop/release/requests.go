package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/missive/missive"
)

var requestScenarios = []scenario{
	{"request/sizes", echo, requestEach(everySize())},
	{"request/largest-reply", replyWithSize, requestLargestReply},
	{"request/replay-safe", echo, requestEach(burst(3), missive.ReplaySafe)},
	{"request/after-sends", noteMessages, requestAfterSends},
	{"request/error", fail, requestFailing},
	{"request/panic", panicking, requestRefused(missive.ErrPanicked)},
	{"request/unsupported", nil, requestRefused(missive.ErrUnsupported)},
	{"request/cancel", awaitCancel, requestAndCancel},
	{"request/concurrent", echoTogether, requestConcurrently},
	{"request/new-handler", serveOnDemand, requestNewHandler},
	{"request/identify", nil, identify},
}

// concurrent is how many requests or streams are open at once: enough for their numbers
// to need two bytes.
const concurrent = 200

func echo(s server) {
	s.Handle(s.protocol, func(_ context.Context, m *missive.Message) error {
		s.note(summary(m.Data()))
		return m.Reply(m.Data())
	}, missive.ReplaySafe)
}

func (t target) wantEcho(ctx context.Context, data []byte, options ...missive.Option) error {
	reply, err := t.request(ctx, data, options...)
	if err != nil {
		return fmt.Errorf("a request of %d bytes: %w", len(data), err)
	}
	return wantData(reply, data)
}

func requestEach(all [][]byte, options ...missive.Option) func(context.Context, target) error {
	return func(ctx context.Context, t target) error {
		for _, data := range all {
			if err := t.wantEcho(ctx, data, options...); err != nil {
				return err
			}
		}
		return nil
	}
}

func replyWithSize(s server) {
	s.Handle(s.protocol, func(_ context.Context, m *missive.Message) error {
		size, err := strconv.Atoi(string(m.Data()))
		if err != nil {
			return err
		}
		return m.Reply(payload(0, size))
	})
}

func requestLargestReply(ctx context.Context, t target) error {
	reply, err := t.request(ctx, []byte(strconv.Itoa(missive.MaxMessageSize)))
	if err != nil {
		return err
	}
	return wantData(reply, payload(0, missive.MaxMessageSize))
}

func requestAfterSends(ctx context.Context, t target) error {
	all := burst(500)
	if err := t.sendAll(ctx, all); err != nil {
		return err
	}
	reply, err := t.request(ctx, []byte("last"))
	if err != nil {
		return err
	}
	return errors.Join(wantData(reply, nil), t.wantNoted(ctx, summaries(append(all, []byte("last")))...))
}

func fail(s server) {
	s.Handle(s.protocol, func(context.Context, *missive.Message) error { return errHandler })
}

func requestFailing(ctx context.Context, t target) error {
	_, err := t.request(ctx, nil)
	return wantHandlerError(err)
}

func panicking(s server) {
	s.Handle(s.protocol, func(context.Context, *missive.Message) error { panic("on purpose") })
}

func requestRefused(want error) func(context.Context, target) error {
	return func(ctx context.Context, t target) error {
		_, err := t.request(ctx, []byte("hello"))
		return wantError(err, want)
	}
}

// awaitCancel answers only when it is cancelled, or when a second request releases it.
func awaitCancel(s server) {
	released := make(chan struct{})
	s.Handle(s.protocol, func(ctx context.Context, m *missive.Message) error {
		name := string(m.Data())
		if name == "release" {
			close(released)
			return nil
		}
		s.note("started")
		select {
		case <-ctx.Done():
			s.note(name + " cancelled")
		case <-released:
			s.note(name + " released")
		}
		return nil
	})
}

// requestAndCancel cancels one of two requests, which must leave the other running.
func requestAndCancel(ctx context.Context, t target) error {
	start := func(ctx context.Context, name string) <-chan error {
		outcome := make(chan error, 1)
		go func() {
			_, err := t.request(ctx, []byte(name))
			outcome <- err
		}()
		return outcome
	}
	kept := start(ctx, "first")
	if err := t.wantNoted(ctx, "started"); err != nil {
		return err
	}
	doomed, cancel := context.WithCancel(ctx)
	defer cancel()
	cancelled := start(doomed, "second")
	if err := t.wantNoted(ctx, "started", "started"); err != nil {
		return err
	}
	cancel()
	if err := errors.Join(wantError(<-cancelled, context.Canceled), t.wantNoted(ctx, "started", "started", "second cancelled")); err != nil {
		return err
	}
	return errors.Join(<-start(ctx, "release"), <-kept, t.wantNoted(ctx, "started", "started", "second cancelled", "first released"))
}

// echoTogether answers no request until it has them all.
func echoTogether(s server) {
	var arrivals sync.WaitGroup
	arrivals.Add(concurrent)
	s.Handle(s.protocol, func(_ context.Context, m *missive.Message) error {
		arrivals.Done()
		arrivals.Wait()
		return m.Reply(m.Data())
	})
}

func requestConcurrently(ctx context.Context, t target) error {
	return together(func(i int) error { return t.wantEcho(ctx, payload(i, 10*i)) })
}

// together makes [concurrent] calls at once, and returns the first error.
func together(call func(i int) error) error {
	outcomes := make(chan error, concurrent)
	for i := range concurrent {
		go func() { outcomes <- call(i) }()
	}
	for range concurrent {
		if err := <-outcomes; err != nil {
			return err
		}
	}
	return nil
}

// serveOnDemand changes its table of protocols while the connection is open.
func serveOnDemand(s server) {
	s.Handle(s.protocol, func(_ context.Context, m *missive.Message) error {
		echo(server{s.Node, string(m.Data()), s.journal})
		return nil
	})
}

func requestNewHandler(ctx context.Context, t target) error {
	late := target{t.node, t.addr, t.protocol + "/late"}
	if _, err := t.request(ctx, []byte(late.protocol)); err != nil {
		return err
	}
	return late.wantEcho(ctx, []byte("hello"))
}

func identify(ctx context.Context, t target) error {
	info, err := t.node.Identify(ctx, t.addr)
	if err != nil {
		return err
	}
	if info.PublicKey == nil || !t.addr.ID().MatchesPublicKey(info.PublicKey) || info.Agent == "" {
		return fmt.Errorf("the peer says %+v", info)
	}
	return nil
}
