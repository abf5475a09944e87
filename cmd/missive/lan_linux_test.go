package main

import (
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/clitest"
	"github.com/missive/missive/internal/test/netns"
)

// newLANLab returns a lab with no namespace yet.
func newLANLab(t *testing.T) *lab {
	if os.Getenv("MISSIVE_TEST_LAN") == "" {
		t.Skip("needs root, iproute2, nftables and miniupnpd: run bash .ci/suites/lan.sh")
	}
	t.Parallel()
	return &lab{T: t}
}

// A lanListener is "missive listen" on a LAN.
type lanListener struct {
	*daemon
	addr, id string
	received *clitest.Output
}

func (l *lab) listenOnLAN(ns *netns.Namespace, flags ...string) lanListener {
	received := new(clitest.Output)
	d := l.start(received, ns, append([]string{"listen"}, flags...)...)
	addr, err := missive.ParseAddr(d.firstLine())
	if err != nil {
		l.Fatal(err)
	}
	return lanListener{d, addr.String(), addr.ID().String(), received}
}

// wantDelivery runs "missive send" in a namespace, and checks that its text reaches a listener.
func (l *lab) wantDelivery(from *netns.Namespace, to lanListener, args ...string) {
	l.Helper()
	text := time.Now().String()
	cmd := l.missive(from, append([]string{"send"}, args...)...)
	cmd.Stdin = strings.NewReader(text)
	netns.Run(l.T, cmd)
	to.received.Await(l.T, text)
}

func (l *lab) wantFailure(ns *netns.Namespace, cause string, args ...string) {
	l.Helper()
	if out, err := l.missive(ns, args...).CombinedOutput(); err == nil || !strings.Contains(string(out), cause) {
		l.Errorf("missive %q: want a failure with %q, and got %v: %s", args, cause, err, out)
	}
}

func (l *lab) eventually(what string, holds func() bool) {
	l.Helper()
	for start := time.Now(); !holds(); time.Sleep(250 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			l.Fatalf("gave up waiting until %s", what)
		}
	}
}

func TestKernelLANIsSilentUnlessAsked(t *testing.T) {
	l := newLANLab(t)
	router, host := netns.New(t), netns.New(t)
	router.Join("lan", host, "10.0.1")
	// The kernel's own ICMPv6 is not the command's.
	host.Shell(`nft -f - <<EOF
		table inet count {
			counter multicast {}; counter mdns {}; counter ssdp {}; counter natpmp {};
			chain out {
				type filter hook output priority filter;
				ip daddr 224.0.0.0/3 counter name multicast
				ip6 daddr ff00::/8 meta l4proto udp counter name multicast
				udp dport 5353 counter name mdns
				udp dport 1900 counter name ssdp
				udp dport 5351 counter name natpmp
			}
		}
EOF`)
	counted := func() []string {
		return regexp.MustCompile(`counter \w+ {\s+packets [1-9]`).FindAllString(host.Shell("nft list counters"), -1)
	}

	quiet := l.listenOnLAN(host, "--addr", ":0")
	l.wantDelivery(host, quiet, quiet.addr)
	l.wantFailure(host, "not where", "send", quiet.id)
	time.Sleep(2 * time.Second) // for whatever might begin in the background
	quiet.stop(syscall.SIGINT)
	if sent := counted(); len(sent) > 0 {
		t.Fatalf("with no flag: %q", sent)
	}

	l.listenOnLAN(host, "--addr", ":0", "--mdns", "--map-port")
	l.eventually("the flags have moved all four counters", func() bool { return len(counted()) == 4 })
}
