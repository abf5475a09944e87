package main

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"golang.org/x/sys/unix"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/clitest"
	"github.com/missive/missive/internal/base/ticket"
)

const (
	sharedSize = 16 << 20
	halfShared = sharedSize / 2
)

func sharedFile(t *testing.T) (path, content string) {
	b := make([]byte, sharedSize)
	rand.NewChaCha8([32]byte{}).Read(b)
	return clitest.TempFile(t, string(b)), string(b)
}

// A valve stands between a getter and a sharer, on TCP. It counts the sharer's bytes, and past half
// of the file lets through only a trickle until it is opened.
type valve struct {
	ticket string
	sharer atomic.Pointer[string]
	passed atomic.Int64
	open   atomic.Bool
}

// shareBehind starts a sharer's process. Every one has the same key, so the valve's ticket holds.
func (v *valve) shareBehind(t *testing.T, path string) (*exec.Cmd, *clitest.Output) {
	r, w := clitest.Pipe(t)
	cmd, stderr := clitest.Spawn(t, nil, w, "share", path, "--addr", "/ip4/127.0.0.1/tcp/0", "--key", path+".key")
	w.Close()
	line, _ := bufio.NewReader(r).ReadString('\n')
	parsed, err := ticket.Parse(line)
	if err != nil {
		t.Fatalf("%v: %s", err, stderr)
	}
	v.sharer.Store(new(clitest.Must(manet.ToNetAddr(parsed.Addrs[0])).String()))
	if v.ticket == "" {
		listener := clitest.Must(net.Listen("tcp", "127.0.0.1:0"))
		t.Cleanup(func() { listener.Close() })
		go v.serve(listener)
		parsed.Addrs = []ma.Multiaddr{clitest.Must(manet.FromNetAddr(listener.Addr()))}
		v.ticket = clitest.Must(parsed.Format())
	}
	return cmd, stderr
}

func (v *valve) serve(listener net.Listener) {
	for {
		getter, err := listener.Accept()
		if err != nil {
			return
		}
		go v.carry(getter)
	}
}

func (v *valve) carry(getter net.Conn) {
	defer getter.Close()
	sharer, err := net.Dial("tcp", *v.sharer.Load())
	if err != nil {
		return
	}
	defer sharer.Close()
	go func() {
		io.Copy(sharer, getter)
		sharer.Close()
	}()
	for buf := make([]byte, 16<<10); ; {
		size, err := sharer.Read(buf)
		if err != nil {
			return
		}
		if v.passed.Add(int64(size)) > halfShared && !v.open.Load() {
			time.Sleep(20 * time.Millisecond)
		}
		if _, err := getter.Write(buf[:size]); err != nil {
			return
		}
	}
}

// onlyPartial returns the size of the one thing in dir, which must not have its final name.
func onlyPartial(t *testing.T, dir string) int64 {
	t.Helper()
	entries := clitest.Must(os.ReadDir(dir))
	if len(entries) == 0 {
		return 0
	}
	if len(entries) > 1 || !strings.HasSuffix(entries[0].Name(), ".part") {
		t.Fatalf("the folder holds %v", entries)
	}
	return clitest.Must(entries[0].Info()).Size()
}

func awaitHalfWay(t *testing.T, dir string) {
	t.Helper()
	for began := time.Now(); onlyPartial(t, dir) < halfShared; time.Sleep(2 * time.Millisecond) {
		if time.Since(began) > time.Minute {
			t.Fatal("the file does not grow")
		}
	}
}

// wantResumed runs get again, and holds both its own count and the valve's to what was missing.
func (v *valve) wantResumed(t *testing.T, dir, content string) {
	t.Helper()
	const piece = 256 << 10
	missing := sharedSize - onlyPartial(t, dir)/piece*piece
	v.open.Store(true)
	before := v.passed.Load()
	done := lastEvent(t, clitest.Execute(t, "", "get", v.ticket, dir, "--json").Exits(0), "done", doneKeys)
	passed := v.passed.Load() - before
	t.Logf("%d bytes were missing, and %d crossed the wire", missing, passed)
	if done["fetched"] != float64(missing) || passed > missing+piece {
		t.Errorf("%d bytes were missing, and %d crossed the wire: %v", missing, passed, done)
	}
	wantFile(t, filepath.Join(dir, "file"), content)
	if left := clitest.Must(os.ReadDir(dir)); len(left) != 1 {
		t.Errorf("the folder holds %v", left)
	}
}

func TestGetResumesAfterItIsKilled(t *testing.T) {
	t.Parallel()
	path, content := sharedFile(t)
	v, dir := new(valve), t.TempDir()
	sharer, said := v.shareBehind(t, path)
	getter, _ := clitest.Spawn(t, nil, nil, "get", v.ticket, dir)
	awaitHalfWay(t, dir)
	getter.Process.Kill()
	getter.Wait()
	v.wantResumed(t, dir, content)
	said.Await(t, "has everything")
	sharer.Process.Signal(os.Interrupt)
	clitest.WantExit(t, sharer, said, 0)
}

func TestGetResumesAfterTheSharerIsKilled(t *testing.T) {
	t.Parallel()
	path, content := sharedFile(t)
	v, dir := new(valve), t.TempDir()
	sharer, _ := v.shareBehind(t, path)
	getter := clitest.Execute(t, "", "get", v.ticket, dir)
	awaitHalfWay(t, dir)
	sharer.Process.Kill()
	sharer.Wait()
	sharer, said := v.shareBehind(t, path)
	getter.Exits(cli.ExitFailure, "lost the sharer", "The same command resumes")
	v.wantResumed(t, dir, content)
	sharer.Process.Signal(os.Interrupt)
	clitest.WantExit(t, sharer, said, 0)
}

func TestGetShowsProgressOnATerminal(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a\u202eb")
	os.WriteFile(path, make([]byte, 1<<20), 0o600)
	_, text := startShare(t, path)
	terminal, shown := openTerminal(t)
	root := newRootCommand()
	root.SetErr(terminal)
	if status := cli.Run(t.Context(), root, []string{"get", text, t.TempDir()}); status != 0 {
		t.Fatalf("it exited with %d: %s", status, shown)
	}
	want := regexp.MustCompile(`\r100% \[=+\] 1.0 MiB/1.0 MiB, [\d.]+ \w+/s, 0s left, direct (udp|tcp) a\\u202eb`)
	if got := shown.Await(t, "Got 1 file"); !want.MatchString(got) {
		t.Errorf("the terminal got %q", got)
	}
}

func TestAFailedWriteIsNamedAtBothEnds(t *testing.T) {
	path, content := sharedFile(t)
	sharer, text := startShare(t, path)
	dir := t.TempDir()
	limited := exec.Command("sh", "-c", `ulimit -f 4096 && exec "$@"`, "sh", clitest.Must(os.Executable()), "get", text, dir)
	limited.Env = clitest.Environ()
	const cause = `"file": file too large`
	if out, _ := limited.CombinedOutput(); limited.ProcessState.ExitCode() != cli.ExitFailure || !strings.Contains(string(out), cause) {
		t.Errorf("%v: %s", limited.ProcessState, out)
	}
	sharer.Stderr.Await(t, "the getter says: "+cause)
	clitest.Execute(t, "", "get", text, dir).Exits(0, "was there already")
	wantFile(t, filepath.Join(dir, "file"), content)
}

// It mounts a disk, so .ci/suites/share.sh runs it as root, in a mount namespace.
func TestAFullDiskIsNamedAtBothEnds(t *testing.T) {
	if os.Getenv("MISSIVE_TEST_MOUNT") == "" {
		t.Skip("set MISSIVE_TEST_MOUNT to mount a tmpfs")
	}
	disk := t.TempDir()
	if err := unix.Mount("tmpfs", disk, "tmpfs", 0, fmt.Sprint("size=", 2*sharedSize)); err != nil {
		t.Fatal(err)
	}
	defer unix.Unmount(disk, unix.MNT_DETACH)
	path, content := sharedFile(t)
	v, dir, ballast := new(valve), filepath.Join(disk, "dir"), filepath.Join(disk, "ballast")
	os.Mkdir(dir, 0o700)
	_, said := v.shareBehind(t, path)

	getter := clitest.Execute(t, "", "get", v.ticket, dir)
	awaitHalfWay(t, dir)
	os.WriteFile(ballast, make([]byte, 2*sharedSize), 0o600) // as much of it as fits
	v.open.Store(true)
	getter.Exits(cli.ExitFailure, `"file": no space left on device`, "resumes")
	said.Await(t, `the getter says: "file": no space left on device`)

	clitest.Execute(t, "", "get", v.ticket, dir).Exits(cli.ExitFailure, "the disk is too full")
	said.Await(t, "after 0 B: the getter says: the disk is too full")

	os.Remove(ballast)
	v.wantResumed(t, dir, content)
}
