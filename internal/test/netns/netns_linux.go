package netns

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// A Namespace is a network namespace that lasts until its test ends.
type Namespace struct {
	t    testing.TB
	file *os.File
}

// New returns a namespace that forwards IPv4, and has no interface but loopback.
func New(t testing.TB) *Namespace {
	t.Helper()
	file, err := onOwnThread(func() (*os.File, error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return nil, err
		}
		return os.Open("/proc/thread-self/ns/net")
	})
	if err != nil {
		t.Fatalf("make a network namespace: %v", err)
	}
	t.Cleanup(func() { file.Close() })
	n := &Namespace{t, file}
	n.Shell("ip link set lo up; echo 1 >/proc/sys/net/ipv4/ip_forward")
	return n
}

// path is how other processes refer to the namespace.
func (n *Namespace) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.file.Fd()) }

// Command returns a command that runs in the namespace.
func (n *Namespace) Command(args ...string) *exec.Cmd {
	return exec.Command("nsenter", append([]string{"--net=" + n.path(), "--"}, args...)...)
}

// Shell runs a script in the namespace, and returns its output.
func (n *Namespace) Shell(script string) string {
	n.t.Helper()
	return Run(n.t, n.Command("sh", "-ec", script))
}

// Filter adds nftables chains to the table "ip lab".
func (n *Namespace) Filter(chains string) {
	n.t.Helper()
	cmd := n.Command("nft", "-f", "-")
	cmd.Stdin = strings.NewReader("table ip lab {\n" + chains + "\n}\n")
	Run(n.t, cmd)
}

// Join gives host its way out, through a veth pair: device here, and up0 there.
// See [Namespace.Route] for the addresses.
func (n *Namespace) Join(device string, host *Namespace, subnet string) {
	n.t.Helper()
	n.Shell(fmt.Sprintf("ip link add %s type veth peer name up0 netns %s", device, host.path()))
	n.Route(device, host, subnet)
}

// Route makes n the gateway of host, whose up0 leads to device. Given a subnet such as
// "10.0.1", the gateway is 10.0.1.1 and the host 10.0.1.2.
func (n *Namespace) Route(device string, host *Namespace, subnet string) {
	n.t.Helper()
	n.Shell(fmt.Sprintf("ip addr add %[1]s.1/24 dev %[2]s; ip link set %[2]s up", subnet, device))
	host.Shell(fmt.Sprintf("ip addr add %[1]s.2/24 dev up0; ip link set up0 up; ip route add default via %[1]s.1", subnet))
}

// Run returns a command's output, or fails the test.
func Run(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v: %.2000s", cmd, err, out)
	}
	return string(out)
}

// Inside calls open in the namespace. The sockets that it opens stay there, but not
// those of goroutines that it starts.
func Inside[S any](n *Namespace, open func() (S, error)) (S, error) {
	return onOwnThread(func() (none S, _ error) {
		if err := unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET); err != nil {
			return none, fmt.Errorf("enter a network namespace: %w", err)
		}
		return open()
	})
}

// Open is [Inside] for a socket that must open, and that closes when the test ends.
func Open[S io.Closer](n *Namespace, open func() (S, error)) S {
	n.t.Helper()
	socket, err := Inside(n, open)
	if err != nil {
		n.t.Fatal(err)
	}
	n.t.Cleanup(func() { socket.Close() })
	return socket
}

func onOwnThread[T any](f func() (T, error)) (result T, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		result, err = f()
	}()
	<-done
	return result, err
}
