package main

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/clitest"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/base/ticket"
)

// startShare returns a running "missive share" on loopback, and the first line that it prints.
func startShare(t *testing.T, args ...string) (*clitest.Invocation, string) {
	sharer := clitest.Execute(t, "", append([]string{"share", "--addr", "127.0.0.1:0"}, args...)...)
	line, _, _ := strings.Cut(sharer.Stdout.Await(t, "\n"), "\n")
	return sharer, line
}

func wantFile(t *testing.T, path, content string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != content {
		t.Errorf("%s has %d bytes, %.20q, want %d: %v", path, len(got), got, len(content), err)
	}
}

// lastEvent returns the last JSON line of a kind, which must have just those keys.
func lastEvent(t *testing.T, lines, kind, keys string) (found map[string]any) {
	t.Helper()
	for line := range strings.Lines(lines) {
		var event map[string]any
		if err := json.Unmarshal([]byte(line), &event); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		if event["event"] == kind {
			found = event
		}
	}
	if got := strings.Join(slices.Sorted(maps.Keys(found)), " "); got != keys {
		t.Fatalf("%s has the keys %q, want %q: %s", kind, got, keys, lines)
	}
	return found
}

// awaitEvent is [lastEvent] for a command that is still running.
func awaitEvent(t *testing.T, out *clitest.Output, kind, keys string) map[string]any {
	t.Helper()
	return lastEvent(t, out.Await(t, `"event":"`+kind+`"`), kind, keys)
}

const doneKeys = "bytes event fetched files path seconds"

func TestShareAndGet(t *testing.T) {
	sharer, text := startShare(t, clitest.TempFile(t, "theirs"))
	t.Chdir(t.TempDir())
	if out := clitest.Execute(t, "", "get", text).Exits(0, "Got 1 file (6 B)", `: "file"`); out != "" {
		t.Errorf("get printed %q", out)
	}
	wantFile(t, "file", "theirs")
	sharer.Stderr.Await(t, "has everything; 6 B sent")
	clitest.Execute(t, "", "get", "“"+text[:30]+"\n "+text[30:]+"”").Exits(0, "6 B was there already")

	os.WriteFile("file", []byte("mine"), 0o600)
	clitest.Execute(t, "", "get", text).Exits(cli.ExitFailure, `"file"`, "already exists", "--overwrite")
	wantFile(t, "file", "mine")
	clitest.Execute(t, "", "get", text, "--overwrite").Exits(0)
	wantFile(t, "file", "theirs")

	if out := sharer.Stop(); out != text+"\n" {
		t.Errorf("share printed %q", out)
	}
}

func TestShareAndGetInJSON(t *testing.T) {
	const name = "a\u202eb"
	dir := t.TempDir()
	path := filepath.Join(dir, name)
	os.WriteFile(path, []byte("hello"), 0o600)
	os.WriteFile(filepath.Join(dir, ".missive-1.part"), nil, 0o600)
	sharer, _ := startShare(t, dir, "--json")
	awaitEvent(t, &sharer.Stdout, "warning", "event message")
	text := awaitEvent(t, &sharer.Stdout, "ticket", "bytes event files ticket")["ticket"].(string)

	getter := clitest.Execute(t, "", "get", text, t.TempDir(), "--json")
	out := getter.Exits(0)
	progress := lastEvent(t, out, "progress", "bytes bytes_per_second done event fetched file files path seconds_left stage")
	done := lastEvent(t, out, "done", doneKeys)
	if progress["file"] != filepath.Base(dir)+"/"+name || done["fetched"] != 5.0 || !strings.HasPrefix(done["path"].(string), "direct ") {
		t.Errorf("got %s", out)
	}
	if strings.Contains(out, name) || getter.Stderr.String() != "" {
		t.Errorf("got %q and %q", out, &getter.Stderr)
	}
	awaitEvent(t, &sharer.Stdout, "finished", "event peer sent")

	os.WriteFile(path, []byte("changed"), 0o600)
	lastEvent(t, clitest.Execute(t, "", "get", text, t.TempDir(), "--json").Exits(cli.ExitFailure, "has changed"), "error", "event message")
	if failed := awaitEvent(t, &sharer.Stdout, "failed", "error event peer sent"); !strings.Contains(failed["error"].(string), "has changed") {
		t.Errorf("got %v", failed)
	}
	sharer.Stop()
}

func TestGetThroughARelay(t *testing.T) {
	relay := clitest.Execute(t, "", "relay")
	sharer, text := startShare(t, clitest.TempFile(t, "hello"), "--relay", relay.Address())
	relayed := clitest.Must(ticket.Parse(text))
	relayed.Addrs = slices.DeleteFunc(relayed.Addrs, func(addr ma.Multiaddr) bool { return !netaddr.Has(addr, ma.P_CIRCUIT) })
	dir := t.TempDir()
	clitest.Execute(t, "", "get", clitest.Must(relayed.Format()), dir).Exits(0)
	wantFile(t, filepath.Join(dir, "file"), "hello")
	sharer.Stop()
}

func TestMistakesWithFilesNameTheirCause(t *testing.T) {
	file := clitest.TempFile(t, "1")
	sharer, text := startShare(t, file)
	address := clitest.Must(ticket.Parse(text))
	address.Secret = nil
	mistyped := text[:40] + map[bool]string{true: "y", false: "x"}[text[40] == 'x'] + text[41:]
	t.Chdir(t.TempDir())
	for _, c := range []struct {
		status int
		cause  string
		args   []string
	}{
		{cli.ExitUsage, "missive share --help", []string{"share"}},
		{cli.ExitUsage, "cut short", []string{"get", text[:len(text)-5]}},
		{cli.ExitUsage, "mistyped", []string{"get", mistyped}},
		{cli.ExitUsage, "not a ticket", []string{"get", "photos"}},
		{cli.ExitUsage, "a peer's address", []string{"get", clitest.Must(address.Format())}},
		{cli.ExitUsage, "at most one DIR", []string{"get", text, "my", "photos"}},
		{cli.ExitUsage, "DIR is empty", []string{"get", text, ""}},
		{cli.ExitFailure, file, []string{"get", text, file}},
		{cli.ExitFailure, `"missing"`, []string{"share", "--addr", "127.0.0.1:0", "missing"}},
	} {
		clitest.Execute(t, "", c.args...).Exits(c.status, c.cause)
	}
	if left := clitest.Must(os.ReadDir(".")); len(left) > 0 {
		t.Errorf("they left %v", left)
	}
	if said := sharer.Stderr.Await(t, "did not finish"); strings.Contains(said, file) {
		t.Errorf("the sharer was told the getter's path: %s", said)
	}
}

func TestShareLeavesOutItsOwnKeyAndOutput(t *testing.T) {
	dir, inbox := filepath.Dir(clitest.TempFile(t, "theirs")), t.TempDir()
	printed := clitest.Must(os.Create(filepath.Join(dir, "a ticket")))
	defer printed.Close()
	key := filepath.Join(dir, "key")
	sharer := clitest.Start(t, nil, printed, "share", dir, "--addr", "127.0.0.1:0", "--key", key)
	sharer.Stderr.Await(t, "Sharing 1 file")
	var text []byte
	for len(text) == 0 {
		text = clitest.Must(os.ReadFile(printed.Name()))
	}
	clitest.Execute(t, "", "get", string(text), inbox).Exits(0, "2 of the sharer's", "Got 1 file")
	sharer.Interrupt()
	sharer.Exits(0, "private key", "this command's output")
	clitest.Execute(t, "", "share", key, "--addr", "127.0.0.1:0", "--key", key).Exits(1, "private key", "nothing to share")
}
