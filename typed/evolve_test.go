package typed_test

import (
	"context"
	"errors"
	"reflect"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive"
	"github.com/missive/missive/typed"
	pb "github.com/missive/missive/typed/internal/testpb"
)

type (
	base struct {
		Name  string
		Count int64
	}
	added struct {
		Name  string
		Count int64
		Tags  []struct{ Text string }
	}
	removed   struct{ Name string }
	reordered struct {
		Count int64
		Name  string
	}
	changed struct{ Name, Count string }
)

var (
	gobConfig      = typed.Config{Codec: typed.Gob}
	protobufConfig = map[string]typed.Config{
		"protobuf":            {Codec: typed.Protobuf},
		"unreliable protobuf": {Codec: typed.Protobuf, Options: []missive.Option{missive.Unreliable, missive.Unordered}},
	}
)

func same(got, want any) bool {
	if m, ok := got.(proto.Message); ok {
		m = proto.Clone(m)
		m.ProtoReflect().SetUnknown(nil)
		return proto.Equal(m, want.(proto.Message))
	}
	return reflect.DeepEqual(got, want)
}

// cross sends sent as a message, a request and a reply to a program that knows its
// type as B, and should see want. If want is nil, it should see an error.
func cross[A, B any](t *testing.T, name string, config typed.Config, sent *A, want *B) {
	t.Run(name, func(t *testing.T) {
		simulate(t, config, func(p *pair) {
			check := func(as string, got *B, err error) {
				p.Helper()
				if want == nil && !errors.Is(err, typed.ErrIncompatible) || want != nil && (err != nil || !same(got, want)) {
					p.Fatalf("as a %s: got %v, %v; want %v", as, got, err, want)
				} else if want == nil {
					wantText(p, err, `"`+as+`"`)
				}
			}
			messages, message := collect[B](p.server, "message"), typed.Register[A](p.client, "message")
			echo[B](p.server, "request")
			request := typed.RegisterRequest[A, B](p.client, "request")
			typed.RegisterRequest[B, A](p.server, "reply").Handle(func(context.Context, peer.ID, *B) (*A, error) { return sent, nil })
			reply := typed.RegisterRequest[B, B](p.client, "reply")

			for i := range 2 { // with the definitions, and without
				must(p, message.Send(p.Context(), p.to, sent))
				letArrive()
				if want != nil {
					check("message", messages.all()[i], nil)
				} else {
					check("message", nil, p.errors.all()[2*i])
				}
				got, err := request.Request(p.Context(), p.to, sent)
				check("request", got, err)
				got, err = reply.Request(p.Context(), p.to, new(B))
				check("reply", got, err)
			}
			if stats := p.server.Stats(); want == nil && (stats.Incompatible != 4 || len(messages.all()) > 0) {
				p.Fatalf("%+v, and %d handled", stats, len(messages.all()))
			}
		})
	})
}

func TestGobFieldsEvolve(t *testing.T) {
	c, old := gobConfig, &base{"a", 7}
	cross(t, "added, old to new", c, old, &added{Name: "a", Count: 7})
	cross(t, "added, new to old", c, &added{"a", 7, []struct{ Text string }{{"x"}}}, old)
	cross(t, "removed, old to new", c, old, &removed{"a"})
	cross(t, "removed, new to old", c, &removed{"a"}, &base{Name: "a"})
	cross(t, "reordered, old to new", c, old, &reordered{7, "a"})
	cross(t, "reordered, new to old", c, &reordered{7, "a"}, old)
	cross(t, "first field, old to new", c, &struct{}{}, &base{})
	cross(t, "first field, new to old", c, old, &struct{}{})
	cross(t, "changed, old to new", c, old, (*changed)(nil))
	cross(t, "changed, new to old", c, &changed{"a", "7"}, (*base)(nil))
	cross(t, "renamed", c, old, &struct {
		Name  string
		Total int64
	}{Name: "a"})
	cross(t, "no field in common", c, old, (*struct{ Other string })(nil))
	cross(t, "narrowed, and it fits", c, old, &struct{ Count int8 }{7})
	cross(t, "narrowed, and it does not", c, &base{Count: 300}, (*struct{ Count int8 })(nil))
	cross(t, "signed to unsigned", c, old, (*struct{ Count uint64 })(nil))
}

func TestProtobufFieldsEvolve(t *testing.T) {
	for name, c := range protobufConfig {
		t.Run(name, func(t *testing.T) {
			old := &pb.Base{Name: "a", Count: 7}
			cross(t, "added, old to new", c, old, &pb.Added{Name: "a", Count: 7})
			cross(t, "added, new to old", c, &pb.Added{Name: "a", Count: 7, Tags: []string{"x"}}, old)
			cross(t, "removed, old to new", c, old, &pb.Removed{Name: "a"})
			cross(t, "removed, new to old", c, &pb.Removed{Name: "a"}, &pb.Base{Name: "a"})
			cross(t, "reordered, old to new", c, old, &pb.Reordered{Name: "a", Count: 7})
			cross(t, "reordered, new to old", c, &pb.Reordered{Name: "a", Count: 7}, old)
			cross(t, "changed, old to new", c, old, (*pb.Changed)(nil))
			cross(t, "changed, new to old", c, &pb.Changed{Name: "a", Count: "7"}, (*pb.Base)(nil))
			cross(t, "changed in a field", c, &pb.Nest{One: old}, (*pb.ChangedNest)(nil))
			cross(t, "changed in a list", c, &pb.Nest{List: []*pb.Base{{}, old}}, (*pb.ChangedNest)(nil))
			cross(t, "changed in a map", c, &pb.Nest{Table: map[string]*pb.Base{"k": old}}, (*pb.ChangedNest)(nil))
		})
	}
}

func TestTypesEvolve(t *testing.T) {
	t.Run("gob", func(t *testing.T) { typesEvolve(t, gobConfig, &base{"a", 7}) })
	for name, config := range protobufConfig {
		t.Run(name, func(t *testing.T) { typesEvolve(t, config, &pb.Base{Name: "a", Count: 7}) })
	}
}

// Each end has a type that the other lacks, and they register in different orders.
func typesEvolve[T any](t *testing.T, config typed.Config, value *T) {
	simulate(t, config, func(p *pair) {
		fresh, ask := typed.Register[T](p.client, "new"), typed.RegisterRequest[T, T](p.client, "new request")
		shared := typed.Register[T](p.client, "shared")
		got, unused := collect[T](p.server, "shared"), collect[T](p.server, "server's own")
		events := p.alice.Events(p.Context())
		for range 2 {
			must(p, errors.Join(fresh.Send(p.Context(), p.to, value), shared.Send(p.Context(), p.to, value)))
			_, err := ask.Request(p.Context(), p.to, value)
			wantText(p, err, `"new request"`)
			if !errors.Is(err, typed.ErrUnknownType) {
				p.Fatal(err)
			}
		}
		late := collect[T](p.server, "new") // its definition was kept
		must(p, fresh.Send(p.Context(), p.to, value))
		letArrive()
		if len(got.all()) != 2 || len(unused.all()) != 0 || len(late.all()) != 1 || !same(late.all()[0], value) {
			p.Fatalf("handled %v, %v and %v", got.all(), unused.all(), late.all())
		}
		if unknown := p.server.Stats().Unknown; !reflect.DeepEqual(unknown, map[string]uint64{"new": 2, "new request": 2}) {
			p.Fatalf("counted %v", unknown)
		}
		must(p, p.alice.Close())
		connections := 0
		for e := range events {
			if e.Kind == missive.Connected {
				connections++
			}
		}
		if connections != 1 {
			p.Fatalf("it took %d connections", connections)
		}
	})
}

func TestCodecsThatDifferAreAnError(t *testing.T) {
	for _, codecs := range [][2]typed.Codec{{typed.Gob, typed.Protobuf}, {typed.Protobuf, typed.Gob}} {
		simulate(t, typed.Config{Codec: codecs[0]}, func(p *pair) {
			echo[pb.Base](newProtocol(p, p.bob, typed.Config{Codec: codecs[1]}), "echo")
			_, err := typed.RegisterRequest[pb.Base, pb.Base](p.client, "echo").Request(p.Context(), p.to, &pb.Base{Name: "a"})
			if !errors.Is(err, typed.ErrIncompatible) {
				p.Fatal(err)
			}
		})
	}
}
