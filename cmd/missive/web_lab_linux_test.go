package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/missive/missive/cmd/missive/internal/clitest"
	"github.com/missive/missive/internal/test/netns"
)

// A webLab is two offices, whose gateways forward nothing, and a host that both of those reach:
//
//	alice (10.0.1.2) - (10.0.1.1) gateway - (198.18.1.1) wan - gateway (10.0.2.1) - (10.0.2.2) bob
//
// Only the gateways know that wan is relay.test.
type webLab struct {
	*testing.T
	wan         *netns.Namespace
	alice, bob  office
	certificate webCertificate // of relay.test, and of the gateways
	roots       string         // the file of what every process trusts
}

type office struct {
	host, gateway *netns.Namespace
	ip            string // the gateway's
}

const webIP = "198.18.1.1"

func newWebLab(t *testing.T) *webLab {
	if os.Getenv("MISSIVE_TEST_WEB") == "" {
		t.Skip("needs root, nftables, tinyproxy, microsocks, pebble and nginx: run bash .ci/suites/web.sh")
	}
	t.Parallel()
	l := &webLab{T: t, wan: netns.New(t), certificate: newWebCertificate(t, time.Hour, "relay.test", webIP, "10.0.1.1", "127.0.0.1")}
	l.alice, l.bob, l.roots = l.addOffice(1), l.addOffice(2), l.certificate.certFile
	return l
}

func (l *webLab) addOffice(n int) office {
	o := office{host: netns.New(l.T), gateway: netns.New(l.T), ip: fmt.Sprintf("10.0.%d.1", n)}
	o.gateway.Join("lan", o.host, fmt.Sprint("10.0.", n))
	l.wan.Join(fmt.Sprint("office", n), o.gateway, fmt.Sprint("198.18.", n))
	o.gateway.Filter(`chain wall { type filter hook forward priority filter; drop; }`)
	return o
}

// A webProcess runs until it ends, or the test does.
type webProcess struct {
	lab            *webLab
	cmd            *exec.Cmd
	stdout, stderr clitest.Output
	done           chan struct{}
}

// start runs a program with no proxy but what env names. It has a private /etc/hosts, and no DNS.
func (l *webLab) start(ns *netns.Namespace, env []string, args ...string) *webProcess {
	hosts := "127.0.0.1 localhost\n"
	if ns == l.alice.gateway || ns == l.bob.gateway || slices.Contains(env, knowsNames) {
		hosts += webIP + " relay.test\n"
	}
	const private = `mount -n --bind "$1" /etc/hosts; mount -n --bind /dev/null /etc/resolv.conf; shift; exec "$@"`
	p := &webProcess{lab: l, done: make(chan struct{})}
	p.cmd = ns.Command(append([]string{"unshare", "--mount", "--propagation", "private", "sh", "-ec", private, "sh", clitest.TempFile(l.T, hosts)}, args...)...)
	inherited := slices.DeleteFunc(clitest.Environ(), func(setting string) bool { return strings.Contains(strings.ToLower(setting), "_proxy=") })
	p.cmd.Env = slices.Concat(inherited, []string{"SSL_CERT_FILE=" + l.roots}, env)
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	if err := p.cmd.Start(); err != nil {
		l.Fatal(err)
	}
	go func() {
		defer close(p.done)
		p.cmd.Wait()
	}()
	l.Cleanup(func() {
		p.stop()
		if said := p.stderr.String(); l.Failed() && said != "" {
			l.Logf("%.100q:\n%.3000s", args, said)
		}
	})
	return p
}

// knowsNames, in a process's environment, lets it resolve relay.test.
const knowsNames = "MISSIVE_TEST_KNOWS_NAMES=1"

// missive runs the command. Env holds settings, with spaces between them.
func (l *webLab) missive(ns *netns.Namespace, env string, args ...string) *webProcess {
	return l.start(ns, strings.Fields(env), append([]string{clitest.Must(os.Executable())}, args...)...)
}

func (p *webProcess) stop() {
	p.cmd.Process.Signal(syscall.SIGTERM)
	<-p.done
}

func (p *webProcess) address() string {
	line, _, _ := strings.Cut(p.stderr.Await(p.lab.T, "\n"), "\n")
	return line
}

// exits waits for a status, and returns all that was printed.
func (p *webProcess) exits(status int) string {
	p.lab.Helper()
	select {
	case <-p.done:
	case <-time.After(time.Minute):
		p.lab.Fatalf("%q is still running", p.cmd.Args)
	}
	if got := p.cmd.ProcessState.ExitCode(); got != status {
		p.lab.Fatalf("exit status %d, want %d: %s", got, status, &p.stderr)
	}
	return p.stdout.String() + p.stderr.String()
}

func (l *webLab) await(what string, done func() bool) {
	l.Helper()
	for start := time.Now(); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Since(start) > 30*time.Second {
			l.Fatalf("still waiting for %s", what)
		}
	}
}

func (l *webLab) awaitPort(ns *netns.Namespace, port int) {
	l.Helper()
	l.await(fmt.Sprint("port ", port), func() bool { return ns.Shell(fmt.Sprint("ss -Hltn sport = :", port)) != "" })
}

func (l *webLab) listen(ns *netns.Namespace, addr string) net.Listener {
	return netns.Open(ns, func() (net.Listener, error) { return net.Listen("tcp", addr) })
}

// tinyproxy serves an office on port 3128.
func (l *webLab) tinyproxy(o office, settings string) *webProcess {
	p := l.start(o.gateway, nil, "tinyproxy", "-d", "-c", clitest.TempFile(l.T, "Port 3128\nListen "+o.ip+"\n"+settings+"\n"))
	l.awaitPort(o.gateway, 3128)
	return p
}

// microsocks serves an office on port 1080.
func (l *webLab) microsocks(o office, flags ...string) {
	l.start(o.gateway, nil, append([]string{"microsocks", "-i", o.ip}, flags...)...)
	l.awaitPort(o.gateway, 1080)
}

// nginx runs one server on port 443, with the lab's certificate.
func (l *webLab) nginx(ns *netns.Namespace, locations string) {
	config := fmt.Sprintf(`daemon off; master_process off; pid %[1]s/pid; events {}
		http {
			access_log off;
			client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
			server { listen 443 ssl http2; ssl_certificate %[2]s; ssl_certificate_key %[3]s; %[4]s }
		}`, l.TempDir(), l.certificate.certFile, l.certificate.keyFile, locations)
	l.start(ns, nil, "nginx", "-e", "stderr", "-c", clitest.TempFile(l.T, config))
	l.awaitPort(ns, 443)
}

// relay serves UDP, TCP and wss in wan, from the lab's certificate.
func (l *webLab) relay(flags ...string) *webProcess {
	return l.missive(l.wan, "", append([]string{"relay", "--addr", ":4001", "--tls-cert", l.certificate.certFile, "--tls-key", l.certificate.keyFile}, flags...)...)
}
