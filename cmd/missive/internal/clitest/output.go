package clitest

import (
	"bytes"
	"strings"
	"sync"
	"testing"
	"time"
)

// An Output is a stream that a test may read while a command writes it.
type Output struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (o *Output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(b)
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}

// Await waits until the output holds text, and returns all of it.
func (o *Output) Await(t *testing.T, text string) string {
	t.Helper()
	for start := time.Now(); !strings.Contains(o.String(), text); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > 20*time.Second {
			t.Fatalf("no %q in %.500q", text, o.String())
		}
	}
	return o.String()
}
