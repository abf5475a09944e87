package interop_test

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/missive/missive"
)

// startJS runs js-libp2p/peer.mjs until the test ends, and returns what it prints.
func startJS(t *testing.T, args ...string) *json.Decoder {
	if os.Getenv("MISSIVE_JS_LIBP2P") == "" {
		t.Skip("needs Node.js: run .ci/suites/js-libp2p.sh")
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	cmd := exec.CommandContext(ctx, "node", append([]string{"js-libp2p/peer.mjs"}, args...)...)
	cmd.Stderr = os.Stderr
	must(cmd.StdinPipe())
	out := must(cmd.StdoutPipe())
	check(t, cmd.Start())
	t.Cleanup(func() { cancel(); cmd.Wait() })
	return json.NewDecoder(out)
}

func TestJSListens(t *testing.T) {
	js := startJS(t, "listen")
	var addrs []missive.Addr
	check(t, js.Decode(&addrs))
	if len(addrs) != 2 {
		t.Fatalf("addresses: %v", addrs)
	}
	for _, to := range addrs {
		// Not ECDSA: this js-libp2p refuses it from go-libp2p too.
		for _, kind := range []int{crypto.Ed25519, crypto.Secp256k1, crypto.RSA} {
			key, _, _ := crypto.GenerateKeyPair(kind, 2048)
			t.Run(to.Multiaddrs()[0].String()+" "+key.Type().String(), func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
				defer cancel()
				n := newNode(t, missive.Config{Key: key})
				for _, data := range [][]byte{[]byte("first"), []byte("a line\n"), random(1 << 20)} {
					if reply, err := n.Request(ctx, to, "/echo", data); err != nil || !bytes.Equal(reply, data) {
						t.Fatalf("a reply of %d bytes, error %v", len(reply), err)
					}
				}
				for _, data := range []string{"", "bytes", "/echo\n"} {
					_, err := n.Request(ctx, to, "/nobody", []byte(data))
					wantError(t, err, missive.ErrUnsupported)
				}
				for range 3 {
					must(n.Ping(ctx, to))
				}
				if info := must(n.Identify(ctx, to)); info.SignedRecord == nil || !slices.Contains(info.Protocols, "/echo") {
					t.Errorf("identify: %+v", info)
				}

				var want, got []byte
				for _, sample := range samples {
					check(t, n.Send(ctx, to, "/log", []byte(sample)))
					want = append(want, frame([]byte(sample))...)
				}
				check(t, n.Flush(ctx))
				check(t, n.Close())
				check(t, js.Decode(&got))
				if !bytes.Equal(got, want) {
					t.Errorf("%d bytes of %d arrived", len(got), len(want))
				}
			})
		}
	}
}

func TestJSDials(t *testing.T) {
	for _, listen := range []string{onTCP, onTCP + "/ws"} {
		t.Run(listen, func(t *testing.T) {
			n := newNode(t, missive.Config{Listen: []string{listen}})
			n.Handle("/echo", func(ctx context.Context, m *missive.Message) error {
				n.Handle("/pushed", echo)
				return echo(ctx, m)
			})
			type report struct {
				Agent, Refusal         string
				Signed, Echoed, Pushed bool
			}
			var got report
			check(t, startJS(t, "dial", n.Addr().String()).Decode(&got))
			if want := (report{"missive", "UnsupportedProtocolError", true, true, true}); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}
