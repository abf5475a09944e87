package hostwatch_test

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/socket/hostwatch"
	"github.com/missive/missive/internal/test/netns"
)

// TestMain is also the programs that the tests run in their namespaces.
func TestMain(m *testing.M) {
	var err error
	switch os.Getenv("HOSTWATCH_CHILD") {
	case "listen":
		err = listen(os.Args[1])
	case "ping":
		err = ping(os.Args[1])
	default:
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Println("failed:", err)
		os.Exit(1)
	}
}

// listen runs a wildcard listener until standard input ends, with netlink denied unless errno is 0.
// It prints the node's address at the start and after each change of the host.
func listen(errno string) error {
	if n, _ := strconv.Atoi(errno); n != 0 {
		if err := denyNetlink(uint32(n)); err != nil {
			return err
		}
	}
	node, err := missive.Listen(":4001")
	if err != nil {
		return err
	}
	// Subscribers are told in no order, so the node is given a moment.
	changed := func() { time.AfterFunc(100*time.Millisecond, func() { fmt.Println(node.Addr()) }) }
	stop, err := hostwatch.Watch(nil, hostwatch.Subscriber{Changed: changed, Logger: slog.Default()})
	if err != nil {
		return err
	}
	defer stop()
	fmt.Println(node.Addr())
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, node.Close())
}

// denyNetlink has this process's netlink sockets fail to open, as systemd's filter does.
func denyNetlink(errno uint32) error {
	const call = 0 // offsets in seccomp_data
	family := 16 + 4*uint32(binary.NativeEndian.AppendUint16(nil, 1)[1])
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: call},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_SOCKET, Jf: 3},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: family},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.AF_NETLINK, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | errno},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, failure := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
	if failure != 0 {
		return os.NewSyscallError("seccomp", failure)
	}
	if _, err := net.Interfaces(); !errors.Is(err, syscall.Errno(errno)) {
		return errors.Join(errors.New("the filter has no effect"), err)
	}
	return nil
}

func ping(address string) error {
	to, err := missive.ParseAddr(address)
	if err != nil {
		return err
	}
	node, err := missive.New(missive.Config{})
	if err != nil {
		return err
	}
	_, err = node.Ping(context.Background(), to)
	return errors.Join(err, node.Close())
}

// A lab is a host at 10.0.1.2 that runs a listener, and its gateway, joined to nothing else.
type lab struct {
	*testing.T
	host, gateway *netns.Namespace
	listener      *exec.Cmd
	lines         chan string
}

func newLab(t *testing.T, netlinkError syscall.Errno) *lab {
	if os.Getenv("MISSIVE_TEST_HOST") == "" {
		t.Skip("needs root and iproute2: run bash .ci/suites/host.sh")
	}
	t.Parallel()
	l := &lab{T: t, host: netns.New(t), gateway: netns.New(t), lines: make(chan string, 100)}
	l.gateway.Join("lan", l.host, "10.0.1")
	l.host.Shell(`ip addr add fd00::2/64 dev up0 nodad
		ip link add spare type veth peer name spare1; ip addr add 10.0.9.9/24 dev spare
		until ip link show up0 | grep -q 'state UP'; do sleep 0.1; done`)
	l.listener = child(l.host, "listen", strconv.Itoa(int(netlinkError)))
	l.listener.Stderr = os.Stderr
	stdin, _ := l.listener.StdinPipe()
	stdout, _ := l.listener.StdoutPipe()
	if err := l.listener.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		stdin.Close()
		if err := l.listener.Wait(); err != nil {
			t.Errorf("the listener: %v", err)
		}
	})
	go func() {
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			l.lines <- lines.Text()
		}
	}()
	first := l.await("/10.0.1.2/", 30*time.Second)
	if !strings.Contains(first, "/127.0.0.1/") || !strings.Contains(first, "/fd00::2/") || strings.Contains(first, "/10.0.9.9/") || strings.Contains(first, "/fe80") {
		t.Fatalf("it announces %s", first)
	}
	return l
}

func child(ns *netns.Namespace, role, argument string) *exec.Cmd {
	cmd := ns.Command(os.Args[0], argument)
	cmd.Env = append(os.Environ(), "HOSTWATCH_CHILD="+role)
	return cmd
}

// await returns the listener's next line that holds a text.
func (l *lab) await(text string, within time.Duration) string {
	l.Helper()
	start, timeout := time.Now(), time.After(within)
	for {
		select {
		case line := <-l.lines:
			if strings.Contains(line, text) {
				l.Logf("%s after %v", text, time.Since(start).Round(time.Millisecond))
				return line
			}
			l.Log(line)
		case <-timeout:
			l.Fatalf("no %s within %v", text, within)
		}
	}
}

func TestKernelAddressChange(t *testing.T) {
	for name, errno := range map[string]syscall.Errno{"netlink": 0, "denied by systemd": unix.EAFNOSUPPORT, "denied by SELinux": unix.EACCES} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, errno)
			l.host.Shell("ip addr del 10.0.1.2/24 dev up0; ip addr add 10.0.1.3/24 dev up0")
			line := l.await("/10.0.1.3/", 5*time.Second)
			if strings.Contains(line, "/10.0.1.2/") || strings.Count(line, "/10.0.1.3/") != 2 {
				t.Fatalf("it announces %s", line)
			}
			for addr := range strings.SplitSeq(line, ",") {
				if strings.Contains(addr, "/10.0.1.3/") {
					netns.Run(t, child(l.gateway, "ping", addr))
				}
			}
			l.host.Shell("for i in $(seq 20); do ip addr add 10.1.$i.1/24 dev spare; done; ip link set spare up")
			l.await("/10.1.20.1/", 5*time.Second)
		})
	}
}

func TestKernelRouteChange(t *testing.T) {
	l := newLab(t, 0)
	l.host.Shell(`for i in $(seq 20); do
			ip link add veth$i type veth peer name peer$i; ip link set veth$i up; ip link set peer$i up
			ip route add 10.2.$i.0/24 dev veth$i
			ip route replace default via 10.0.1.1
			ip link del veth$i
		done`)
	select {
	case line := <-l.lines:
		t.Fatalf("containers and a refreshed route counted as a change: %s", line)
	case <-time.After(time.Second):
	}
	l.host.Shell("ip route replace default via 10.0.1.254")
	l.await("/10.0.1.2/", 5*time.Second)
	l.gateway.Shell("ip link set lan down") // the cable is pulled
	l.await("/10.0.1.2/", 5*time.Second)
}

// A process that was stopped sees what one does that slept: the wall clock has jumped.
func TestKernelSleep(t *testing.T) {
	l := newLab(t, 0)
	l.listener.Process.Signal(syscall.SIGSTOP)
	time.Sleep(7500 * time.Millisecond)
	l.listener.Process.Signal(syscall.SIGCONT)
	l.await("/10.0.1.2/", 5*time.Second)
}
