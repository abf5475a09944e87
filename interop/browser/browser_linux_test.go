// Package browser runs the JavaScript client's browser tests and benchmarks, in network namespaces.
// Start it with .ci/suites/browser.sh.
package browser

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/missive/missive/internal/test/netns"
)

// TestChromium runs each file in a namespace of its own, with a second one 20 ms away.
func TestChromium(t *testing.T) {
	if os.Getenv("MISSIVE_TEST_BROWSER") == "" {
		t.Skip("needs root, Node.js and Chromium: run .ci/suites/browser.sh")
	}
	for _, pattern := range []string{"test/browser/*.test.js", "bench/*.bench.js"} {
		files, err := filepath.Glob("../../js/" + pattern)
		if err != nil || len(files) == 0 {
			t.Fatalf("no files match %s: %v", pattern, err)
		}
		for _, file := range files {
			t.Run(filepath.Base(file), func(t *testing.T) {
				near, far := netns.New(t), netns.New(t)
				netns.NewDelayLine(20*time.Millisecond, far, "down0", near, "up0")
				far.Route("down0", near, "10.0.1")
				node := near.Command("node", "--test-reporter=spec", file)
				node.Env = append(os.Environ(), "MISSIVE_FAR_HOST=10.0.1.1", "MISSIVE_FAR_PREFIX="+strings.Join(far.Command().Args, " "))
				node.Stdout = t.Output()
				node.Stderr = node.Stdout
				if err := node.Run(); err != nil {
					t.Error(err)
				}
			})
		}
	}
}
