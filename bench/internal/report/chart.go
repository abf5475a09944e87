package report

import (
	"fmt"
	"html"
	"slices"
	"strings"

	"github.com/missive/missive/bench/internal/stats"
)

// The chart's geometry, in pixels.
const (
	panelWidth = 470
	labelWidth = 150
	barsWidth  = 255
	lineHeight = 17
	margin     = 14
)

// SVG draws a panel of bars for each measure, in two columns. A bar is a
// peer's median and a whisker its range. Missive's bars stand out.
func (r Results) SVG() string {
	var panels strings.Builder
	var heights [2]int
	for _, t := range r {
		if t.Minor {
			continue
		}
		column := 0
		if heights[1] < heights[0] {
			column = 1
		}
		fmt.Fprintf(&panels, "<g transform=\"translate(%d %d)\">\n", margin+column*panelWidth, margin+heights[column])
		heights[column] += t.panel(&panels) + margin
		panels.WriteString("</g>\n")
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, 2*(panelWidth+margin), max(heights[0], heights[1])+margin, panels.String())
}

// panel draws the table at the origin and returns its height.
func (t Table) panel(b *strings.Builder) int {
	better := "higher"
	if t.LowerIsBetter {
		better = "lower"
	}
	fmt.Fprintf(b, "<text y=\"12\" font-weight=\"bold\" font-size=\"13\">%s</text>\n", html.EscapeString(t.Title))
	fmt.Fprintf(b, "<text y=\"28\" fill=\"#59636e\">%s, %s is better</text>\n", html.EscapeString(t.Unit), better)

	longest := 0.0
	for _, s := range t.Series {
		for _, v := range s.Samples {
			longest = max(longest, v)
		}
	}
	x := func(v float64) float64 {
		if longest == 0 {
			return labelWidth
		}
		return labelWidth + barsWidth*v/longest
	}
	y := 36
	for _, s := range t.Series {
		fmt.Fprintf(b, "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">%s</text>\n", labelWidth-6, y+11, html.EscapeString(s.Peer))
		figure, end := "failed", x(0)
		if len(s.Samples) > 0 {
			median := stats.Median(s.Samples)
			figure, end = Number(median), x(slices.Max(s.Samples))
			fmt.Fprintf(b, "<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"13\" fill=\"%s\"/>\n", labelWidth, y, x(median)-x(0), colour(s.Peer))
			fmt.Fprintf(b, "<path d=\"M%.1f %d.5H%.1f\" stroke=\"#1f2328\"/>\n", x(slices.Min(s.Samples)), y+6, end)
		}
		fmt.Fprintf(b, "<text x=\"%.1f\" y=\"%d\">%s</text>\n", end+5, y+11, figure)
		y += lineHeight
	}
	return y
}

func colour(peer string) string {
	switch {
	case strings.HasPrefix(peer, "missive"):
		return "#2f81f7"
	case strings.HasPrefix(peer, "floor"):
		return "#dfe3e8"
	default:
		return "#9aa4af"
	}
}
