package main

import (
	"runtime"
	"strings"
	"testing"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/clitest"
)

func TestMain(m *testing.M) { clitest.Main(m, newRootCommand) }

func TestEveryCommandHasHelp(t *testing.T) {
	for _, cmd := range newRootCommand().Commands() {
		help := clitest.Execute(t, "", cmd.Name(), "--help").Exits(0)
		if cmd.Short == "" || !strings.Contains(help, "missive "+cmd.Name()) {
			t.Errorf("%s has no help: %s", cmd.Name(), help)
		}
	}
}

func TestHelpGroupsTheCommandsBySubject(t *testing.T) {
	listed := map[string]string{}
	for section := range strings.SplitSeq(clitest.Execute(t, "", "--help").Exits(0), "\n\n") {
		heading, rows, _ := strings.Cut(section, ":\n")
		for row := range strings.Lines(rows) {
			listed[heading] += " " + strings.Fields(row)[0]
		}
	}
	for heading, want := range map[string]string{
		"Files":               " get share",
		"Messages":            " demo listen pipe request send",
		"Diagnostics":         " identify peers perf ping route",
		"NAT and tunnels":     " relay tunnel",
		"Mesh":                " mesh",
		"Interledger":         " account balance connector ledger pay quote receive transfers",
		"Additional Commands": " completion help id version",
	} {
		if listed[heading] != want {
			t.Errorf("%s has%s, want%s", heading, listed[heading], want)
		}
	}
}

func TestVersion(t *testing.T) {
	command, flag := clitest.Execute(t, "", "version").Exits(0), clitest.Execute(t, "", "--version").Exits(0)
	if command != flag || !strings.HasPrefix(command, "missive version ") || !strings.Contains(command, runtime.Version()) {
		t.Errorf("got %q and %q", command, flag)
	}
}

func TestCompletion(t *testing.T) {
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		if script := clitest.Execute(t, "", "completion", shell).Exits(0); !strings.Contains(script, shell+" completion") {
			t.Errorf("%s: %.200q", shell, script)
		}
	}
}

func TestMistakesNameTheirCause(t *testing.T) {
	const id = "12D3KooWD3eckifWpRn9wQpMG9R9hX3sD158z7EqHWmweQAJU5SA"
	const addr = "/ip4/127.0.0.1/tcp/1/p2p/" + id // never dialled
	for _, c := range []struct {
		status int
		cause  string
		args   []string
	}{
		{cli.ExitUsage, "unknown command", []string{"sned"}},
		{cli.ExitUsage, `unknown command "tcsh"`, []string{"completion", "tcsh"}},
		{cli.ExitUsage, "unknown flag", []string{"listen", "--port", "1"}},
		{cli.ExitUsage, "missive send --help", []string{"send"}},
		{cli.ExitUsage, "need --lines", []string{"send", addr, "--unreliable"}},
		{cli.ExitUsage, "need --lines", []string{"send", addr, "--unordered"}},
		{cli.ExitUsage, "/p2p/", []string{"send", "/ip4/127.0.0.1/tcp/1"}},
		{cli.ExitUsage, "/p2p/", []string{"route", "127.0.0.1:1"}},
		{cli.ExitUsage, "not where", []string{"request", "/p2p/" + id}},
		{cli.ExitUsage, "--allow is empty", []string{"listen", "--allow", ""}},
		{cli.ExitUsage, "not a peer id", []string{"listen", "--allow", "alice"}},
		{cli.ExitUsage, "--addr is empty", []string{"listen", "--addr", " "}},
		{cli.ExitUsage, "--key is empty", []string{"listen", "--key", ""}},
		{cli.ExitUsage, "a name is", []string{"listen", "--protocol", ""}},
		{cli.ExitUsage, "such as 500ms", []string{"ping", addr, "--timeout", "5"}},
		{cli.ExitUsage, "above zero", []string{"request", addr, "--timeout", "0s"}},
		{cli.ExitUsage, "--upload has no effect", []string{"perf", "--serve", "--upload", "1MB"}},
		{cli.ExitUsage, "--allow has no effect", []string{"perf", addr, "--allow", id}},
		{cli.ExitUsage, "needs --key", []string{"id"}},
		{cli.ExitFailure, "127.0.0.1:99999", []string{"listen", "--addr", "127.0.0.1:99999"}},
		{cli.ExitFailure, "is a directory", []string{"send", addr, t.TempDir()}},
		{cli.ExitFailure, "missing.txt", []string{"demo", "missing.txt"}},
	} {
		clitest.Execute(t, "", c.args...).Exits(c.status, c.cause)
	}
}
