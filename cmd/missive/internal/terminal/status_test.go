package terminal

import (
	"strings"
	"testing"

	"github.com/rivo/uniseg"
)

func TestABarFitsAnyWidth(t *testing.T) {
	bar := Bar{Fraction: 0.5, Facts: "1 MiB/2 MiB", Name: strings.Repeat("猫é\n\x1b/", 20) + "end"}
	for width := range 200 {
		line := bar.render(width)
		if uniseg.StringWidth(line) > width || strings.ContainsAny(line, "\n\x1b") || width > 40 && !strings.HasSuffix(line, "end") {
			t.Errorf("in %d columns: %q", width, line)
		}
	}
}
