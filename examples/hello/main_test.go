package main

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func Example() {
	main()
	// Output: hello, Alice
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func lines(text string) (all []string) {
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if line != "" {
			all = append(all, line)
		}
	}
	return all
}

func TestTheREADMEQuotesThisProgram(t *testing.T) {
	_, rest, _ := strings.Cut(read(t, "../../README.md"), "```go")
	snippet, _, _ := strings.Cut(rest, "```")
	if len(lines(snippet)) == 0 {
		t.Fatal("the README has no Go snippet")
	}
	program := lines(read(t, "main.go"))
	for _, line := range lines(snippet) {
		i := slices.Index(program, line)
		if i < 0 {
			t.Fatalf("main.go does not go on as the README does, with: %s", line)
		}
		program = program[i+1:]
	}
}
