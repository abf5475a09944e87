package compress_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/examples/compress"
	"github.com/missive/missive/message"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
)

var layers = []route.Layer{compress.Layer{}}

func Example() {
	bob, err := missive.New(missive.Config{Listen: []string{"/ip4/127.0.0.1/udp/0"}, Layers: layers})
	if err != nil {
		log.Fatal(err)
	}
	alice, err := missive.New(missive.Config{Layers: layers})
	if err != nil {
		log.Fatal(err)
	}
	bob.Handle("/count/1", func(_ context.Context, m *missive.Message) error {
		return m.Reply(fmt.Append(nil, len(m.Data()), " bytes, compressed: ", m.Context().Provided().Has(compress.Compressed)))
	})

	ctx, option := context.Background(), missive.Prefer(compress.Compressed)
	reply, err := alice.Request(ctx, bob.Addr(), "/count/1", make([]byte, 1<<20), option)
	fmt.Println(string(reply), err)
	fmt.Println(alice.Route(ctx, bob.Addr(), option))
	fmt.Println(alice.Close(), bob.Close())
	// Output:
	// 1048576 bytes, compressed: true <nil>
	// udp > noise > path > multiselect > multigram > retransmit > order > credit > pack > deflate <nil>
	// <nil> <nil>
}

func TestSenderBacktracksFromALayerThePeerLacks(t *testing.T) {
	for _, listen := range []string{"/ip4/127.0.0.1/udp/0", "/ip4/127.0.0.1/tcp/0"} {
		for seed := range uint64(10) {
			synctest.Test(t, func(t *testing.T) {
				network := missivetest.NewNetwork(missivetest.Link{Delay: 20 * time.Millisecond, Loss: 0.1, Reorder: 0.1, Seed: seed})
				alice := network.Host().Node(t, missive.Config{Layers: layers})
				bob := network.Host().Node(t, missive.Config{Listen: []string{listen}})
				var got, want []byte
				bob.Handle("/p", func(_ context.Context, m *missive.Message) error {
					if len(m.Data()) == 0 {
						return m.Reply(got)
					}
					got = append(got, m.Data()[0])
					return nil
				})
				bob.HandleStream("/s", func(_ context.Context, s *missive.Stream) error { _, err := io.Copy(s, s); return err })

				ctx, option := t.Context(), missive.Prefer(compress.Compressed)
				s, err := alice.OpenStream(ctx, bob.Addr(), "/s", option)
				if err != nil {
					t.Fatal(err)
				}
				_, err = s.Write([]byte("once"))
				for n := range byte(100) {
					want = append(want, n)
					err = errors.Join(err, alice.Send(ctx, bob.Addr(), "/p", bytes.Repeat([]byte{n}, 20000), option))
				}
				reply, requestErr := alice.Request(ctx, bob.Addr(), "/p", nil, option)
				if err := errors.Join(err, requestErr, s.CloseWrite(), alice.Flush(ctx)); err != nil || !slices.Equal(reply, want) {
					t.Fatalf("%s: got %v, %v", listen, reply, err)
				}
				if echoed, err := io.ReadAll(s); err != nil || string(echoed) != "once" {
					t.Errorf("%s: the stream gave %q, %v", listen, echoed, err)
				}
				if _, err := alice.Request(ctx, bob.Addr(), "/p", nil, missive.Require(compress.Compressed)); err == nil {
					t.Error("a required layer was left out in silence")
				}
			})
		}
	}
}

func TestMalformedMessagesAreRefused(t *testing.T) {
	for _, data := range []string{"", "\x01not deflated", "\x02of an unknown kind"} {
		stage, err := compress.Layer{}.Open(nil) // with no hop, nothing can be passed up
		if err != nil {
			t.Fatal(err)
		}
		if err := stage.Up(message.New([]byte(data))); !errors.Is(err, route.ErrMalformed) {
			t.Errorf("%q: %v", data, err)
		}
	}
}
