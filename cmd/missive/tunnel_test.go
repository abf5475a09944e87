package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/missive/missive/internal/socket/osnet"
	"github.com/missive/missive/route"
)

// throughRelays keeps the parts of an address that go through a relay.
func throughRelays(addr string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(addr, ","), func(s string) bool { return !strings.Contains(s, "/p2p-circuit/") }), ",")
}

func echoDatagrams(socket net.PacketConn) {
	for buf := make([]byte, 1<<16); ; {
		n, from, err := socket.ReadFrom(buf)
		if err != nil {
			return
		}
		socket.WriteTo(buf[:n], from)
	}
}

func TestTunnelThroughARelay(t *testing.T) {
	port := must(bindLocal(t.Context(), osnet.Or(nil), kindFlags{}, "127.0.0.1:0"))
	web := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "at ", r.URL.Path) })}
	defer web.Close()
	defer port.socket.Close()
	go web.Serve(port.listener)
	go echoDatagrams(port.socket)
	target := port.addr

	dir := t.TempDir()
	key := filepath.Join(dir, "key")
	id := execute(t, "", "id", "--key", key).exits(0)
	relay := execute(t, "", "relay")
	server := execute(t, "", "tunnel", "serve", target, "--allow", id, "--relay", relay.address())
	addr := throughRelays(server.address())
	client := execute(t, "", "tunnel", "connect", addr, "--key", key)
	local, _, _ := strings.Cut(client.stderr.await(t, "\n"), "\n")

	response, err := http.Get("http://" + local + "/page")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); string(body) != "at /page" {
		t.Errorf("the page is %q", body)
	}
	socket, err := net.Dial("udp", local)
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	socket.SetDeadline(time.Now().Add(20 * time.Second))
	socket.Write([]byte("ping"))
	buf := make([]byte, 16)
	if n, err := socket.Read(buf); string(buf[:n]) != "ping" {
		t.Errorf("the echo is %q: %v", buf[:n], err)
	}

	execute(t, "", "tunnel", "connect", addr, "--key", filepath.Join(dir, "stranger")).exits(exitFailure, "allow list")
	execute(t, "", "tunnel", "connect", relay.address(), "--key", key).exits(exitFailure, "serves no tunnel")
	execute(t, "", "listen", "--relay", strings.Split(server.address(), ",")[0]).exits(exitFailure, "no relay gave a reservation")
	client.stop()
	relay.stop()
	server.stderr.await(t, "No reservation, trying again: relay 12D3")
	server.stop()
}

func TestRelayReportsItsLimitsToBothEnds(t *testing.T) {
	relay := execute(t, "", "relay", "--reservations", "1")
	execute(t, "", "listen", "--relay", relay.address()).address()
	execute(t, "", "listen", "--relay", relay.address()).exits(exitFailure, "no more reservations")
	relay.stop()
	if said := relay.stderr.String(); !regexp.MustCompile(`Limits reached: [1-9]`).MatchString(said) {
		t.Error(said)
	}
}

func TestRelayAndTunnelUsage(t *testing.T) {
	id := strings.TrimSpace(execute(t, "", "id", "--key", filepath.Join(t.TempDir(), "key")).exits(0))
	execute(t, "", "tunnel", "serve", "8080").exits(exitUsage, "no open mode")
	execute(t, "", "tunnel", "serve", "8080", "--allow", "").exits(exitUsage, "--allow is empty")
	for _, target := range []string{"localhost", "0", "70000", "http://localhost:80", ""} {
		execute(t, "", "tunnel", "serve", target, "--allow", id).exits(exitUsage, "host:port")
	}
	execute(t, "", "tunnel", "connect", "/ip4/127.0.0.1/tcp/1/p2p/"+id).exits(exitUsage, "--key is needed")
	execute(t, "", "listen", "--relay", id).exits(exitUsage, "--relay", "not where")
	execute(t, "", "relay", "--bytes", "-1").exits(exitUsage, "not a size")
	execute(t, "", "relay", "--circuits", "-1").exits(exitFailure, "negative")
	execute(t, "", "relay", "--duration", "10ms").exits(exitFailure, "whole seconds")
}

// A crowdedNetwork finds the first UDP ports that it is asked for taken.
type crowdedNetwork struct {
	route.Network
	taken int
}

func (n *crowdedNetwork) ListenPacket(ctx context.Context, network, address string) (net.PacketConn, error) {
	n.taken--
	if n.taken >= 0 {
		return nil, syscall.EADDRINUSE
	}
	return n.Network.ListenPacket(ctx, network, address)
}

func TestAChosenLocalPortIsFreeForBoth(t *testing.T) {
	port := must(bindLocal(t.Context(), &crowdedNetwork{osnet.Or(nil), 2}, kindFlags{}, "127.0.0.1:0"))
	defer port.listener.Close()
	defer port.socket.Close()
	if port.listener.Addr().String() != port.addr || port.socket.LocalAddr().String() != port.addr {
		t.Errorf("%s is TCP %v and UDP %v", port.addr, port.listener.Addr(), port.socket.LocalAddr())
	}
}
