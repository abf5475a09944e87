package typed_test

import (
	"bytes"
	"context"
	"encoding/gob"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/missive/missive"
	"github.com/missive/missive/typed"
	pb "github.com/missive/missive/typed/internal/testpb"
)

// The first release's bytes. Never change them.
const (
	protobufValue = "0a0161 1007" // {"a", 7}
	// Gob numbers types as a process meets them, so these are what one process wrote.
	gobDescription = "2a 25ff81 0301 010462617365 01ff82 0001 02 01044e616d65 010c00 0105436f756e74 0104 000000 03ff8200"
	gobValue       = "08ff82 010161 010e 00"
)

func unhex(text string) []byte {
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return data
}

// An exchange is a frame and its reply, which is "-" for a one-way message.
type exchange struct{ frame, reply string }

// callerSays has the server be a script, and returns a check that it has been played through.
func (p *pair) callerSays(script []exchange) (check func()) {
	var received list[[]byte]
	p.bob.Handle(protocol, func(_ context.Context, m *missive.Message) error {
		received.add(bytes.Clone(m.Data()))
		if i := len(received.all()) - 1; i < len(script) && script[i].reply != "-" {
			return m.Reply(unhex(script[i].reply))
		}
		return nil
	})
	return func() {
		p.Helper()
		letArrive()
		if !slices.EqualFunc(received.all(), script, func(got []byte, want exchange) bool { return bytes.Equal(got, unhex(want.frame)) }) {
			p.Errorf("the caller sent %x, want %v", received.all(), script)
		}
	}
}

// serverSays has the caller be a script. A reply that ends in "*" may go on.
func (p *pair) serverSays(script []exchange) {
	p.Helper()
	c, err := p.alice.OpenChannel(p.Context(), p.to, protocol)
	must(p, err)
	for _, e := range script {
		if e.reply == "-" {
			must(p, c.Send(p.Context(), unhex(e.frame)))
			continue
		}
		got, err := c.Request(p.Context(), unhex(e.frame))
		if want, open := strings.CutSuffix(e.reply, "*"); err != nil || !bytes.HasPrefix(got, unhex(want)) || !open && len(got) != len(unhex(want)) {
			p.Errorf("%s was answered with %x, want %s: %v", e.frame, got, e.reply, err)
		}
	}
	letArrive()
}

var protobufScript = []exchange{
	{"02 016d 00", "-"}, // defines 0 as "m"
	{"00" + protobufValue, "-"},
	{"0a 0172 00", "-"}, // defines 1 as "r"
	{"09" + protobufValue, "01 00" + protobufValue},
	{"08" + protobufValue, "00" + protobufValue},
	{"12 0175 00", "-"}, // defines 2 as "u", which has no handler
	{"11" + protobufValue, "02"},
}

func TestCallerKeepsItsBytes(t *testing.T) {
	value := &pb.Base{Name: "a", Count: 7}
	simulate(t, protobufConfig["protobuf"], func(p *pair) {
		defer p.callerSays(append(slices.Clip(protobufScript), exchange{"11" + protobufValue, "03 776879"}))()
		must(p, typed.Register[pb.Base](p.client, "m").Send(p.Context(), p.to, value))
		r, u := typed.RegisterRequest[pb.Base, pb.Base](p.client, "r"), typed.RegisterRequest[pb.Base, pb.Base](p.client, "u")
		for range 2 {
			if got, err := r.Request(p.Context(), p.to, value); err != nil || !same(got, value) {
				p.Errorf("got %v, %v", got, err)
			}
		}
		for _, want := range []error{typed.ErrUnknownType, typed.ErrIncompatible} {
			if _, err := u.Request(p.Context(), p.to, value); !errors.Is(err, want) {
				p.Errorf("got %v, want %v", err, want)
			}
		}
	})
	simulate(t, protobufConfig["unreliable protobuf"], func(p *pair) {
		defer p.callerSays([]exchange{{"03 016d" + protobufValue, "-"}})()
		must(p, typed.Register[pb.Base](p.client, "m").Send(p.Context(), p.to, value))
	})
}

func TestServerKeepsItsBytes(t *testing.T) {
	simulate(t, protobufConfig["protobuf"], func(p *pair) {
		got := collect[pb.Base](p.server, "m")
		echo[pb.Base](p.server, "r")
		p.serverSays(append(slices.Clip(protobufScript),
			exchange{"03 016d" + protobufValue, "-"}, exchange{"03 0172" + protobufValue, "00" + protobufValue},
			exchange{"08 120137", "03*"}, exchange{"", ""}))
		if want := (&pb.Base{Name: "a", Count: 7}); len(got.all()) != 2 || !same(got.all()[0], want) || !same(got.all()[1], want) {
			p.Errorf("handled %v", got.all())
		}
	})
}

func TestFirstReleaseGobIsUnderstood(t *testing.T) {
	simulate(t, gobConfig, func(p *pair) {
		got := collect[base](p.server, "m")
		p.serverSays([]exchange{{"02 016d" + gobDescription, "-"}, {"00" + gobValue, "-"}})
		if len(got.all()) != 1 || *got.all()[0] != (base{"a", 7}) {
			p.Errorf("handled %v: %v", got.all(), p.errors.all())
		}
	})
	simulate(t, gobConfig, func(p *pair) {
		p.bob.Handle(protocol, func(_ context.Context, m *missive.Message) error {
			return m.Reply(unhex("01" + gobDescription + gobValue))
		})
		if got, err := typed.RegisterRequest[base, base](p.client, "r").Request(p.Context(), p.to, &base{}); err != nil || *got != (base{"a", 7}) {
			p.Errorf("got %v, %v", got, err)
		}
	})
}

// What is written today is what the first release reads: a plain gob stream, whose
// description ends with a zero value.
func TestGobWritesAPlainStream(t *testing.T) {
	description, encode, err := typed.Gob.Encoder(new(base))
	must(t, err)
	stream, err := encode(slices.Clip(description), &base{"a", 7})
	must(t, err)
	in := bytes.NewReader(stream)
	decoder := gob.NewDecoder(in)
	for _, want := range []struct {
		value base
		left  int
	}{{base{}, len(stream) - len(description)}, {base{"a", 7}, 0}} {
		var got base
		if err := decoder.Decode(&got); err != nil || got != want.value || in.Len() != want.left {
			t.Fatalf("read %v from %x, with %d bytes left: %v", got, stream, in.Len(), err)
		}
	}
}
