package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/missive/missive"
	"github.com/missive/missive/typed"
)

type line struct {
	Text    string
	Numbers []int
}

var typedScenarios = []scenario{
	gobTexts.scenario("typed/gob"),
	protobufTexts.scenario("typed/protobuf"),
	// Where order is given up, each message carries its type's name.
	protobufTexts.scenario("typed/protobuf-unordered", missive.Unordered),
}

// texts carries strings in values of type T. Other is a type that T does not fit.
type texts[T, Other any] struct {
	codec  typed.Codec
	wrap   func(string) *T
	unwrap func(*T) string
	other  *Other
}

var (
	gobTexts = texts[line, struct{ Text int }]{
		typed.Gob, func(text string) *line { return &line{text, []int{1, -2}} }, func(l *line) string { return l.Text }, &struct{ Text int }{1},
	}
	protobufTexts = texts[wrapperspb.StringValue, wrapperspb.Int64Value]{
		typed.Protobuf, wrapperspb.String, (*wrapperspb.StringValue).GetValue, wrapperspb.Int64(1),
	}
)

func (x texts[T, Other]) scenario(name string, options ...missive.Option) scenario {
	config := typed.Config{Codec: x.codec, Options: options}
	return scenario{name, func(s server) { x.serve(s, config) }, func(ctx context.Context, t target) error { return x.call(ctx, t, config) }}
}

// served is the protocol on which a peer handles. A node has one [typed.Protocol] of
// each name, and the caller's has other types, so the two ends' names differ.
func served(protocol string, by peer.ID) string { return fmt.Sprint(protocol, "/", by) }

func (x texts[T, Other]) serve(s server, config typed.Config) {
	p, err := typed.New(s.Node, served(s.protocol, s.ID()), config)
	if err != nil {
		panic(err)
	}
	typed.Register[T](p, "note").Handle(func(_ context.Context, _ peer.ID, value *T) error {
		s.note(x.unwrap(value))
		return nil
	})
	shout := func(_ context.Context, _ peer.ID, value *T) (*T, error) {
		return x.wrap(strings.ToUpper(x.unwrap(value))), nil
	}
	typed.RegisterRequest[T, T](p, "shout").Handle(shout)
	typed.RegisterRequest[T, T](p, "changed").Handle(shout)
	typed.RegisterRequest[T, T](p, "fail").Handle(func(context.Context, peer.ID, *T) (*T, error) { return nil, errHandler })
}

func (x texts[T, Other]) call(ctx context.Context, t target, config typed.Config) error {
	p, err := typed.New(t.node, served(t.protocol, t.addr.ID()), config)
	if err != nil {
		return err
	}
	note, shout := typed.Register[T](p, "note"), typed.RegisterRequest[T, T](p, "shout")
	var noted []string
	// A type and its reply are described the first time only.
	for _, text := range []string{"first", "second", "", "last"} {
		noted = append(noted, text)
		if err := errors.Join(note.Send(ctx, t.addr, x.wrap(text)), t.wantNoted(ctx, noted...)); err != nil {
			return err
		}
		reply, err := shout.Request(ctx, t.addr, x.wrap(text))
		if err != nil {
			return err
		}
		if x.unwrap(reply) != strings.ToUpper(text) {
			return fmt.Errorf("the reply to %q is %q", text, x.unwrap(reply))
		}
	}
	_, failed := typed.RegisterRequest[T, T](p, "fail").Request(ctx, t.addr, x.wrap("hello"))
	_, unknown := typed.RegisterRequest[T, T](p, "unknown").Request(ctx, t.addr, x.wrap("hello"))
	_, changed := typed.RegisterRequest[Other, T](p, "changed").Request(ctx, t.addr, x.other)
	return errors.Join(wantHandlerError(failed), wantError(unknown, typed.ErrUnknownType), wantError(changed, typed.ErrIncompatible), p.Close())
}
