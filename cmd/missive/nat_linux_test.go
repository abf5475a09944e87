package main

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/missive/missive/cmd/missive/internal/clitest"
	"github.com/missive/missive/internal/test/netns"
)

// A lab is five network namespaces, joined to nothing else:
//
//	alice (10.0.1.2) - natA (198.18.1.2) - wan - (198.18.2.2) natB - (10.0.2.2) bob
//
// The relay runs in wan.
type lab struct {
	*testing.T
	alice, wan, bob *netns.Namespace
	natB            *netns.Namespace
	masquerade      string
	delay           time.Duration // between a NAT and wan
	relay           string
}

// newLab takes the NATs' way to masquerade, and rules for what wan forwards or takes in.
func newLab(t *testing.T, masquerade, wanRules string) *lab {
	l := newBareLab(t, masquerade, 0)
	l.setRules(wanRules)
	l.relay = l.serve(l.wan, "relay", "--addr", "198.18.1.1:4001")
	return l
}

// newBareLab returns a lab with no rules and no relay.
func newBareLab(t *testing.T, masquerade string, delay time.Duration) *lab {
	if os.Getenv("MISSIVE_TEST_NAT") == "" {
		t.Skip("needs root, iproute2, nftables and curl: run bash .ci/suites/nat.sh")
	}
	t.Parallel()
	l := &lab{T: t, alice: netns.New(t), wan: netns.New(t), bob: netns.New(t), masquerade: masquerade, delay: delay}
	l.addNAT(1, l.alice)
	l.natB = l.addNAT(2, l.bob)
	return l
}

// addNAT makes host 10.0.n.2, behind a NAT at 198.18.n.2.
func (l *lab) addNAT(n int, host *netns.Namespace) *netns.Namespace {
	nat, device, outside := netns.New(l.T), fmt.Sprint("nat", n), fmt.Sprint("198.18.", n)
	nat.Join("lan", host, fmt.Sprint("10.0.", n))
	if l.delay == 0 {
		l.wan.Join(device, nat, outside)
	} else {
		netns.NewDelayLine(l.delay, l.wan, device, nat, "up0")
		l.wan.Route(device, nat, outside)
	}
	nat.Filter(`
		chain out { type nat hook postrouting priority srcnat; oifname "up0" ` + l.masquerade + `; }
		chain in { type filter hook input priority filter; iifname "up0" drop; }
		chain through { type filter hook forward priority filter; ct status dnat accept; iifname "up0" ct state != established drop; }`)
	return nat
}

// setRules replaces the rules for what wan forwards or takes in.
func (l *lab) setRules(rules string) {
	l.wan.Shell("nft flush ruleset")
	l.wan.Filter(`chain link_rules { type filter hook prerouting priority filter; ` + rules + ` }`)
}

func (l *lab) missive(ns *netns.Namespace, args ...string) *exec.Cmd {
	cmd := ns.Command(append([]string{os.Args[0]}, args...)...)
	cmd.Env = clitest.Environ()
	return cmd
}

// serve runs a command until the test ends, and returns the first line that it prints.
func (l *lab) serve(ns *netns.Namespace, args ...string) string { return l.serveTo(nil, ns, args...) }

func (l *lab) serveTo(stdout io.Writer, ns *netns.Namespace, args ...string) string {
	return l.start(stdout, ns, args...).firstLine()
}

// A daemon is a command that runs until it is stopped, or the test ends.
type daemon struct {
	lab    *lab
	ns     *netns.Namespace
	args   []string
	cmd    *exec.Cmd
	stdout io.Writer
	stderr *clitest.Output
}

func (l *lab) start(stdout io.Writer, ns *netns.Namespace, args ...string) *daemon {
	d := &daemon{lab: l, ns: ns, args: args, stdout: stdout}
	d.run()
	l.Cleanup(func() {
		d.stop(syscall.SIGTERM)
		if l.Failed() {
			l.Logf("%v: %s", args, d.stderr)
		}
	})
	return d
}

func (d *daemon) run() {
	cmd, stderr := d.lab.missive(d.ns, d.args...), new(clitest.Output)
	cmd.Stdout = d.stdout
	cmd.Stderr = stderr
	if err := cmd.Start(); err != nil {
		d.lab.Fatal(err)
	}
	d.cmd, d.stderr = cmd, stderr
}

func (d *daemon) firstLine() string {
	line, _, _ := strings.Cut(d.stderr.Await(d.lab.T, "\n"), "\n")
	return line
}

// stop waits for the command to end, which must be cleanly unless it is killed.
func (d *daemon) stop(signal syscall.Signal) {
	if d.cmd.ProcessState != nil {
		return
	}
	d.cmd.Process.Signal(signal)
	if err := d.cmd.Wait(); err != nil && signal != syscall.SIGKILL {
		d.lab.Errorf("%v: %v", d.args, err)
	}
}

// restart stops the command, and at once runs it again. It returns when that is ready.
func (d *daemon) restart(signal syscall.Signal) {
	d.stop(signal)
	d.run()
	d.firstLine()
}

func TestKernelNAT(t *testing.T) {
	for _, c := range []struct {
		name, masquerade, wanRules string
		listen                     []string
		want                       string
	}{
		{"udp", "masquerade", "", nil, `address +/ip4/198.18.2.2/udp/\d+/noise\b`},
		// Neither NAT lets in a connection, so one that opens was dialled from both ends.
		{"tcp simultaneous open", "masquerade", "meta l4proto udp drop;", []string{"--addr", "0.0.0.0:4002"}, `address +/ip4/198.18.2.2/tcp/4002\b`},
		{"symmetric", "masquerade fully-random", "", nil, `relayed +.*symmetric(.|\n)*route +relay > `},
	} {
		t.Run(c.name, func(t *testing.T) {
			l := newLab(t, c.masquerade, c.wanRules)
			bob := throughRelays(l.serve(l.bob, append([]string{"listen", "--relay", l.relay}, c.listen...)...))
			if out := netns.Run(t, l.missive(l.alice, append([]string{"route", bob}, c.listen...)...)); !regexp.MustCompile(c.want).MatchString(out) {
				t.Errorf("want %s in:\n%s", c.want, out)
			}
		})
	}
}

func TestKernelNATTunnel(t *testing.T) {
	l := newLab(t, "masquerade", "numgen random mod 100 < 2 counter drop;")
	page := bytes.Repeat([]byte(rand.Text()), 200_000)
	go http.Serve(netns.Open(l.bob, func() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:80") }),
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Write(page) }))
	go echoDatagrams(netns.Open(l.bob, func() (net.PacketConn, error) { return net.ListenPacket("udp", "127.0.0.1:80") }))

	key := filepath.Join(t.TempDir(), "alice.key")
	id := clitest.Execute(t, "", "id", "--key", key).Exits(0)
	bob := throughRelays(l.serve(l.bob, "tunnel", "serve", "80", "--allow", id, "--relay", l.relay))
	local := l.serve(l.alice, "tunnel", "connect", bob, "--key", key, "--local", "8080")

	if got := netns.Run(t, l.alice.Command("curl", "-sS", "--noproxy", "*", "--max-time", "60", "http://"+local)); got != string(page) {
		t.Errorf("curl got %d bytes, which are not the page's %d", len(got), len(page))
	}
	const pings = 200
	socket, echoed := netns.Open(l.alice, func() (net.Conn, error) { return net.Dial("udp", local) }), 0
	for range pings {
		socket.Write([]byte("ping"))
		socket.SetReadDeadline(time.Now().Add(250 * time.Millisecond))
		if n, _ := socket.Read(make([]byte, 16)); n == len("ping") {
			echoed++
		}
	}
	lost := regexp.MustCompile(`counter packets [1-9]\d*`).FindString(l.wan.Shell("nft list ruleset"))
	t.Logf("%d of %d datagrams came back; the link's drop %s", echoed, pings, lost)
	if echoed < pings*8/10 || lost == "" {
		t.Fail()
	}
}
