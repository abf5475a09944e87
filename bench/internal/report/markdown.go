package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/missive/missive/bench/internal/stats"
)

// Markdown draws a table for each measure, then one of the targets that were
// measured. Ratios are to the first of references that a table has.
func (r Results) Markdown(targets []Target, references ...string) string {
	var b strings.Builder
	for _, t := range r {
		t.markdown(&b, references)
	}
	r.markdownTargets(&b, targets)
	return b.String()
}

func (t Table) markdown(b *strings.Builder, references []string) {
	fmt.Fprintf(b, "### %s\n\n", t.Title)
	header := []string{"Peer", "Median, " + t.Unit, "Range"}
	reference, compared := t.reference(references)
	if compared {
		header = append(header, "Ratio to "+reference.Peer+" "+intervalHeading)
	}
	rows := [][]string{header}
	for _, s := range t.Series {
		row := make([]string, len(header))
		rows = append(rows, row)
		row[0] = s.Peer
		if len(s.Samples) == 0 {
			row[1] = string(Failed)
			continue
		}
		row[1] = Number(stats.Median(s.Samples))
		if len(s.Samples) > 1 {
			row[2] = Number(slices.Min(s.Samples)) + " to " + Number(slices.Max(s.Samples))
		}
		if compared && s.Peer != reference.Peer {
			row[3] = estimate(stats.Ratio(s.Samples, reference.Samples))
		}
	}
	b.WriteString(Grid(rows) + "\n")
}

func (t Table) reference(peers []string) (Series, bool) {
	for _, peer := range peers {
		if s := (Results{t}).series(t.Name, peer); len(s.Samples) > 0 {
			return s, !t.Minor
		}
	}
	return Series{}, false
}

func (r Results) markdownTargets(b *strings.Builder, targets []Target) {
	rows := [][]string{{"Work", "Peer", "Target", "Measured " + intervalHeading, "Verdict"}}
	met := 0
	for _, t := range targets {
		e, verdict := r.Judge(t)
		if verdict == NotMeasured {
			continue
		}
		if verdict == Met || verdict == MetInNoise {
			met++
		}
		rows = append(rows, []string{t.Measure, t.Peer, r.goal(t), estimate(e), string(verdict)})
	}
	measured := len(rows) - 1
	if measured == 0 {
		return
	}
	fmt.Fprintf(b, "### Targets\n\n%s\n%d met, %d not met, %d not measured.\n",
		Grid(rows), met, measured-met, len(targets)-measured)
}

func (r Results) goal(t Target) string {
	bound := "≥ " + strconv.FormatFloat(t.AtLeast, 'g', 3, 64)
	if t.AtMost != 0 {
		bound = "≤ " + strconv.FormatFloat(t.AtMost, 'g', 3, 64)
	}
	if t.isRatio() {
		return bound + " × " + strings.TrimSpace(t.Against+" "+t.AgainstMeasure)
	}
	return bound + " " + r[r.index(t.Measure)].Unit
}

var intervalHeading = fmt.Sprintf("(%g%% interval)", 100*stats.Confidence)

func estimate(e stats.Estimate) string {
	switch e.Runs {
	case 0:
		return ""
	case 1:
		return Number(e.Value)
	}
	// No measure is negative, whatever a symmetric interval says.
	return fmt.Sprintf("%s (%s to %s)", Number(e.Value), Number(max(e.Low, 0)), Number(e.High))
}

// Number writes v to three significant digits, without an exponent.
func Number(v float64) string {
	if v == 0 {
		return "0"
	}
	decimals := 2 - int(math.Floor(math.Log10(math.Abs(v))))
	return strconv.FormatFloat(v, 'f', max(decimals, 0), 64)
}

// Grid draws a Markdown table whose first row is its header. Columns are
// padded, so that it also reads well in a terminal.
func Grid(rows [][]string) string {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], len([]rune(cell)))
		}
	}
	rule := make([]string, len(widths))
	for i, w := range widths {
		rule[i] = strings.Repeat("-", w)
	}
	var b strings.Builder
	for _, row := range slices.Concat(rows[:1], [][]string{rule}, rows[1:]) {
		for i, cell := range row {
			fmt.Fprintf(&b, "| %-*s ", widths[i], cell)
		}
		b.WriteString("|\n")
	}
	return b.String()
}
