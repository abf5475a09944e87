package main

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/missive/missive/cmd/missive/internal/clitest"
)

// A rig runs the real command, each end in a process of its own, on loopback.
type rig struct {
	b           *testing.B
	dir, binary string
}

func newRig(b *testing.B) rig {
	r := rig{b: b, dir: b.TempDir()}
	r.binary = r.path("missive")
	if out, err := exec.Command("go", "build", "-o", r.binary, ".").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, out)
	}
	return r
}

func (r rig) path(name string) string { return filepath.Join(r.dir, name) }

// serve starts a command, and returns the first line that it writes to pipe.
func (r rig) serve(cmd *exec.Cmd, pipe func() (io.ReadCloser, error)) string {
	out := clitest.Must(pipe())
	if err := cmd.Start(); err != nil {
		r.b.Fatal(err)
	}
	r.b.Cleanup(func() { stopServer(cmd) })
	return strings.TrimSpace(clitest.Must(bufio.NewReader(out).ReadString('\n')))
}

func stopServer(cmd *exec.Cmd) {
	cmd.Process.Signal(os.Interrupt)
	cmd.Wait()
}

func (r rig) share(path string) (cmd *exec.Cmd, ticket string) {
	cmd = exec.Command(r.binary, "share", path, "--addr", "127.0.0.1:0")
	return cmd, r.serve(cmd, cmd.StdoutPipe)
}

// settle gives each run the same start. A virtual machine hands freed memory back to its host over
// some seconds, and a run in that time is up to half faster or slower, by its place in the cycle.
func settle() {
	syscall.Sync()
	time.Sleep(6 * time.Second)
}

// run times a command.
func (r rig) run(args ...string) (*exec.Cmd, float64) {
	cmd, began := exec.Command(r.binary, args...), time.Now()
	if out, err := cmd.CombinedOutput(); err != nil {
		r.b.Fatalf("%v: %s", err, out)
	}
	return cmd, time.Since(began).Seconds()
}

func (r rig) get(ticket string) (*exec.Cmd, float64) {
	defer os.RemoveAll(r.path("got"))
	return r.run("get", ticket, r.path("got"))
}

func (r rig) send(path string) float64 {
	out := clitest.Must(os.Create(r.path("received")))
	defer os.Remove(out.Name())
	defer out.Close()
	listener := exec.Command(r.binary, "listen", "--addr", "127.0.0.1:0")
	listener.Stdout = out
	defer stopServer(listener)
	_, seconds := r.run("send", r.serve(listener, listener.StderrPipe), path)
	return seconds
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// peakMB is for a command that has ended. It is never less than what this process held when it started that one.
func peakMB(cmd *exec.Cmd) float64 {
	return float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) * 1024 / 1e6
}

// BenchmarkGetAgainstSend moves one file of 1 GiB each way in turn, and reports medians.
func BenchmarkGetAgainstSend(b *testing.B) {
	const size = 1 << 30
	r := newRig(b)
	file := clitest.Must(os.Create(r.path("file")))
	clitest.Must(io.CopyN(file, rand.Reader, size))
	file.Close()
	_, ticket := r.share(file.Name())
	var gets, sends, ratios []float64
	for b.Loop() {
		settle()
		send := r.send(file.Name())
		settle()
		_, get := r.get(ticket)
		gets, sends, ratios = append(gets, size/1e6/get), append(sends, size/1e6/send), append(ratios, send/get)
	}
	b.Logf("ratios: %.2f", ratios)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(gets), "get-MB/s")
	b.ReportMetric(median(sends), "send-MB/s")
	b.ReportMetric(median(ratios), "get/send")
}

// BenchmarkShareMemory reports each end's peak resident memory. It needs 10 GB of disk.
func BenchmarkShareMemory(b *testing.B) {
	for _, c := range []struct {
		name  string
		files int
		size  int64
	}{{"10GB", 1, 10e9}, {"200000files", 200_000, 100}} {
		b.Run(c.name, func(b *testing.B) {
			r := newRig(b)
			for i := range c.files {
				path := r.path(fmt.Sprintf("shared/%d/%d", i/1000, i))
				os.MkdirAll(filepath.Dir(path), 0o755)
				file := clitest.Must(os.Create(path))
				file.Truncate(c.size) // sparse
				file.Close()
			}
			sharer, ticket := r.share(r.path("shared"))
			var getterMB float64
			for b.Loop() {
				getter, _ := r.get(ticket)
				getterMB = max(getterMB, peakMB(getter))
			}
			stopServer(sharer)
			b.ReportMetric(peakMB(sharer), "share-MB")
			b.ReportMetric(getterMB, "get-MB")
		})
	}
}
