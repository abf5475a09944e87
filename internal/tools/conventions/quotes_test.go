package conventions

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// quoted holds, for each page, the tested files that its Go comes from.
var quoted = map[string][]string{
	"README.md":         {"examples/hello/main.go"},
	"docs/extending.md": {"examples/internal/pace/pace.go", "examples/internal/pace/pace_test.go"},
	"docs/guide.md":     {"examples/greeter/main.go", "examples/game/main.go", "example_calls_test.go", "example_server_test.go", "bench/ecosystem/grpc_test.go"},
}

func lines(t *testing.T, name string) (all []string) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("../../..", name))
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(data)) {
		line = strings.TrimSpace(line)
		if line != "" {
			all = append(all, line)
		}
	}
	return all
}

// Each block of Go must be lines of one file, in their order.
func TestPagesQuoteTestedCode(t *testing.T) {
	for name, sources := range quoted {
		page, blocks := lines(t, name), 0
		for i, line := range page {
			if line != "```go" {
				continue
			}
			blocks++
			block := page[i+1:]
			block = block[:slices.Index(block, "```")]
			if !slices.ContainsFunc(sources, func(source string) bool { return quotes(block, lines(t, source)) }) {
				t.Errorf("%s: no source has this block:\n%s", name, strings.Join(block, "\n"))
			}
		}
		if blocks == 0 {
			t.Errorf("%s has no Go", name)
		}
	}
}

func quotes(block, source []string) bool {
	for _, line := range block {
		i := slices.Index(source, line)
		if i < 0 {
			return false
		}
		source = source[i+1:]
	}
	return true
}
