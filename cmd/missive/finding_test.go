package main

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/clitest"
)

func ticketOf(addr string) string {
	return clitest.Must(clitest.Must(missive.ParseAddr(addr)).Ticket())
}
func idOf(addr string) string { return clitest.Must(missive.ParseAddr(addr)).ID().String() }

// shortForm returns ID@host:port for a listener on loopback.
func shortForm(addr string) string {
	return idOf(addr) + "@127.0.0.1:" + regexp.MustCompile(`/tcp/(\d+)`).FindStringSubmatch(addr)[1]
}

func TestTicketsAsPasted(t *testing.T) {
	relay := clitest.Execute(t, "", "relay")
	listener := clitest.Execute(t, "", "listen", "--ticket", "--relay", ticketOf(relay.Address()))
	ticket := listener.Address()
	if !regexp.MustCompile(`^\w{1,160}$`).MatchString(ticket) || !strings.Contains(clitest.Must(missive.ParseAddr(ticket)).String(), "p2p-circuit") {
		t.Fatal(ticket)
	}
	head, tail := ticket[:60], ticket[60:]
	forms := [][]string{
		{ticket}, {ticket + ","}, {" '" + ticket + "'\r\n"}, {head + "\n" + tail}, {"> " + head + "\n> " + tail}, {head, tail}, {"“" + head, tail[:9], tail[9:] + "”"},
		{shortForm(clitest.Must(missive.ParseAddr(ticket)).String())},
	}
	for _, form := range forms {
		clitest.Execute(t, "x", append([]string{"send"}, form...)...).Exits(0)
	}
	clitest.Execute(t, "", "send", head, tail, clitest.TempFile(t, "x")).Exits(0)
	clitest.Execute(t, "", "send", head, clitest.TempFile(t, "x")).Exits(2, "cut short", "60 of its")
	clitest.Execute(t, "", "send", strings.ToLower(ticket)).Exits(2, "mistyped")
	clitest.Execute(t, "", "send", head, "0"+tail[1:]).Exits(2, "mistyped", "character 61")
	for _, args := range [][]string{{ticket}, {"ping", "ticket:" + ticket}, {"listen", "--allow", ticket + "x"}} {
		failed := clitest.Execute(t, "", args...)
		failed.Exits(2, ticket[:8])
		if strings.Contains(failed.Stderr.String(), ticket[45:70]) {
			t.Errorf("the ticket is repeated: %s", &failed.Stderr)
		}
	}
	if got := listener.Stop(); len(got) != len(forms)+1 {
		t.Errorf("got %q", got)
	}
	relay.Stop()
}

func TestEveryAddressMayBeATicket(t *testing.T) {
	for _, form := range []func(string) string{ticketOf, shortForm} {
		key := filepath.Join(t.TempDir(), "key")
		self := clitest.Execute(t, "", "listen", "--key", key)
		allowed := form(self.Address())
		self.Stop()
		listener := clitest.Execute(t, "", "listen", "--echo", "--allow", allowed)
		for _, command := range []string{"send", "request", "route", "identify", "ping"} {
			clitest.Execute(t, "", command, form(listener.Address()), "--key", key).Exits(0)
		}
		clitest.Execute(t, "", "send", form(listener.Address())).Exits(1, "allow list")
		listener.Stop()
	}
}

func TestAPeerIsFoundAtARelay(t *testing.T) {
	relay, other := clitest.Execute(t, "", "relay"), clitest.Execute(t, "", "relay")
	listener := clitest.Execute(t, "", "listen", "--relay", other.Address(), "--relay", relay.Address(), "--nearest", "1")
	id := idOf(listener.Address())
	if n := strings.Count(listener.Address(), "p2p-circuit"); n != 2 { // one relay, over UDP and TCP
		t.Errorf("%d relayed addresses", n)
	}
	clitest.Execute(t, "found", "send", id, "--via", shortForm(relay.Address()), "--via", other.Address()).Exits(0)
	clitest.Execute(t, "", "send", id).Exits(2, "--via")
	if got := listener.Stop(); got != "found" {
		t.Errorf("got %q", got)
	}
	clitest.Execute(t, "", "ping", id, "--via", relay.Address()).Exits(1, "no reservation")
	clitest.Execute(t, "", "listen", "--nearest", "1").Exits(2, "need --relay")
	relay.Stop()
	other.Stop()
}
