package chaos

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	// An excerpt has so many lines of background before each line about the violation's
	// own calls, and so many after.
	linesBefore, linesAfter = 10, 4
	maxErrorText            = 200
)

// excerpt tells of a violation's calls, with a star, and of what went on around them:
// faults, connections, reports of loss, and calls that end or refuse work.
func (h *history) excerpt(v violation) string {
	type line struct {
		note
		own bool
	}
	var lines []line
	add := func(at moment, own bool, text string) {
		if at.came() {
			lines = append(lines, line{note{at, text}, own})
		}
	}
	for _, n := range h.notes {
		add(n.moment, false, n.text)
	}
	for _, c := range h.calls {
		own := slices.Contains(v.calls, c.id)
		if own || c.method == disconnect || c.method == closeNode || c.method == unhandle {
			add(c.begin, own, fmt.Sprintf("%v calls %v", c.node, c))
		} else if len(c.reported) == 0 {
			continue
		}
		add(c.end, own, fmt.Sprintf("%v %s #%d returns %v", c.node, c.method, c.id, c.outcome))
	}
	for _, r := range h.runs {
		if slices.Contains(v.calls, r.call) {
			add(r.begin, true, fmt.Sprintf("%v handles #%d", r.node, r.call))
			add(r.end, true, fmt.Sprintf("%v has handled #%d%v", r.node, r.call, r.stream))
		}
	}
	slices.SortFunc(lines, func(a, b line) int { return cmp.Compare(a.seq, b.seq) })

	var text strings.Builder
	next := 0
	for i, l := range lines {
		near := lines[max(0, i-linesAfter):min(len(lines), i+linesBefore+1)]
		if !slices.ContainsFunc(near, func(l line) bool { return l.own }) {
			continue
		}
		if i > next {
			fmt.Fprintf(&text, "%14s (%d lines)\n", "...", i-next)
		}
		next = i + 1
		mark := ' '
		if l.own {
			mark = '*'
		}
		fmt.Fprintf(&text, "%c %11.6fs %s\n", mark, l.at.Seconds(), l.text)
	}
	return text.String()
}

func (c call) String() string {
	words := []string{fmt.Sprintf("%s #%d", c.method, c.id), c.protocol, string(c.mode), string(c.task), string(c.need)}
	if c.size > 0 {
		words = append(words, fmt.Sprintf("%d bytes", c.size))
	}
	words = append(words, fmt.Sprint("within ", (c.deadline-c.begin.at).Round(time.Microsecond)))
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), ", ")
}

func (o outcome) String() string {
	text := fmt.Sprintf("%.*s", maxErrorText, strings.ReplaceAll(cmp.Or(o.err, "nil"), "\n", "; "))
	if len(o.reported) > 0 {
		text = fmt.Sprintf("%v: %s", o.reported, text)
	}
	return text + o.stream.String()
}

func (e streamEnd) String() string {
	if e == (streamEnd{}) {
		return ""
	}
	return fmt.Sprintf(" (wrote %d, closed %t; read %d, EOF %t, garbled %t)", e.written, e.closed, e.read, e.eof, e.garbled)
}
