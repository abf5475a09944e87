package main

import (
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/missive/missive/cmd/missive/internal/clitest"
)

func TestPipeCarriesBothWaysAtOnce(t *testing.T) {
	data := string(randomBytes(24 << 20))
	for _, c := range []struct{ transport, up, down string }{{"/udp/", data, data[1:]}, {"/tcp/", data, ""}, {"/tcp/", "", data}, {"/udp/", "", ""}} {
		listener := clitest.Execute(t, c.down, "pipe", "--listen")
		down := clitest.Execute(t, c.up, "pipe", clitest.Only(listener.Address(), c.transport)).Exits(0)
		if up := listener.Exits(0); up != c.up || down != c.down {
			t.Errorf("%s: %d bytes went up and %d down; want %d and %d, unchanged", c.transport, len(up), len(down), len(c.up), len(c.down))
		}
	}
}

func TestPipeEndsItsOutputBeforeItsInput(t *testing.T) {
	listener := clitest.Execute(t, "hello", "pipe", "--listen")
	stdin, input := clitest.Pipe(t)
	output, stdout := clitest.Pipe(t)
	caller, stderr := clitest.Spawn(t, stdin, stdout, "pipe", listener.Address())
	stdout.Close()
	if got, err := io.ReadAll(output); string(got) != "hello" {
		t.Fatalf("%q, %v", got, err)
	}
	clitest.Execute(t, "", "pipe", listener.Address()).Exits(1, "takes one caller")
	fmt.Fprint(input, "late")
	input.Close()
	clitest.WantExit(t, caller, stderr, 0)
	if got := listener.Exits(0); got != "late" {
		t.Errorf("got %q", got)
	}
}

func TestPipeFailsAtBothEnds(t *testing.T) {
	for _, stopped := range []int{0, 1} {
		stdin, w := clitest.Pipe(t)
		listener := clitest.Execute(t, "", "pipe", "--listen")
		ends := []*clitest.Invocation{listener, clitest.Start(t, stdin, nil, "pipe", listener.Address())}
		fmt.Fprint(w, "half")
		listener.Stdout.Await(t, "half")
		ends[stopped].Interrupt()
		ends[stopped].Exits(130)
		ends[1-stopped].Exits(1)
	}
}

func TestPipeToATunnel(t *testing.T) {
	target := clitest.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer target.Close()
	go func() {
		c, err := target.Accept()
		if err != nil {
			return
		}
		defer c.Close()
		fmt.Fprint(c, "banner ")
		io.Copy(c, c)
	}()
	key := filepath.Join(t.TempDir(), "key")
	id := clitest.Execute(t, "", "id", "--key", key).Exits(0)
	server := clitest.Execute(t, "", "tunnel", "serve", target.Addr().String(), "--allow", id)
	if got := clitest.Execute(t, "echo", "pipe", server.Address(), "--key", key).Exits(0); got != "banner echo" {
		t.Errorf("got %q", got)
	}
	clitest.Execute(t, "", "pipe", server.Address()).Exits(1, "allow list")
	server.Stop()
}

func TestPipeMistakes(t *testing.T) {
	listener := clitest.Execute(t, "", "listen")
	clitest.Execute(t, "", "pipe", listener.Address()).Exits(1, "neither")
	clitest.Execute(t, "", "pipe").Exits(2, "--listen")
	clitest.Execute(t, "", "pipe", listener.Address(), "--relay", listener.Address()).Exits(2, "no effect without --listen")
	if log := listener.Stderr.String(); strings.Count(log, "\n") != 1 {
		t.Error(log)
	}
	listener.Stop()
}
