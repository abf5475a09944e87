package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/missive/missive/internal/tools/releases"
)

// newRepository makes an empty module, in a repository of its own, the working directory.
func newRepository(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("needs git")
	}
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "GIT_") { // as in a hook
			t.Setenv(name, "")
			os.Unsetenv(name)
		}
	}
	dir := t.TempDir()
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	t.Setenv("GIT_CEILING_DIRECTORIES", filepath.Dir(dir))
	t.Chdir(dir)
	git(t, "init")
	write(t, "go.mod", "module example.com/m\ngo 1.26\n")
}

func git(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.Command("git", append([]string{"-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("git %s: %v: %s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func write(t *testing.T, name, text string) {
	t.Helper()
	if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

// export makes the module export just the given variables.
func export(t *testing.T, names string) { write(t, "m.go", "package m\nvar "+names+" int\n") }

// commit records the API with no regard for releases, and returns the commit's hash.
func commit(t *testing.T) string {
	t.Helper()
	wantFailure(t, check(nil, true, true), "")
	git(t, "add", "--all")
	git(t, "commit", "--allow-empty", "--message", "Change")
	return git(t, "rev-parse", "HEAD")
}

// wantFailure wants an error that contains text, or none if that is empty.
func wantFailure(t *testing.T, err error, text string) {
	t.Helper()
	if (err == nil) != (text == "") || err != nil && !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want %q", err, text)
	}
}

func TestForceCannotHideABreak(t *testing.T) {
	newRepository(t)
	export(t, "First, Kept")
	first := commit(t)
	export(t, "First, Second, Kept")
	second := commit(t)
	write(t, releases.ListFile, "# a comment\r\n"+first+"\r\n\r\n"+second)

	export(t, "First, Second, Unreleased, Kept")
	wantFailure(t, run(true, false), "")
	export(t, "First, Second, Kept")
	wantFailure(t, run(false, false), "Unreleased: removed")
	wantFailure(t, run(true, true), "")
	wantFailure(t, run(false, false), "")

	export(t, "First, Kept")
	wantFailure(t, run(true, true), "release "+second[:7]+":\n\texample.com/m.Second: removed")
	if changes := git(t, "diff", recordFile); changes != "" {
		t.Fatalf("a refused -force changed the record:\n%s", changes)
	}

	export(t, "Second, Kept")
	commit(t) // the record now agrees with the broken code
	wantFailure(t, run(false, false), "release "+first[:7]+":\n\texample.com/m.First: removed")
}

func TestReleasesThatCannotBeRead(t *testing.T) {
	newRepository(t)
	export(t, "Kept")
	released := commit(t)
	wantFailure(t, run(false, false), releases.ListFile)
	for list, failure := range map[string]string{
		"# nothing\n":           "names no release",
		"\nHEAD\n":              `releases.txt:2: "HEAD" is not a commit's full hash`,
		strings.Repeat("1", 40): "cannot read release 1111111",
	} {
		write(t, releases.ListFile, list)
		wantFailure(t, run(false, false), failure)
	}

	write(t, releases.ListFile, released)
	commit(t)
	git(t, "clone", "--no-local", "--depth", "1", ".", "clone")
	t.Chdir("clone")
	wantFailure(t, run(false, false), "git fetch --unshallow")
	git(t, "fetch", "--unshallow")
	wantFailure(t, run(false, false), "")

	os.RemoveAll(".git")
	os.RemoveAll("../.git")
	wantFailure(t, run(false, false), "a clone with its history")
}
