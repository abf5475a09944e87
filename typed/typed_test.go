package typed_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/typed"
	"github.com/missive/missive/typed/internal/frame"
	pb "github.com/missive/missive/typed/internal/testpb"
)

// spy is a codec that keeps the descriptions that it is given.
type spy struct {
	typed.Codec
	descriptions *list[[]byte]
}

func (s spy) Decoder(description []byte) (func([]byte, any) error, error) {
	s.descriptions.add(description)
	return s.Codec.Decoder(description)
}

func TestTypeInformationCrossesOnceForEachConnection(t *testing.T) {
	simulate(t, gobConfig, func(p *pair) {
		var frames list[string]
		p.bob.Handle(protocol, func(_ context.Context, m *missive.Message) error {
			frames.add(string(m.Data()))
			return nil
		})
		greeting := typed.Register[base](p.client, "greeting")
		for connection := 1; connection <= 2; connection++ {
			for range 100 {
				must(p, greeting.Send(p.Context(), p.to, &base{"a", 1}))
			}
			letArrive()
			all := strings.Join(frames.all(), "")
			if len(frames.all()) != 101*connection || strings.Count(all, "greeting") != connection || strings.Count(all, "Count") != connection {
				p.Fatalf("after %d connections: %q", connection, all)
			}
			must(p, p.bob.Disconnect(p.alice.ID()))
			letArrive()
		}
	})
}

func TestRequestsAreConcurrentAndSurviveCancelling(t *testing.T) {
	codec := spy{typed.Gob, new(list[[]byte])}
	simulate(t, typed.Config{Codec: codec}, func(p *pair) {
		p.net.SetDefaultLink(missivetest.Link{Delay: 10 * time.Millisecond, Loss: 0.05, Reorder: 0.1, Seed: 1})
		typed.RegisterRequest[base, reordered](p.server, "slow").Handle(func(ctx context.Context, _ peer.ID, b *base) (*reordered, error) {
			select {
			case <-time.After(time.Duration(b.Count) * time.Second):
				return &reordered{b.Count, b.Name}, nil
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		})
		slow := typed.RegisterRequest[base, reordered](p.client, "slow")
		ctx, cancel := context.WithTimeout(p.Context(), time.Millisecond+time.Second/2)
		defer cancel()
		if _, err := slow.Request(ctx, p.to, &base{Count: 1}); !errors.Is(err, context.DeadlineExceeded) {
			p.Fatal(err)
		}
		start := time.Now()
		var all sync.WaitGroup
		for i := range int64(50) {
			all.Go(func() {
				want := reordered{50 - i, fmt.Sprint(i)}
				if got, err := slow.Request(p.Context(), p.to, &base{want.Name, want.Count}); err != nil || *got != want {
					p.Errorf("got %v, %v; want %v", got, err, want)
				}
			})
		}
		all.Wait()
		if took, decoders := time.Since(start), len(codec.descriptions.all()); took > time.Minute || decoders != 2 {
			p.Fatalf("it took %v, and %d decoders", took, decoders)
		}
	})
}

func TestRestartedPeerStartsAfresh(t *testing.T) {
	simulate(t, gobConfig, func(p *pair) {
		collect[base](p.server, "m")
		m := typed.Register[base](p.client, "m")
		must(p, errors.Join(m.Send(p.Context(), p.to, &base{"first", 1}), p.alice.Flush(p.Context())))
		p.bobHost.Kill()
		bob := newNode(p, missive.Config{Network: p.bobHost, Listen: []string{"127.0.0.1:4001"}, Key: p.bob.Key()})
		got := collect[reordered](newProtocol(p, bob, gobConfig), "m")
		must(p, m.Send(p.Context(), p.to, &base{"lost", 2}))
		letArrive()
		if _, inDoubt := errors.AsType[*missive.DeliveryError](m.Send(p.Context(), p.to, &base{"refused", 3})); !inDoubt {
			p.Fatal("the loss was not reported")
		}
		must(p, m.Send(p.Context(), p.to, &base{"next", 4}))
		letArrive()
		if all := got.all(); len(all) != 1 || *all[0] != (reordered{4, "next"}) {
			p.Fatalf("got %v", all)
		}
	})
}

func TestProtocolMadeAgainKnowsWhatWasDefined(t *testing.T) {
	simulate(t, gobConfig, func(p *pair) {
		collect[base](p.server, "m")
		m := typed.Register[base](p.client, "m")
		must(p, m.Send(p.Context(), p.to, &base{"first", 1}))
		letArrive()
		must(p, p.server.Close())
		got := collect[reordered](newProtocol(p, p.bob, gobConfig), "m")
		must(p, m.Send(p.Context(), p.to, &base{"next", 2}))
		letArrive()
		if all := got.all(); len(all) != 1 || *all[0] != (reordered{2, "next"}) {
			p.Fatalf("got %v", all)
		}
	})
}

func TestIdleProtocolLetsItsConnectionGoAndKeepsOrder(t *testing.T) {
	simulate(t, gobConfig, func(p *pair) {
		var got list[int64]
		typed.Register[base](p.server, "m").Handle(func(_ context.Context, _ peer.ID, b *base) error {
			time.Sleep(time.Duration(b.Count) * time.Minute)
			got.add(b.Count)
			return nil
		})
		m := typed.Register[base](p.client, "m")
		must(p, m.Send(p.Context(), p.to, &base{Count: 10}))
		time.Sleep(5 * time.Minute)
		must(p, m.Send(p.Context(), p.to, &base{Count: 0}))
		time.Sleep(15 * time.Minute)
		if conns := p.alice.Stats().Conns; fmt.Sprint(got.all()) != "[10 0]" || len(conns) != 0 {
			p.Fatalf("handled %v, with %d connections left", got.all(), len(conns))
		}
		must(p, m.Send(p.Context(), p.to, &base{}))
	})
}

func TestFailedCallsLeaveTheChannelWhole(t *testing.T) {
	type list struct{ Items []*base }
	simulate(t, gobConfig, func(p *pair) {
		typed.RegisterRequest[list, list](p.server, "r").Handle(func(_ context.Context, _ peer.ID, l *list) (*list, error) {
			if l.Items[0].Count < 0 { // panics on an empty list
				return nil, errors.New("negative")
			}
			return l, nil
		})
		r := typed.RegisterRequest[list, list](p.client, "r")
		for text, value := range map[string]*list{
			"is nil": nil, "nil element": {[]*base{nil}}, "panicked": {}, "negative": {[]*base{{Count: -1}}},
			"16777216": {[]*base{{Name: strings.Repeat("x", missive.MaxMessageSize)}}},
		} {
			_, err := r.Request(p.Context(), p.to, value)
			wantText(p, err, text)
			if got, err := r.Request(p.Context(), p.to, &list{[]*base{{"a", 1}}}); err != nil || got.Items[0].Name != "a" {
				p.Fatalf("after %q: %v, %v", text, got, err)
			}
		}
		must(p, p.client.Close())
		if _, err := r.Request(p.Context(), p.to, &list{}); !errors.Is(err, missive.ErrClosed) {
			p.Fatal(err)
		}
	})
}

func TestRegisterRefusesMistakes(t *testing.T) {
	simulate(t, gobConfig, func(p *pair) {
		typed.Register[struct{ At time.Time }](p.client, "taken")
		_, err := typed.New(p.alice, "", gobConfig)
		wantText(p, err, "a name is")
		generated := newProtocol(p, p.bob, protobufConfig["protobuf"])
		for text, register := range map[string]func(){
			"already has":     func() { typed.Register[base](p.client, "taken") },
			"1 to 255":        func() { typed.Register[base](p.client, "") },
			"field Extra":     func() { typed.Register[struct{ Extra map[string]any }](p.client, "a") },
			"no exported":     func() { typed.Register[struct{ _ int }](p.client, "b") },
			"not a pointer":   func() { typed.Register[*pb.Base](generated, "c") },
			"not a generated": func() { typed.RegisterRequest[pb.Base, base](generated, "d") },
		} {
			func() {
				defer func() { wantText(p, fmt.Errorf("%v", recover()), text) }()
				register()
			}()
		}
	})
}

func TestBadFramesAreCountedAndSkipped(t *testing.T) {
	simulate(t, gobConfig, func(p *pair) {
		got := collect[base](p.server, "m")
		description, encode, err := typed.Gob.Encoder(new(base))
		must(p, err)
		good, err := encode(frame.Append(nil, frame.Value, 0), &base{"a", 1})
		must(p, err)
		c, err := p.alice.OpenChannel(p.Context(), p.to, protocol)
		must(p, err)
		for _, data := range [][]byte{
			{0x80}, good, frame.Append(nil, frame.Define, 5, []byte("m"), description), {byte(frame.Define), 9}, // malformed
			frame.Append(nil, frame.Define, 0, []byte("m"), make([]byte, 1<<20)), // too large
			append(frame.Append(nil, frame.Define, 0, []byte("m"), description), "a later version's field"...),
			good[:len(good)-1], append([]byte{0}, description...), {0, 0xfc, 0x3f, 0xff, 0xff, 0xff}, // incompatible
			{7, 1, 2, 3}, // a later version's kind
			good,
		} {
			must(p, c.Send(p.Context(), data))
		}
		letArrive()
		if s := p.server.Stats(); s.Malformed != 5 || s.Incompatible != 3 || s.Unknown[""] != 1 || len(got.all()) != 1 {
			p.Fatalf("%+v, and %d handled: %v", s, len(got.all()), p.errors.all())
		}
	})
}

func FuzzDecoders(f *testing.F) {
	description, encode, _ := typed.Gob.Encoder(new(added))
	value, _ := encode(nil, &added{Name: "a", Count: 7})
	f.Add(description, value[:len(value)-1])
	f.Add([]byte{}, []byte{0x12, 2, 0x12, 0})
	f.Fuzz(func(t *testing.T, theirs, data []byte) {
		if decode, err := typed.Gob.Decoder(theirs); err == nil {
			decode(data, new(base))
		}
		decode, _ := typed.Protobuf.Decoder(nil)
		decode(data, new(pb.Nest))
		decode, _ = typed.Gob.Decoder(description)
		decode(data, new(base))
		if got := new(base); decode(value, got) != nil || *got != (base{"a", 7}) {
			t.Fatalf("%x spoiled the next value", data)
		}
	})
}

// Whatever comes as a message and as a reply, a good request then gets its own answer.
func FuzzFrames(f *testing.F) {
	description, encode, _ := typed.Gob.Encoder(new(base))
	for _, header := range [][]byte{
		frame.Append(nil, frame.Value, 0), frame.Append(nil, frame.Asking, 1), frame.Append(nil, frame.Described, 0, description),
		frame.Append(nil, frame.Define, 1, []byte("echo"), description), frame.Append(nil, frame.Named, 0, []byte("echo")),
	} {
		seed, _ := encode(header, &base{"a", 1})
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		simulate(t, gobConfig, func(p *pair) {
			ask := typed.RegisterRequest[base, base](p.client, "echo")
			p.bob.Handle(protocol, func(_ context.Context, m *missive.Message) error { return m.Reply(data) })
			ask.Request(p.Context(), p.to, new(base))
			must(p, p.alice.Disconnect(p.bob.ID()))

			echo[base](p.server, "echo")
			c, err := p.alice.OpenChannel(p.Context(), p.to, protocol)
			must(p, err)
			must(p, c.Send(p.Context(), frame.Append(nil, frame.Define, 0, []byte("echo"), description)))
			if _, err := c.Request(p.Context(), data); errors.Is(err, missive.ErrPanicked) {
				p.Fatal(err)
			}
			if got, err := ask.Request(p.Context(), p.to, &base{"b", 2}); err != nil || *got != (base{"b", 2}) {
				p.Fatalf("got %v, %v", got, err)
			}
		})
	})
}
