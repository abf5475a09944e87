package main

import (
	"strings"
	"testing"

	"github.com/missive/missive/cmd/missive/internal/clitest"
)

func TestListenOnWebTransport(t *testing.T) {
	for _, flags := range [][]string{{"--origin", "https://example.com"}, {"--ticket"}} {
		listener := clitest.Execute(t, "", append([]string{"listen", "--addr", "/ip4/127.0.0.1/udp/0/quic-v1/webtransport"}, flags...)...)
		addr := listener.Address()
		if route := clitest.Execute(t, "", "route", addr).Exits(0); !strings.Contains(route, "webtransport") {
			t.Errorf("the route is %q", route)
		}
		clitest.Execute(t, "hello\n", "send", addr).Exits(0)
		if got := listener.Stop(); got != "hello\n" {
			t.Errorf("the listener printed %q", got)
		}
	}
}

func TestOriginFlagNamesWhatIsWrong(t *testing.T) {
	clitest.Execute(t, "", "listen", "--origin", "example.com").Exits(1, `"example.com"`, "as in https://example.com")
	clitest.Execute(t, "", "listen", "--origin", "").Exits(2, "--origin is empty")
}
