package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/missive/missive/cmd/missive/internal/clitest"
)

func TestDemo(t *testing.T) {
	out := clitest.Execute(t, "", "demo", clitest.TempFile(t, string(randomBytes(1<<20)))).Exits(0)
	for text, want := range map[string]int{"checksum matches": 12, "route: ": 12, "B/s, ": 12, "Every guarantee held": 1} {
		if got := strings.Count(out, text); got != want {
			t.Errorf("%q appears %d times, want %d:\n%s", text, got, want, out)
		}
	}
	_, lossy, _ := strings.Cut(out, "losing")
	if !regexp.MustCompile(`unreliable, unordered +\d{3} of 1024`).MatchString(lossy) {
		t.Errorf("the lossy link lost nothing, or nearly all:\n%s", out)
	}
}

func TestDemoOfTheBuiltInSample(t *testing.T) {
	if out := clitest.Execute(t, "", "demo").Exits(0); !strings.Contains(out, "a built-in sample (8 MiB") || !strings.Contains(out, "8192 of 8192 arrived") {
		t.Error(out)
	}
}

func TestDemoOfAnEmptyFile(t *testing.T) {
	if out := clitest.Execute(t, "", "demo", clitest.TempFile(t, "")).Exits(0); !strings.Contains(out, "1 of 1 arrived") {
		t.Error(out)
	}
}
