package main

// What servers have gained since the first release falls back towards it, or fails by name. The
// present code runs in the test's own process, for the peer program cannot name those calls.

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/hostbridge"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/typed"
)

func newNode(t *testing.T, config missive.Config) *missive.Node {
	node, err := missive.New(config)
	check(t, err)
	t.Cleanup(func() { node.Close() })
	return node
}

func onEachCarrier(t *testing.T, test func(t *testing.T, old version, listen []string)) {
	eachRelease(t, func(t *testing.T, old version) {
		for name, listen := range map[string]string{"udp": onUDP, "tcp": onTCP, "quic": onQUIC} {
			parallel(t, name, func(t *testing.T) { test(t, old, []string{listen}) })
		}
	})
}

func TestNewCallsToAnOldServer(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, old version, listen []string) {
		ctx, cancel := withWaitLimit()
		defer cancel()
		server := old.startPeer(t, Settings{Listen: listen})
		addr, err := missive.ParseAddr(server.addr)
		check(t, err)
		node := newNode(t, missive.Config{Token: func(peer.ID) string { return "ignored" }})
		echoing := target{node, addr, protocolOf("request/sizes")}
		check(t, together(func(i int) error { return echoing.wantEcho(ctx, payload(i, 20*i)) })) // with deadlines, from the first flight on
		check(t, echoing.wantEcho(ctx, []byte("hi"), missive.Lifetime(time.Minute)))

		state := target{node, addr, protocolOf("send/unreliable")}
		check(t, state.send(ctx, []byte("state"), missive.Latest, missive.Lifetime(time.Minute)))
		check(t, state.wantNoted(ctx, summary([]byte("state"))))

		p, err := typed.New(node, served(protocolOf("typed/gob"), addr.ID()), typed.Config{Options: []missive.Option{missive.Latest}})
		check(t, err)
		check(t, wantError(typed.Register[line](p, "note").Send(ctx, addr, new(line)), missive.ErrGuarantees))

		check(t, node.Shutdown(ctx))
		server.do("CheckDrops", None{})
	})
}

func TestAnOldServerGetsNoErrorCodes(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, old version, listen []string) {
		ctx, cancel := withWaitLimit()
		defer cancel()
		server := old.startPeer(t, Settings{Listen: listen})
		addr, err := missive.ParseAddr(server.addr)
		check(t, err)
		node := newNode(t, missive.Config{})
		noting := target{node, addr, protocolOf("stream/opener-resets")}
		s, err := hostbridge.Of(node).ConnectAt(ctx, peer.AddrInfo{ID: addr.ID(), Addrs: addr.Multiaddrs()})
		check(t, err)
		stream, err := s.OpenStream(ctx, session.Offer{Protocol: noting.protocol, Payload: []byte{1}}, session.Terms{Require: session.Default})
		check(t, err)
		check(t, noting.wantNoted(ctx, "started"))
		check(t, stream.ResetWithCode(42))
		check(t, noting.wantNoted(ctx, "started", "reset"))
		s.CloseWithCode(42)
		server.wantNoted(connectionsWith(node.ID()), "connected", "disconnected")
		server.do("CheckDrops", None{})
	})
}

func TestAnOldClientOfANewServer(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, old version, listen []string) {
		client := old.startPeer(t, Settings{})
		gated := newNode(t, missive.Config{Listen: listen, Gate: func(v missive.Visitor) error { return errors.New("token " + v.Token + "is unknown") }})
		if err := client.try("Connect", gated.Addr().String(), new(string)); err == nil || !strings.Contains(err.Error(), "token is unknown") {
			t.Errorf("the gate's answer was %v", err)
		}

		node := newNode(t, missive.Config{Listen: listen})
		node.Handle(protocolOf("request/error"), func(ctx context.Context, _ *missive.Message) error {
			if _, ok := ctx.Deadline(); ok {
				t.Error("a deadline has come from nowhere")
			}
			return errors.Join(errHandler, missive.Code(7))
		})
		client.run("request/error", node.Addr().String())
		check(t, node.Kick(client.id, "bye"))
		client.wantNoted(connectionsWith(node.ID()), "connected", "disconnected")

		client.run("request/error", node.Addr().String())
		check(t, node.Shutdown(t.Context()))
		client.wantNoted(connectionsWith(node.ID()), "connected", "disconnected", "connected", "disconnected")
		client.do("CheckDrops", None{})
	})
}
