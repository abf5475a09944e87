package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/missive/missive/cmd/missive/internal/clitest"
	"github.com/missive/missive/internal/test/netns"
)

// Carol is behind bob's NAT, which does not loop back. Both have a bridge that leads nowhere, as Docker's.
func TestKernelNATNeighbours(t *testing.T) {
	l, carol := newLab(t, "masquerade", ""), netns.New(t)
	l.natB.Join("lan2", carol, "10.0.3")
	for _, host := range []*netns.Namespace{l.bob, carol} {
		host.Shell("ip link add br0 index 2000 type veth peer name br1; ip addr add 172.17.0.1/16 dev br0; ip link set br0 up")
	}
	bob := throughRelays(l.serve(l.bob, "listen", "--relay", l.relay))
	for _, listen := range [][]string{nil, {"--addr", "0.0.0.0:4002"}} {
		out := netns.Run(t, l.missive(carol, append([]string{"route", bob}, listen...)...))
		if !regexp.MustCompile(`address +/ip4/10.0.2.2/udp/`).MatchString(out) {
			t.Errorf("with %v, carol does not reach bob on the LAN:\n%s", listen, out)
		}
	}
}

func TestKernelNATSend(t *testing.T) {
	for _, c := range []struct {
		name, masquerade string
		relay            []string
		size             int64
		piped, relayed   bool
	}{
		{name: "file", masquerade: "masquerade", size: 100 << 20},
		{name: "pipe", masquerade: "masquerade", size: 100 << 20, piped: true},
		{name: "pipe, limited relay", masquerade: "masquerade", relay: []string{"--bytes", "128KiB"}, size: 100 << 20, piped: true},
		{name: "file, limited relay", masquerade: "masquerade", relay: []string{"--bytes", "128KiB"}, size: 100 << 20},
		{name: "symmetric", masquerade: "masquerade fully-random", size: 1 << 20, piped: true, relayed: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			l := newLab(t, c.masquerade, "ip daddr 198.18.1.1 counter;")
			relay := l.serve(l.wan, append([]string{"relay", "--addr", "198.18.1.1:4002"}, c.relay...)...)
			in, out := clitest.Must(os.Create(filepath.Join(t.TempDir(), "in"))), clitest.Must(os.Create(filepath.Join(t.TempDir(), "out")))
			defer in.Close()
			defer out.Close()
			if err := in.Truncate(c.size); err != nil {
				t.Fatal(err)
			}
			bob := throughRelays(l.serveTo(out, l.bob, "listen", "--relay", relay))
			send := l.missive(l.alice, "send", bob, in.Name())
			if c.piped {
				send = l.missive(l.alice, "send", bob)
				send.Stdin = struct{ *os.File }{in} // hides the file, so the command gets a pipe
			}
			netns.Run(t, send)
			counter := regexp.MustCompile(`counter packets \d+ bytes (\d+)`).FindStringSubmatch(l.wan.Shell("nft list ruleset"))
			toRelay, got := clitest.Must(strconv.ParseInt(counter[1], 10, 64)), clitest.Must(out.Stat()).Size()
			t.Logf("%d of %d bytes arrived, and %d went to the relay", got, c.size, toRelay)
			if got != c.size || c.relayed && toRelay < c.size || !c.relayed && toRelay > c.size/100 {
				t.Fail()
			}
		})
	}
}
