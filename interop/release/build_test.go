package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/missive/missive/internal/tools/releases"
)

const root = "../.."

// A version is the programs built from one tree.
type version struct {
	name          string // "old" or "new"
	peer, command string
}

var (
	present  version
	released = map[string]version{} // by commit; empty unless the suite is asked for
)

func TestMain(m *testing.M) {
	if os.Getenv("MISSIVE_TEST_RELEASE") == "" {
		m.Run()
		return
	}
	dir, err := os.MkdirTemp("", "missive-release-")
	if err == nil {
		err = buildAll(dir)
		if err == nil {
			m.Run()
		}
		os.RemoveAll(dir)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAll(dir string) error {
	all, err := releases.Load(root)
	if err != nil {
		return err
	}
	for _, release := range all {
		tree := filepath.Join(dir, release.Name, "tree")
		if err := os.CopyFS(tree, release.Files); err != nil {
			return err
		}
		released[release.Name], err = build("old", tree, filepath.Dir(tree))
		if err != nil {
			return fmt.Errorf("build against release %s: %w", release.Name, err)
		}
	}
	present, err = build("new", root, dir)
	return err
}

// build compiles a tree's command, and this folder's peer against that tree, into dir.
// The peer's files lie outside a released tree, so they cannot import its internals.
func build(name, tree, dir string) (version, error) {
	here, err := os.Getwd()
	if err != nil {
		return version{}, err
	}
	sources, _ := filepath.Glob(filepath.Join(here, "*.go"))
	sources = slices.DeleteFunc(sources, func(file string) bool { return strings.HasSuffix(file, "_test.go") })
	v := version{name, filepath.Join(dir, "peer"), filepath.Join(dir, "missive")}
	for program, source := range map[string][]string{v.peer: sources, v.command: {"./cmd/missive"}} {
		cmd := exec.Command("go", append([]string{"build", "-buildvcs=false", "-ldflags=-s -w", "-o", program}, source...)...)
		cmd.Dir, cmd.Env = tree, append(os.Environ(), "GOWORK=off")
		if out, err := cmd.CombinedOutput(); err != nil {
			return v, fmt.Errorf("go build: %w\n%s", err, out)
		}
	}
	return v, nil
}

// eachRelease runs a test for each release, which is old, against the present code.
func eachRelease(t *testing.T, test func(t *testing.T, old version)) {
	if len(released) == 0 {
		t.Skip("needs git history: run .ci/suites/release.sh")
	}
	t.Parallel()
	for commit, old := range released {
		parallel(t, commit, func(t *testing.T) { test(t, old) })
	}
}

// bothWays runs a test twice for each release: with a old and b new, and the other way round.
func bothWays(t *testing.T, test func(t *testing.T, a, b version)) {
	eachRelease(t, func(t *testing.T, old version) {
		parallel(t, "old-new", func(t *testing.T) { test(t, old, present) })
		parallel(t, "new-old", func(t *testing.T) { test(t, present, old) })
	})
}

func parallel(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t)
	})
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
