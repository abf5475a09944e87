package main

// A shell's session through a tunnel, while the kernel's network changes under it. The round trip is
// 40 ms, direct or relayed. This is real time, so the silences are logged, and their bound is loose.

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/missive/missive/cmd/missive/internal/clitest"
	"github.com/missive/missive/internal/test/netns"
)

const (
	tunnelPort = "127.0.0.1:2222"
	keyEvery   = 10 * time.Millisecond
	// maxSilence is half of the time after which a silent connection is given up.
	maxSilence = 10 * time.Second

	// Rules for wan.
	noUDP    = "meta l4proto udp drop;"
	noDirect = "ip daddr != 198.18.1.1 ip saddr != 198.18.1.1 drop;"

	// How the address of a path begins.
	overUDP, overTCP, overRelay = "/ip4/198.18.2.2/udp/", "/ip4/198.18.2.2/tcp/", "/ip4/198.18.1.1/"
)

// outputOf returns the shell's answer to a numbered keystroke: its echo, and twice a second 32 KiB.
func outputOf(key uint64) []byte {
	count := 1
	if key%50 == 49 {
		count = 4 << 10
	}
	return bytes.Repeat(binary.BigEndian.AppendUint64(nil, key), count)
}

func serveShells(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			for key := uint64(0); binary.Read(conn, binary.BigEndian, &key) == nil; {
				conn.Write(outputOf(key))
			}
		}()
	}
}

// A typist types into a shell, and checks all that comes back.
type typist struct {
	conn            net.Conn
	typed, answered atomic.Uint64
	silence         atomic.Int64 // the longest wait for an answer
	stop            atomic.Bool
	ended           chan error
}

func (ty *typist) write() {
	for ; !ty.stop.Load(); time.Sleep(keyEvery) {
		if binary.Write(ty.conn, binary.BigEndian, ty.typed.Add(1)-1) != nil {
			return // read reports it
		}
	}
	ty.conn.(*net.TCPConn).CloseWrite()
}

func (ty *typist) read() error {
	for key := uint64(0); ; key = ty.answered.Add(1) {
		want, since := outputOf(key), time.Now()
		got := make([]byte, len(want))
		ty.conn.SetReadDeadline(since.Add(maxSilence))
		n, err := ty.conn.Read(got)
		if errors.Is(err, io.EOF) && ty.stop.Load() && key == ty.typed.Load() {
			return nil
		}
		ty.silence.Store(max(ty.silence.Load(), int64(time.Since(since))))
		if err == nil {
			_, err = io.ReadFull(ty.conn, got[n:])
		}
		if err != nil {
			return fmt.Errorf("keystroke %d of %d: %w", key, ty.typed.Load(), err)
		}
		if !bytes.Equal(got, want) {
			return fmt.Errorf("the answer to keystroke %d is wrong", key)
		}
	}
}

// await waits for the answers to n more keystrokes than have been typed.
func (ty *typist) await(n uint64) error {
	for last := ty.typed.Load() + n; ty.answered.Load() < last; {
		select {
		case err := <-ty.ended:
			return err
		case <-time.After(keyEvery):
		}
	}
	return nil
}

// A tunnelLab has a tunnel from alice to a shell at bob.
type tunnelLab struct {
	*lab
	relay, server, client *daemon
}

// newTunnelLab gives the client one of bob's addresses for each of via. Only a direct one has his NAT
// forward the port.
func newTunnelLab(t *testing.T, rules string, via ...string) *tunnelLab {
	l, dir := &tunnelLab{lab: newBareLab(t, "masquerade", 10*time.Millisecond)}, t.TempDir()
	l.setRules(rules)
	l.alice.Shell("ip link set up0 down; ip link set up0 name up1 up; ip route add default via 10.0.1.1 metric 9")
	l.addNAT(3, l.alice) // which she prefers
	go serveShells(netns.Open(l.bob, func() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:22") }))

	key := filepath.Join(dir, "alice")
	serve := []string{"tunnel", "serve", "22", "--key", filepath.Join(dir, "bob"), "--allow", clitest.Execute(t, "", "id", "--key", key).Exits(0)}
	if via[0] == overRelay {
		l.relay = l.start(nil, l.wan, "relay", "--addr", "198.18.1.1:4001", "--key", filepath.Join(dir, "relay"))
		serve = append(serve, "--relay", l.relay.firstLine())
	} else {
		l.natB.Filter(`chain port { type nat hook prerouting priority dstnat; iifname "up0" meta l4proto { tcp, udp } th dport 4002 dnat to 10.0.2.2; }`)
		serve = append(serve, "--addr", "0.0.0.0:4002")
	}
	l.server = l.start(nil, l.bob, serve...)
	var addrs []string
	for _, prefix := range via {
		addrs = append(addrs, clitest.Only(strings.ReplaceAll(l.server.firstLine(), "10.0.2.2", "198.18.2.2"), prefix))
	}
	l.client = l.start(nil, l.alice, "tunnel", "connect", strings.Join(addrs, ","), "--key", key, "--local", tunnelPort, "--verbose")
	l.client.stderr.Await(t, tunnelPort+"\n")
	return l
}

func (l *tunnelLab) must(err error) {
	l.Helper()
	if err != nil {
		l.Fatal(err)
	}
}

func (l *tunnelLab) logIn() *typist {
	ty := &typist{conn: netns.Open(l.alice, func() (net.Conn, error) { return net.Dial("tcp", tunnelPort) }), ended: make(chan error, 1)}
	go ty.write()
	go func() { ty.ended <- ty.read() }()
	return ty
}

// logOut checks that every keystroke was answered.
func (l *tunnelLab) logOut(ty *typist) {
	l.Helper()
	ty.stop.Store(true)
	l.must(<-ty.ended)
}

var pathInLog = regexp.MustCompile(`msg=(?:connected|moved) .* (?:address|to)=(\S+)`)

// typeUntilOn goes on typing until the client uses a path whose address begins with prefix.
func (l *tunnelLab) typeUntilOn(ty *typist, prefix string) {
	l.Helper()
	for start := time.Now(); ; l.must(ty.await(1)) {
		paths := pathInLog.FindAllStringSubmatch(l.client.stderr.String(), -1)
		if path := paths[len(paths)-1][1]; strings.HasPrefix(path, prefix) {
			return
		} else if time.Since(start) > time.Minute {
			l.Fatalf("the path is %s, and not %s", path, prefix)
		}
	}
}

func TestKernelNATShellSurvives(t *testing.T) {
	rules := func(rules string) func(*tunnelLab) { return func(l *tunnelLab) { l.setRules(rules) } }
	renumber := func(host *netns.Namespace, subnet string) {
		host.Shell(fmt.Sprintf("echo 1 >/proc/sys/net/ipv4/conf/up0/promote_secondaries; ip addr add %[1]s.3/24 dev up0; ip addr del %[1]s.2/24 dev up0", subnet))
	}
	clientMoves := func(l *tunnelLab) { renumber(l.alice, "10.0.3") }
	serverMoves := func(l *tunnelLab) { renumber(l.bob, "10.0.2") }
	unplug := func(l *tunnelLab) { l.alice.Shell("ip link set up0 down") }
	relayed, udp, tcp, both := []string{overRelay}, []string{overUDP}, []string{overTCP}, []string{overUDP, overTCP}
	for _, c := range []struct {
		name, rules string
		via         []string
		before      string
		event       func(*tunnelLab)
		after       string // or any path
	}{
		{"relay to direct", noDirect, relayed, overRelay, rules(""), overUDP},
		{"TCP to UDP", noUDP, both, overTCP, rules(""), overUDP},
		{"UDP goes dark", "", both, overUDP, rules(noUDP), overTCP},
		{"the hole goes dark", "", relayed, overUDP, rules(noDirect), overRelay},
		{"new address over UDP", "", udp, overUDP, clientMoves, overUDP},
		{"new address over TCP", "", tcp, overTCP, clientMoves, overTCP},
		{"new address over a hole", "", relayed, overUDP, clientMoves, ""},
		{"new address of the server over a hole", "", relayed, overUDP, serverMoves, ""},
		{"lost interface over UDP", "", udp, overUDP, unplug, overUDP},
		{"lost interface over TCP", "", tcp, overTCP, unplug, overTCP},
		{"lost interface over a hole", "", relayed, overUDP, unplug, ""},
		{"the relay restarts", noDirect, relayed, overRelay, func(l *tunnelLab) { l.relay.restart(syscall.SIGTERM) }, overRelay},
		{"the relay is killed", noDirect, relayed, overRelay, func(l *tunnelLab) { l.relay.restart(syscall.SIGKILL) }, overRelay},
	} {
		t.Run(c.name, func(t *testing.T) {
			l := newTunnelLab(t, c.rules, c.via...)
			ty := l.logIn()
			l.must(ty.await(100))
			l.typeUntilOn(ty, c.before)
			ty.silence.Store(0)
			c.event(l)
			l.must(ty.await(1))
			l.typeUntilOn(ty, c.after)
			l.must(ty.await(150))
			l.logOut(ty)
			if strings.Contains(l.client.stderr.String(), "Staying on the relay") {
				t.Error("the client waited for a hole before it took traffic")
			}
			t.Logf("silent for %v", time.Duration(ty.silence.Load()).Round(time.Millisecond))
		})
	}
}

func TestKernelNATTunnelServerIsKilled(t *testing.T) {
	for name, c := range map[string]struct{ rules, via, path string }{
		"udp": {"", overUDP, overUDP}, "tcp": {"", overTCP, overTCP}, "relay": {noDirect, overRelay, overRelay}, "hole": {"", overRelay, overUDP},
	} {
		t.Run(name, func(t *testing.T) {
			l := newTunnelLab(t, c.rules, c.via)
			defer l.server.stop(syscall.SIGKILL)
			defer l.client.stop(syscall.SIGKILL) // a clean exit would report the keystrokes that were lost
			for _, when := range []string{"busy", "idle"} {
				old := l.logIn()
				l.must(old.await(50))
				l.typeUntilOn(old, c.path)
				if when == "idle" {
					l.logOut(old)
					time.Sleep(time.Second)
				}
				l.server.restart(syscall.SIGKILL)
				start, ty := time.Now(), l.logIn()
				for ; ty.await(1) != nil; ty = l.logIn() { // one that met the old process is reset
					if time.Since(start) > maxSilence {
						t.Fatalf("killed while %s, and not back after %v", when, time.Since(start))
					}
				}
				t.Logf("killed while %s, back after %v", when, time.Since(start).Round(time.Millisecond))
				l.logOut(ty)
				if when == "busy" {
					if err := <-old.ended; err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
						t.Errorf("the old login was not cut off: %v", err)
					}
				}
			}
		})
	}
}
