package main

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A lab is five network namespaces, joined to nothing else:
//
//	alice (10.0.1.2) - natA (198.18.1.2) - wan - (198.18.2.2) natB - (10.0.2.2) bob
//
// The relay runs in wan.
type lab struct {
	*testing.T
	prefix, relay string
}

// newLab takes the NATs' way to masquerade, and rules for what wan forwards or takes in.
func newLab(t *testing.T, masquerade, wanRules string) *lab {
	if os.Getenv("MISSIVE_TEST_NAT") == "" {
		t.Skip("needs root, iproute2, nftables and curl: run bash .ci/suites/nat.sh")
	}
	t.Parallel()
	l := &lab{T: t, prefix: "missive-" + rand.Text()[:8] + "-"}
	for _, ns := range []string{"alice", "natA", "wan", "natB", "bob"} {
		l.must(exec.Command("ip", "netns", "add", l.prefix+ns))
		t.Cleanup(func() { l.must(exec.Command("ip", "netns", "delete", l.prefix+ns)) })
		l.sh(ns, "ip link set lo up; echo 1 >/proc/sys/net/ipv4/ip_forward")
	}
	for i, side := range [][2]string{{"alice", "natA"}, {"bob", "natB"}} {
		l.join(side[1], side[0], fmt.Sprint("10.0.", i+1))
		l.join("wan", side[1], fmt.Sprint("198.18.", i+1))
		l.nft(side[1], `
			chain out { type nat hook postrouting priority srcnat; oifname "up0" `+masquerade+`; }
			chain in { type filter hook input priority filter; iifname "up0" drop; }
			chain through { type filter hook forward priority filter; iifname "up0" ct state != established drop; }`)
	}
	l.nft("wan", `chain link_rules { type filter hook prerouting priority filter; `+wanRules+` }`)
	l.relay = l.serve("wan", "relay", "--addr", "198.18.1.1:4001")
	return l
}

// join gives lower its way out, through upper.
func (l *lab) join(upper, lower, subnet string) {
	l.sh(upper, fmt.Sprintf("ip link add to%[1]s type veth peer name up0 netns %[2]s%[1]s; ip addr add %[3]s.1/24 dev to%[1]s; ip link set to%[1]s up",
		lower, l.prefix, subnet))
	l.sh(lower, fmt.Sprintf("ip addr add %[1]s.2/24 dev up0; ip link set up0 up; ip route add default via %[1]s.1", subnet))
}

func (l *lab) command(ns string, args ...string) *exec.Cmd {
	cmd := exec.Command("ip", append([]string{"netns", "exec", l.prefix + ns}, args...)...)
	cmd.Env = append(os.Environ(), asCommand+"=1")
	return cmd
}

func (l *lab) must(cmd *exec.Cmd) string {
	l.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		l.Fatalf("%v: %v: %.2000s", cmd, err, out)
	}
	return string(out)
}

func (l *lab) sh(ns, script string) string { return l.must(l.command(ns, "sh", "-ec", script)) }

func (l *lab) nft(ns, chains string) {
	cmd := l.command(ns, "nft", "-f", "-")
	cmd.Stdin = strings.NewReader("table ip lab {\n" + chains + "\n}\n")
	l.must(cmd)
}

func (l *lab) missive(ns string, args ...string) *exec.Cmd {
	return l.command(ns, append([]string{os.Args[0]}, args...)...)
}

// serve runs a command until the test ends, and returns the first line that it prints.
func (l *lab) serve(ns string, args ...string) string {
	cmd, stderr := l.missive(ns, args...), new(output)
	cmd.Stderr = stderr
	if err := cmd.Start(); err != nil {
		l.Fatal(err)
	}
	l.Cleanup(func() {
		cmd.Process.Signal(syscall.SIGTERM)
		if err := cmd.Wait(); err != nil || l.Failed() {
			l.Errorf("%v: %v: %s", args, err, stderr)
		}
	})
	line, _, _ := strings.Cut(stderr.await(l.T, "\n"), "\n")
	return line
}

// inside opens a socket in a namespace.
func inside[S interface{ Close() error }](l *lab, ns string, open func() (S, error)) (socket S) {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		f, err := os.Open("/run/netns/" + l.prefix + ns)
		if err == nil {
			defer f.Close()
			err = unix.Setns(int(f.Fd()), unix.CLONE_NEWNET)
		}
		if err == nil {
			socket, err = open()
		}
		done <- err
	}()
	if err := <-done; err != nil {
		l.Fatal(err)
	}
	l.Cleanup(func() { socket.Close() })
	return socket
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
			bob := throughRelays(l.serve("bob", append([]string{"listen", "--relay", l.relay}, c.listen...)...))
			if out := l.must(l.missive("alice", append([]string{"route", bob}, c.listen...)...)); !regexp.MustCompile(c.want).MatchString(out) {
				t.Errorf("want %s in:\n%s", c.want, out)
			}
		})
	}
}

func TestKernelNATTunnel(t *testing.T) {
	l := newLab(t, "masquerade", "numgen random mod 100 < 2 counter drop;")
	page := bytes.Repeat([]byte(rand.Text()), 200_000)
	go http.Serve(inside(l, "bob", func() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:80") }),
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Write(page) }))
	go echoDatagrams(inside(l, "bob", func() (net.PacketConn, error) { return net.ListenPacket("udp", "127.0.0.1:80") }))

	key := filepath.Join(t.TempDir(), "alice.key")
	id := execute(t, "", "id", "--key", key).exits(0)
	bob := throughRelays(l.serve("bob", "tunnel", "serve", "80", "--allow", id, "--relay", l.relay))
	local := l.serve("alice", "tunnel", "connect", bob, "--key", key, "--local", "8080")

	if got := l.must(l.command("alice", "curl", "-sS", "--noproxy", "*", "--max-time", "60", "http://"+local)); got != string(page) {
		t.Errorf("curl got %d bytes, which are not the page's %d", len(got), len(page))
	}
	const pings = 200
	socket, echoed := inside(l, "alice", func() (net.Conn, error) { return net.Dial("udp", local) }), 0
	for range pings {
		socket.Write([]byte("ping"))
		socket.SetReadDeadline(time.Now().Add(250 * time.Millisecond))
		if n, _ := socket.Read(make([]byte, 16)); n == len("ping") {
			echoed++
		}
	}
	lost := regexp.MustCompile(`counter packets [1-9]\d*`).FindString(l.sh("wan", "nft list ruleset"))
	t.Logf("%d of %d datagrams came back; the link's drop %s", echoed, pings, lost)
	if echoed < pings*8/10 || lost == "" {
		t.Fail()
	}
}
