package chaos

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	background   = 6 // lines of an excerpt, on each side of those about the violation
	maxErrorText = 200
)

// A line tells of one moment.
type line struct {
	note
	call int // or -1
	// rare says that it is no ordinary traffic: a fault, a line of a log, a report of
	// loss, or a call that ends or refuses work.
	rare bool
}

func (h *history) lines() []line {
	var lines []line
	add := func(at moment, call int, rare bool, text string) {
		if at.came() {
			lines = append(lines, line{note{at, text}, call, rare})
		}
	}
	for _, n := range h.notes {
		add(n.moment, -1, true, n.text)
	}
	for _, c := range h.calls {
		ends := c.method == disconnect || c.method == closeNode
		add(c.begin, c.id, ends || c.method == unhandle, fmt.Sprintf("%v calls %v", c.node, c))
		impatient := c.method == flush && c.timedOut
		add(c.end, c.id, ends || len(c.reported) > 0 && !impatient, fmt.Sprintf("%v %s #%d returns %v", c.node, c.method, c.id, c.outcome))
	}
	for _, r := range h.runs {
		add(r.begin, r.call, false, fmt.Sprintf("%v handles #%d", r.node, r.call))
		add(r.end, r.call, false, fmt.Sprintf("%v has handled #%d%v", r.node, r.call, r.stream))
	}
	slices.SortFunc(lines, func(a, b line) int { return cmp.Compare(a.seq, b.seq) })
	return lines
}

func (l line) String() string { return fmt.Sprintf("%11.6fs %s\n", l.at.Seconds(), l.text) }

func (h *history) String() string {
	var text strings.Builder
	for _, l := range h.lines() {
		text.WriteString(l.String())
	}
	return text.String()
}

// excerpt tells of a violation's calls, with a star, and of what was rare around them.
func (h *history) excerpt(v violation) string {
	own := func(l line) bool { return slices.Contains(v.calls, l.call) }
	lines := slices.DeleteFunc(h.lines(), func(l line) bool { return !l.rare && !own(l) })
	var text strings.Builder
	next := 0
	for i, l := range lines {
		if !slices.ContainsFunc(lines[max(0, i-background):min(len(lines), i+background+1)], own) {
			continue
		}
		if i > next {
			fmt.Fprintf(&text, "%14s (%d lines)\n", "...", i-next)
		}
		next = i + 1
		mark := "  "
		if own(l) {
			mark = "* "
		}
		text.WriteString(mark + l.String())
	}
	return text.String()
}

func (c call) String() string {
	words := []string{fmt.Sprintf("%s #%d", c.method, c.id), c.protocol, string(c.mode), string(c.task), string(c.need)}
	if c.channel != 0 {
		words = append(words, fmt.Sprint("on channel #", c.channel))
	}
	if c.size > 0 {
		words = append(words, fmt.Sprintf("%d bytes", c.size))
	}
	words = append(words, fmt.Sprint("within ", (c.deadline-c.begin.at).Round(time.Microsecond)))
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), ", ")
}

func (o outcome) String() string {
	text := fmt.Sprintf("%.*s", maxErrorText, strings.ReplaceAll(cmp.Or(o.err, "nil"), "\n", "; "))
	if len(o.reported) > 0 {
		text = fmt.Sprintf("%v: %s", slices.Compact(slices.Sorted(slices.Values(o.reported))), text)
	}
	return text + o.stream.String()
}

func (e streamEnd) String() string {
	if e == (streamEnd{}) {
		return ""
	}
	return fmt.Sprintf(" (wrote %d, closed %t; read %d, EOF %t, garbled %t)", e.written, e.closed, e.read, e.eof, e.garbled)
}
