package clitest

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// TempFile returns the path of a new file that holds content.
func TempFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// Only keeps those comma-separated parts of an address that contain a text, such as "/udp/".
func Only(addr, text string) string {
	parts := slices.DeleteFunc(strings.Split(addr, ","), func(part string) bool { return !strings.Contains(part, text) })
	return strings.Join(parts, ",")
}

// Must returns v, and panics on an error.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
