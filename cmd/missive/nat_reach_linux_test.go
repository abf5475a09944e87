package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/clitest"
	"github.com/missive/missive/internal/test/netns"
)

// startSSH runs OpenSSH's server on bob's loopback, and returns the options with which ssh gets in.
func (l *lab) startSSH() []string {
	dir := l.TempDir()
	key := filepath.Join(dir, "key") // the host's and the user's
	netns.Run(l, exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key))
	server, log := l.bob.Command("/usr/sbin/sshd", "-D", "-e", "-f", os.DevNull, "-h", key, "-o", "ListenAddress=127.0.0.1",
		"-o", "AuthorizedKeysFile="+key+".pub", "-o", "StrictModes=no", "-o", "PidFile=none"), new(clitest.Output)
	server.Stderr = log
	if err := server.Start(); err != nil {
		l.Fatal(err)
	}
	l.Cleanup(func() {
		server.Process.Kill()
		server.Wait()
	})
	log.Await(l.T, "Server listening")
	return []string{"-F", os.DevNull, "-i", key, "-o", "BatchMode=yes", "-o", "LogLevel=ERROR", "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=" + os.DevNull}
}

func TestKernelNATSSHThroughAPipe(t *testing.T) {
	for name, masquerade := range map[string]string{"punched": "masquerade", "relayed": "masquerade fully-random"} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, masquerade, "numgen random mod 100 < 1 drop;")
			options := l.startSSH()
			key := filepath.Join(t.TempDir(), "alice.key")
			id := clitest.Execute(t, "", "id", "--key", key).Exits(0)
			ticket := l.serve(l.bob, "tunnel", "serve", "22", "--allow", id, "--relay", ticketOf(l.relay), "--ticket")

			ssh := func(target, command string, input []byte) ([]byte, string, error) {
				proxy := fmt.Sprintf("ProxyCommand=%s pipe %s --key %s", os.Args[0], target, key)
				cmd, stderr := l.alice.Command(append(append([]string{"ssh", "-o", proxy}, options...), "bob", command)...), new(clitest.Output)
				cmd.Env, cmd.Stdin, cmd.Stderr = clitest.Environ(), bytes.NewReader(input), stderr
				out, err := cmd.Output()
				return out, stderr.String(), err
			}
			data := randomBytes(16 << 20)
			if out, log, err := ssh(ticket, "cat", data); err != nil || log != "" || !bytes.Equal(out, data) {
				t.Errorf("%d of %d bytes came back: %v: %s", len(out), len(data), err, log)
			}
			out, log, err := ssh(idOf(ticket)+" --via "+l.relay, "echo hello; exit 7", nil)
			if exit, _ := errors.AsType[*exec.ExitError](err); exit == nil || exit.ExitCode() != 7 || string(out) != "hello\n" || log != "" {
				t.Errorf("by id: %q, %v: %s", out, err, log)
			}
		})
	}
}

func TestKernelNATShare(t *testing.T) {
	data := randomBytes(24 << 20)
	file := clitest.TempFile(t, string(data))
	for path, masquerade := range map[string]string{"direct udp": "masquerade", "relay": "masquerade fully-random"} {
		t.Run(path, func(t *testing.T) {
			l := newBareLab(t, masquerade, 10*time.Millisecond)
			l.setRules("numgen random mod 200 < 1 drop;")
			l.relay = l.serve(l.wan, "relay", "--addr", "198.18.1.1:4001")
			stdout, dir := new(clitest.Output), t.TempDir()
			l.start(stdout, l.bob, "share", file, "--relay", idOf(l.relay)+"@198.18.1.1:4001")
			ticket := stdout.Await(t, "\n")
			if addr := clitest.Must(missive.ParseAddr(ticket)).String(); strings.Contains(addr, "127.0.0.1") || !strings.Contains(addr, "/10.0.2.2/") {
				t.Errorf("the ticket holds %s", addr)
			}
			events := strings.Split(netns.Run(t, l.missive(l.alice, "get", ticket, dir, "--json")), "\n")
			got, err := os.ReadFile(filepath.Join(dir, "file"))
			if last := events[len(events)-2]; !bytes.Equal(got, data) || !strings.Contains(last, `"path":"`+path+`"`) {
				t.Errorf("got %d bytes, %v: %s", len(got), err, last)
			}
			t.Log(events[len(events)-2])
		})
	}
}

func TestKernelNATPublicAddresses(t *testing.T) {
	l := newLab(t, "masquerade", "")
	l.natB.Filter(`chain by_hand { type nat hook prerouting priority dstnat; iifname "up0" tcp dport 4002 dnat to 10.0.2.2; }`)
	bob := l.start(nil, l.bob, "listen", "--echo", "--addr", "0.0.0.0:4002", "--relay", l.relay, "--autonat")
	bob.stderr.Await(t, "Not public: /ip4/198.18.2.2/udp/4002/noise\nPublic: /ip4/198.18.2.2/tcp/4002\n")
	public := clitest.Only(bob.firstLine(), "/198.18.2.2/")
	if strings.Contains(public, ",") {
		t.Fatalf("it announces %s", public)
	}
	netns.Run(t, l.missive(l.alice, "request", public, os.DevNull))
}
