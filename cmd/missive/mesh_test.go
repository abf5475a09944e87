package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestMeshSharesAMap(t *testing.T) {
	secret := filepath.Join(t.TempDir(), "secret")
	input, typing := io.Pipe()
	defer typing.Close()
	first := start(t, input, nil, "mesh", "--secret", secret)
	addr := first.address()
	fmt.Fprint(typing, "\ufeffset motd hello,  world\r\n\n# a comment\nSET \"two words\" \"a\\nb\\x1b\"\nfrob\nget absent\nset lonely\nwatch\n")
	first.stdout.await(t, `set motd hello,  world`+"\n"+`set "two words" "a\nb\x1b"`+"\n")
	for _, text := range []string{`line 5: unknown command "frob"`, `line 6: no key "absent"`, "line 7: set takes KEY VALUE"} {
		first.stderr.await(t, text)
	}

	// The second has no input, and a copy of the secret that an editor has saved.
	text, _ := os.ReadFile(secret)
	second := execute(t, "", "mesh", "--join", " '"+addr+"' ", "--secret", tempFile(t, "\ufeff"+strings.TrimSpace(string(text))+"\r\n"))
	once := func(args ...string) *invocation {
		return execute(t, "", append([]string{"mesh", "--join", second.address(), "--secret", secret}, args...)...)
	}
	if got := once("get", "motd").exits(0); got != "hello,  world\n" {
		t.Fatalf("got %q", got)
	}
	if got := once("members").exits(0); !strings.Contains(got, addr+"\n") || !strings.Contains(got, second.address()+"\n") {
		t.Fatalf("members: %s", got)
	}
	if got := once("topology").exits(0); !strings.HasPrefix(got, "graph mesh {\n") || strings.Count(got, "label=") < 3 || strings.Count(got, " -- ") < 2 {
		t.Fatalf("topology: %s", got)
	}
	watcher := once("watch", "mo")
	watcher.stdout.await(t, "set motd hello")
	once("set", "colour", "red").exits(0)
	once("delete", "motd").exits(0)
	first.stdout.await(t, "set colour red\n")
	watcher.stdout.await(t, "delete motd\n")
	if got := watcher.stop(); got != "set motd hello,  world\ndelete motd\n" {
		t.Fatalf("watched %q", got)
	}

	fmt.Fprintln(typing, "quit")
	first.exits(0)
	once("get", "motd").exits(exitFailure, `no key "motd"`)
	once("set", "k", "\xff").exits(exitFailure, "UTF-8")
	if got := once("list").exits(0); got != "colour red\n"+`"two words" "a\nb\x1b"`+"\n" {
		t.Fatalf("listed %q", got)
	}
	execute(t, "", "mesh", "--join", second.address(), "list").exits(exitFailure, "check the secret")
	second.stop()
}

func TestMeshRefusesMistakes(t *testing.T) {
	member := execute(t, "", "mesh")
	defer member.stop()
	join := "--join=" + member.address()
	execute(t, "", "mesh", "get", "k").exits(exitUsage, "needs --join")
	execute(t, "", "mesh", join, "get").exits(exitUsage, "get takes KEY")
	execute(t, "", "mesh", "--join", "").exits(exitUsage)
	execute(t, "", "mesh", "--secret", "").exits(exitUsage, "--secret is empty")
	execute(t, "", "mesh", "--secret", strings.Repeat("ab", 32)).exits(exitUsage, "name of a file")
	execute(t, "", "mesh", "--secret", tempFile(t, "hunter2")).exits(exitFailure, "64 hexadecimal digits")
	execute(t, "", "mesh", join, "--secret", filepath.Join(t.TempDir(), "absent")).exits(exitFailure, "no such file")
	execute(t, "", "mesh", join, "--name", "other").exits(exitFailure, `no mesh named "other"`)
	execute(t, "set k "+strings.Repeat("x", 1<<20), "mesh").exits(exitFailure, "a line of input is over")
}
