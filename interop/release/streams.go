package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/missive/missive"
)

var streamScenarios = []scenario{
	{"stream/both-ways", echoStream, streamBothWays},
	{"stream/concurrent", echoStream, streamConcurrently},
	{"stream/acceptor-closes-first", speakThenListen, listenThenSpeak},
	{"stream/opener-resets", noteReset, streamAndReset},
	{"stream/acceptor-resets", afterOneByte((*missive.Stream).Reset), streamEnding(func(err error) error { return wantError(err, missive.ErrReset) })},
	{"stream/error", afterOneByte(func(*missive.Stream) error { return errHandler }), streamEnding(wantHandlerError)},
	{"stream/unsupported", nil, streamEnding(func(err error) error { return wantError(err, missive.ErrUnsupported) })},
	{"stream/alternatives", echoStream, streamWithAlternatives},
	{"stream/one-way", noteStream, streamOneWay},
	{"stream/binding", sendBinding, compareBinding},
}

// trailer is what echoStream writes after the opener has closed its direction.
const trailer = "and that was all"

// bound makes a stream's calls fail when ctx runs out.
func bound(ctx context.Context, s *missive.Stream) error {
	deadline, _ := ctx.Deadline()
	return s.SetDeadline(deadline)
}

// withStream opens a stream, uses it and closes it.
func (t target) withStream(ctx context.Context, use func(*missive.Stream) error) error {
	s, err := t.node.OpenStream(ctx, t.addr, t.protocol)
	if err != nil {
		return err
	}
	defer s.Close()
	if err := bound(ctx, s); err != nil {
		return err
	}
	return use(s)
}

func writeAll(s *missive.Stream, data []byte) error {
	if _, err := s.Write(data); err != nil {
		return err
	}
	return s.CloseWrite()
}

func wantRead(s *missive.Stream, want []byte) error {
	got, err := io.ReadAll(s)
	if err != nil {
		return fmt.Errorf("after %d bytes: %w", len(got), err)
	}
	return wantData(got, want)
}

func echoStream(s server) {
	s.HandleStream(s.protocol, func(_ context.Context, stream *missive.Stream) error {
		if _, err := io.Copy(stream, stream); err != nil {
			return err
		}
		_, err := io.WriteString(stream, trailer)
		return err
	})
}

// wantStreamEcho writes data while it reads the echo, which begins with the offer's payload.
func wantStreamEcho(s *missive.Stream, offered, data []byte) error {
	written := make(chan error, 1)
	go func() { written <- writeAll(s, data) }()
	return errors.Join(wantRead(s, fmt.Appendf(nil, "%s%s%s", offered, data, trailer)), <-written)
}

func streamBothWays(ctx context.Context, t target) error {
	return t.withStream(ctx, func(s *missive.Stream) error { return wantStreamEcho(s, nil, payload(0, 2<<20)) })
}

func streamConcurrently(ctx context.Context, t target) error {
	return together(func(i int) error {
		return t.withStream(ctx, func(s *missive.Stream) error { return wantStreamEcho(s, nil, payload(i, 10*i)) })
	})
}

func (s server) noteAll(stream *missive.Stream) error {
	data, err := io.ReadAll(stream)
	if err != nil {
		s.note(err.Error())
		return err
	}
	s.note(summary(data))
	return nil
}

func noteStream(s server) {
	s.HandleStream(s.protocol, func(_ context.Context, stream *missive.Stream) error { return s.noteAll(stream) })
}

func speakThenListen(s server) {
	s.HandleStream(s.protocol, func(_ context.Context, stream *missive.Stream) error {
		if err := writeAll(stream, payload(1, 100_000)); err != nil {
			return err
		}
		return s.noteAll(stream)
	})
}

// listenThenSpeak ends with a bare Close, which must still deliver what was written.
func listenThenSpeak(ctx context.Context, t target) error {
	data := payload(2, 100_000)
	err := t.withStream(ctx, func(s *missive.Stream) error {
		if err := wantRead(s, payload(1, 100_000)); err != nil {
			return err
		}
		_, err := s.Write(data)
		return err
	})
	if err != nil {
		return err
	}
	return t.wantNoted(ctx, summary(data))
}

func noteReset(s server) {
	s.HandleStream(s.protocol, func(_ context.Context, stream *missive.Stream) error {
		s.note("started")
		_, err := io.ReadAll(stream)
		if errors.Is(err, missive.ErrReset) {
			s.note("reset")
		} else {
			s.note(orNone(err).Error())
		}
		return nil
	})
}

func streamAndReset(ctx context.Context, t target) error {
	return t.withStream(ctx, func(s *missive.Stream) error {
		if err := t.wantNoted(ctx, "started"); err != nil {
			return err
		}
		return errors.Join(s.Reset(), t.wantNoted(ctx, "started", "reset"))
	})
}

func afterOneByte(end func(*missive.Stream) error) func(server) {
	return func(s server) {
		s.HandleStream(s.protocol, func(_ context.Context, stream *missive.Stream) error {
			if _, err := io.ReadFull(stream, make([]byte, 1)); err != nil {
				return err
			}
			return end(stream)
		})
	}
}

// streamEnding writes a byte, and has judge say whether the stream then fails as it should.
func streamEnding(judge func(error) error) func(context.Context, target) error {
	return func(ctx context.Context, t target) error {
		return judge(t.withStream(ctx, func(s *missive.Stream) error {
			if _, err := s.Write([]byte{1}); err != nil {
				return err
			}
			_, err := io.ReadAll(s)
			return err
		}))
	}
}

// secondChoice is an offer whose first protocol the target does not serve.
func (t target) secondChoice() missive.Offer {
	return missive.Offer{
		Protocol: t.protocol + "/unserved", Payload: []byte("for the first"),
		Alternatives: []missive.Offer{{Protocol: t.protocol, Payload: []byte("for the second")}},
	}
}

func (t target) wantSecondChoice(ctx context.Context, s *missive.Stream) error {
	defer s.Close()
	chosen, err := s.Accepted(ctx)
	if err := errors.Join(err, bound(ctx, s)); err != nil {
		return err
	}
	if chosen != t.protocol {
		return fmt.Errorf("the peer chose %q", chosen)
	}
	return wantStreamEcho(s, []byte("for the second"), payload(0, 100_000))
}

func streamWithAlternatives(ctx context.Context, t target) error {
	streams, err := t.node.OpenStreams(ctx, t.addr, []missive.Offer{t.secondChoice(), t.secondChoice()})
	if err != nil {
		return err
	}
	return errors.Join(t.wantSecondChoice(ctx, streams[0]), t.wantSecondChoice(ctx, streams[1]))
}

func streamOneWay(ctx context.Context, t target) error {
	offer := missive.Offer{Protocol: t.protocol, Payload: payload(0, 500), OneWay: true}
	if _, err := t.node.OpenStreams(ctx, t.addr, []missive.Offer{offer}); err != nil {
		return err
	}
	if err := t.node.Flush(ctx, t.addr.ID()); err != nil {
		return err
	}
	return t.wantNoted(ctx, summary(offer.Payload))
}

func sendBinding(s server) {
	s.HandleStream(s.protocol, func(_ context.Context, stream *missive.Stream) error { return writeAll(stream, stream.Binding()) })
}

func compareBinding(ctx context.Context, t target) error {
	return t.withStream(ctx, func(s *missive.Stream) error {
		if len(s.Binding()) == 0 {
			return errors.New("the stream has no binding")
		}
		return wantRead(s, s.Binding())
	})
}
