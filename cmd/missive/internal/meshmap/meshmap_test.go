package meshmap

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/clitest"
)

func TestMain(m *testing.M) {
	clitest.Main(m, func() *cobra.Command {
		root := &cobra.Command{Use: "missive"}
		root.AddCommand(Commands()...)
		return root
	})
}

func TestMeshSharesAMap(t *testing.T) {
	secret := filepath.Join(t.TempDir(), "secret")
	input, typing := io.Pipe()
	defer typing.Close()
	first := clitest.Start(t, input, nil, "mesh", "--secret", secret)
	addr := first.Address()
	fmt.Fprint(typing, "\ufeffset motd hello,  world\r\n\n# a comment\nSET \"two words\" \"a\\nb\\x1b\"\nfrob\nget absent\nset lonely\nwatch\n")
	first.Stdout.Await(t, `set motd hello,  world`+"\n"+`set "two words" "a\nb\x1b"`+"\n")
	for _, text := range []string{`line 5: unknown command "frob"`, `line 6: no key "absent"`, "line 7: set takes KEY VALUE"} {
		first.Stderr.Await(t, text)
	}

	// The second has no input, and a copy of the secret that an editor has saved.
	text, _ := os.ReadFile(secret)
	second := clitest.Execute(t, "", "mesh", "--join", " '"+addr+"' ", "--secret", clitest.TempFile(t, "\ufeff"+strings.TrimSpace(string(text))+"\r\n"))
	once := func(args ...string) *clitest.Invocation {
		return clitest.Execute(t, "", append([]string{"mesh", "--join", second.Address(), "--secret", secret}, args...)...)
	}
	if got := once("get", "motd").Exits(0); got != "hello,  world\n" {
		t.Fatalf("got %q", got)
	}
	if got := once("members").Exits(0); !strings.Contains(got, addr+"\n") || !strings.Contains(got, second.Address()+"\n") {
		t.Fatalf("members: %s", got)
	}
	if got := once("topology").Exits(0); !strings.HasPrefix(got, "graph mesh {\n") || strings.Count(got, "label=") < 3 || strings.Count(got, " -- ") < 2 {
		t.Fatalf("topology: %s", got)
	}
	watcher := once("watch", "mo")
	watcher.Stdout.Await(t, "set motd hello")
	once("set", "colour", "red").Exits(0)
	once("delete", "motd").Exits(0)
	first.Stdout.Await(t, "set colour red\n")
	watcher.Stdout.Await(t, "delete motd\n")
	if got := watcher.Stop(); got != "set motd hello,  world\ndelete motd\n" {
		t.Fatalf("watched %q", got)
	}

	fmt.Fprintln(typing, "quit")
	first.Exits(0)
	once("get", "motd").Exits(cli.ExitFailure, `no key "motd"`)
	once("set", "k", "\xff").Exits(cli.ExitFailure, "UTF-8")
	if got := once("list").Exits(0); got != "colour red\n"+`"two words" "a\nb\x1b"`+"\n" {
		t.Fatalf("listed %q", got)
	}
	clitest.Execute(t, "", "mesh", "--join", second.Address(), "list").Exits(cli.ExitFailure, "check the secret")
	second.Stop()
}

func TestMeshRefusesMistakes(t *testing.T) {
	member := clitest.Execute(t, "", "mesh")
	defer member.Stop()
	join := "--join=" + member.Address()
	clitest.Execute(t, "", "mesh", "get", "k").Exits(cli.ExitUsage, "needs --join")
	clitest.Execute(t, "", "mesh", join, "get").Exits(cli.ExitUsage, "get takes KEY")
	clitest.Execute(t, "", "mesh", "--join", "").Exits(cli.ExitUsage)
	clitest.Execute(t, "", "mesh", "--secret", "").Exits(cli.ExitUsage, "--secret is empty")
	clitest.Execute(t, "", "mesh", "--secret", strings.Repeat("ab", 32)).Exits(cli.ExitUsage, "name of a file")
	clitest.Execute(t, "", "mesh", "--secret", clitest.TempFile(t, "hunter2")).Exits(cli.ExitFailure, "64 hexadecimal digits")
	clitest.Execute(t, "", "mesh", join, "--secret", filepath.Join(t.TempDir(), "absent")).Exits(cli.ExitFailure, "no such file")
	clitest.Execute(t, "", "mesh", join, "--name", "other").Exits(cli.ExitFailure, `no mesh named "other"`)
	clitest.Execute(t, "set k "+strings.Repeat("x", 1<<20), "mesh").Exits(cli.ExitFailure, "a line of input is over")
}
