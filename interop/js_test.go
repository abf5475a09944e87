package interop_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/libp2phost"
)

const (
	jsEcho   = "/echo/1.0.0" // of @libp2p/echo
	jsTrials = 20
)

// A jsProcess runs js-libp2p/peer.mjs.
type jsProcess struct {
	commands *json.Encoder
	results  *json.Decoder
}

func startJS(t *testing.T, version string) jsProcess {
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	cmd := exec.CommandContext(ctx, "node", "--experimental-websocket", "--no-warnings", "js-libp2p/peer.mjs", version)
	cmd.Stderr = os.Stderr
	js := jsProcess{json.NewEncoder(must(cmd.StdinPipe())), json.NewDecoder(must(cmd.StdoutPipe()))}
	check(t, cmd.Start())
	t.Cleanup(func() { cancel(); cmd.Wait() })
	return js
}

// forEachJS runs test on each version of js-libp2p, with each transport and security protocol.
func forEachJS(t *testing.T, test func(t *testing.T, js jsProcess, listen, security string)) {
	if os.Getenv("MISSIVE_JS_LIBP2P") == "" {
		t.Skip("needs Node.js: run .ci/suites/js-libp2p.sh")
	}
	t.Parallel()
	for _, version := range []string{"v2", "v3"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			js := startJS(t, version)
			for _, stack := range []struct{ name, listen, security string }{
				{"tcp", onTCP, "noise"}, {"tcp", onTCP, "tls"}, {"ws", onTCP + "/ws", "noise"}, {"ws", onTCP + "/ws", "tls"}, {"quic", onQUIC, "tls"},
			} {
				t.Run(stack.name+"-"+stack.security, func(t *testing.T) { test(t, js, stack.listen, stack.security) })
			}
		})
	}
}

// A jsVisit is a fresh node, and a js-libp2p listener that it has not met.
type jsVisit struct {
	ctx    context.Context
	node   *missive.Node
	to     missive.Addr
	js     *json.Decoder
	isQUIC bool
}

func wantReply(got []byte, err error, want []byte) error {
	if err != nil || !bytes.Equal(got, want) {
		return fmt.Errorf("%d bytes of %d, error %w", len(got), len(want), err)
	}
	return nil
}

func (v jsVisit) request(protocol string, data []byte) error {
	reply, err := v.node.Request(v.ctx, v.to, protocol, data)
	return wantReply(reply, err, data)
}

// wantRecord takes the listener's next record. One that it has made twice fails the next visit.
func (v jsVisit) wantRecord(want []byte) error {
	var record struct {
		Peer peer.ID
		Data []byte
	}
	err := v.js.Decode(&record)
	if err == nil && record.Peer != v.node.ID() {
		return errors.New("the record is of an earlier visit")
	}
	return wantReply(record.Data, err, want)
}

func (v jsVisit) send(messages ...string) error {
	var want []byte
	for _, message := range messages {
		if err := v.node.Send(v.ctx, v.to, "/record", []byte(message)); err != nil {
			return err
		}
		want = append(want, frame([]byte(message))...)
	}
	if err := v.node.Close(); err != nil {
		return err
	}
	return v.wantRecord(want)
}

func (v jsVisit) identify() error {
	info, err := v.node.Identify(v.ctx, v.to)
	if err != nil || info.SignedRecord == nil || !slices.Contains(info.Protocols, jsEcho) {
		return fmt.Errorf("%+v, error %w", info, err)
	}
	return nil
}

func (v jsVisit) ping() error {
	_, err := v.node.Ping(v.ctx, v.to)
	return err
}

func echoOn(s interface {
	io.ReadWriteCloser
	CloseWrite() error
}, err error,
) error {
	if err != nil {
		return err
	}
	defer s.Close()
	_, err = s.Write([]byte("hello"))
	err = errors.Join(err, s.CloseWrite())
	reply, readErr := io.ReadAll(s)
	return wantReply(reply, errors.Join(err, readErr), []byte("hello"))
}

func (v jsVisit) asHost() error {
	h := must(libp2phost.New(v.node, libp2phost.Config{}))
	defer h.Close()
	events := must(h.EventBus().Subscribe([]any{new(event.EvtPeerIdentificationCompleted), new(event.EvtPeerIdentificationFailed)}))
	defer events.Close()
	h.Peerstore().AddAddrs(v.to.ID(), v.to.Multiaddrs(), time.Hour)
	if err := echoOn(h.NewStream(v.ctx, v.to.ID(), jsEcho)); err != nil {
		return err
	}
	if failed, ok := (<-events.Out()).(event.EvtPeerIdentificationFailed); ok {
		return failed.Reason
	}
	return nil
}

// firstContacts are the ways for a connection to begin.
var firstContacts = map[string]func(jsVisit) error{
	"identify": func(v jsVisit) error { return errors.Join(v.identify(), v.identify(), v.identify()) },
	"ping":     func(v jsVisit) error { return errors.Join(v.ping(), v.ping(), v.ping()) },
	"request":  func(v jsVisit) error { return v.request(jsEcho, []byte("hello")) },
	"request-read-to-its-end": func(v jsVisit) error {
		if err := v.request("/record", []byte("hello")); err != nil {
			return err
		}
		return v.wantRecord(frame([]byte("hello")))
	},
	"sixteen-requests": func(v jsVisit) error {
		var callers sync.WaitGroup
		errs := make([]error, 16)
		for i := range errs {
			callers.Go(func() { errs[i] = v.request(jsEcho, []byte{byte(i)}) })
		}
		callers.Wait()
		return errors.Join(errs...)
	},
	"send":   func(v jsVisit) error { return v.send("hello") },
	"stream": func(v jsVisit) error { return echoOn(v.node.OpenStream(v.ctx, v.to, jsEcho)) },
	"host":   jsVisit.asHost,
}

// converse is a longer visit.
func (v jsVisit) converse(t *testing.T) {
	for _, data := range [][]byte{[]byte("a line\n"), random(1 << 20)} {
		check(t, v.request(jsEcho, data))
	}
	for _, data := range []string{"", "bytes", jsEcho + "\n"} {
		_, err := v.node.Request(v.ctx, v.to, "/nobody", []byte(data))
		if !v.isQUIC || !errors.Is(err, missive.ErrReset) { // where a reset can overtake the refusal
			wantError(t, err, missive.ErrUnsupported)
		}
	}
	check(t, errors.Join(v.ping(), v.identify(), v.send(samples...)))
}

func TestJSListens(t *testing.T) {
	forEachJS(t, func(t *testing.T, js jsProcess, listen, security string) {
		check(t, js.commands.Encode(map[string]any{"Security": security, "Listen": listen}))
		var to missive.Addr
		check(t, js.results.Decode(&to))
		visit := func(t *testing.T, key crypto.PrivKey) jsVisit {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			t.Cleanup(cancel)
			return jsVisit{ctx, newNode(t, missive.Config{Key: key}), to, js.results, listen == onQUIC}
		}
		for name, contact := range firstContacts {
			t.Run(name, func(t *testing.T) {
				for i := range jsTrials {
					v := visit(t, nil)
					if err := contact(v); err != nil {
						t.Errorf("trial %d: %v", i, err)
					}
					v.node.Close()
				}
			})
		}
		t.Run("push", func(t *testing.T) {
			v := visit(t, nil)
			events := v.node.Events(v.ctx)
			check(t, v.identify())
			must(v.node.Request(v.ctx, to, "/push", nil))
			awaitInfo(t, events, to.ID(), func(info *missive.PeerInfo) bool {
				return slices.Contains(info.Protocols, "/pushed/"+v.node.ID().String()) && info.Agent != ""
			})
		})
		// Not ECDSA: js-libp2p refuses it from go-libp2p too.
		for _, kind := range []int{crypto.Ed25519, crypto.Secp256k1, crypto.RSA} {
			key, _, _ := crypto.GenerateKeyPair(kind, 2048)
			t.Run(key.Type().String(), func(t *testing.T) { visit(t, key).converse(t) })
		}
	})
}

func TestJSDials(t *testing.T) {
	forEachJS(t, func(t *testing.T, js jsProcess, listen, security string) {
		n := newNode(t, missive.Config{Listen: []string{listen}})
		n.Handle("/echo", echo)
		n.HandleStream("/push", func(_ context.Context, s *missive.Stream) error {
			n.Handle("/pushed/"+s.Peer().String(), echo)
			return nil
		})
		check(t, js.commands.Encode(map[string]any{"Security": security, "Dial": n.Addr().String(), "Count": jsTrials}))
		type report struct {
			Agent, Refusal         string
			Signed, Echoed, Pushed bool
		}
		for i := range jsTrials {
			var got report
			check(t, js.results.Decode(&got))
			if want := (report{"missive", "UnsupportedProtocolError", true, true, true}); got != want {
				t.Errorf("trial %d: got %+v, want %+v", i, got, want)
			}
		}
	})
}
