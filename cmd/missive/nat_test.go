package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/clitest"
	"github.com/missive/missive/internal/socket/osnet"
	"github.com/missive/missive/internal/tunnel"
)

// throughRelays keeps the parts of an address that go through a relay.
func throughRelays(addr string) string { return clitest.Only(addr, "/p2p-circuit/") }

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
	port := clitest.Must(tunnel.Bind(t.Context(), osnet.Or(nil), true, true, "127.0.0.1:0"))
	web := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "at ", r.URL.Path) })}
	defer web.Close()
	defer port.Socket.Close()
	go web.Serve(port.Listener)
	go echoDatagrams(port.Socket)
	target := port.Addr

	dir := t.TempDir()
	key := filepath.Join(dir, "key")
	id := clitest.Execute(t, "", "id", "--key", key).Exits(0)
	relay := clitest.Execute(t, "", "relay")
	server := clitest.Execute(t, "", "tunnel", "serve", target, "--allow", id, "--relay", relay.Address())
	addr := throughRelays(server.Address())
	client := clitest.Execute(t, "", "tunnel", "connect", addr, "--key", key)
	local, _, _ := strings.Cut(client.Stderr.Await(t, "\n"), "\n")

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

	clitest.Execute(t, "", "tunnel", "connect", addr, "--key", filepath.Join(dir, "stranger")).Exits(cli.ExitFailure, "allow list")
	clitest.Execute(t, "", "tunnel", "connect", relay.Address(), "--key", key).Exits(cli.ExitFailure, "serves no tunnel")
	clitest.Execute(t, "", "listen", "--relay", strings.Split(server.Address(), ",")[0]).Exits(cli.ExitFailure, "no relay gave a reservation")
	client.Stop()
	relay.Stop()
	server.Stderr.Await(t, "No reservation, trying again: relay 12D3")
	server.Stop()
}

func TestRelayReportsItsLimitsToBothEnds(t *testing.T) {
	relay := clitest.Execute(t, "", "relay", "--reservations", "1")
	clitest.Execute(t, "", "listen", "--relay", relay.Address()).Address()
	clitest.Execute(t, "", "listen", "--relay", relay.Address()).Exits(cli.ExitFailure, "no more reservations")
	relay.Stop()
	if said := relay.Stderr.String(); !regexp.MustCompile(`Limits reached: [1-9]`).MatchString(said) {
		t.Error(said)
	}
}

func TestSendLeavesALimitedRelay(t *testing.T) {
	relay := clitest.Execute(t, "", "relay", "--bytes", "128KiB")
	listener := clitest.Execute(t, "", "listen", "--relay", relay.Address())
	content := strings.Repeat("0123456789abcdef", 1<<16)
	clitest.Execute(t, "", "send", throughRelays(listener.Address()), clitest.TempFile(t, content)).Exits(0)
	if got := listener.Stop(); got != content {
		t.Errorf("%d of %d bytes arrived", len(got), len(content))
	}
}

func TestRelayAndTunnelUsage(t *testing.T) {
	id := strings.TrimSpace(clitest.Execute(t, "", "id", "--key", filepath.Join(t.TempDir(), "key")).Exits(0))
	clitest.Execute(t, "", "tunnel", "serve", "8080").Exits(cli.ExitUsage, "no open mode")
	clitest.Execute(t, "", "tunnel", "serve", "8080", "--allow", "").Exits(cli.ExitUsage, "--allow is empty")
	for _, target := range []string{"localhost", "0", "70000", "http://localhost:80", ""} {
		clitest.Execute(t, "", "tunnel", "serve", target, "--allow", id).Exits(cli.ExitUsage, "host:port")
	}
	clitest.Execute(t, "", "tunnel", "connect", "/ip4/127.0.0.1/tcp/1/p2p/"+id).Exits(cli.ExitUsage, "--key is needed")
	clitest.Execute(t, "", "listen", "--relay", id).Exits(cli.ExitUsage, "--relay", "not where")
	clitest.Execute(t, "", "relay", "--bytes", "-1").Exits(cli.ExitUsage, "not a size")
	clitest.Execute(t, "", "relay", "--circuits", "-1").Exits(cli.ExitFailure, "negative")
	clitest.Execute(t, "", "relay", "--duration", "10ms").Exits(cli.ExitFailure, "whole seconds")
}
