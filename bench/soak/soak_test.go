package main

import (
	"strings"
	"testing"
)

func TestTrackerCatchesBrokenPromises(t *testing.T) {
	for want, story := range map[string]func(*tracker){
		"": func(l *tracker) {
			l.accept(l.next())
			l.onFlushed(false)
			l.accept(l.next())
			l.arrive(1)
			l.onFlushed(true)
		},
		"never arrived":     func(l *tracker) { l.accept(l.next()); l.onFlushed(true) },
		"twice":             func(l *tracker) { l.accept(l.next()); l.arrive(0); l.arrive(0) },
		"Send sent nothing": func(l *tracker) { l.reportInstead(l.next()); l.arrive(0) },
		"unreported loss":   func(l *tracker) { l.accept(l.next()); l.accept(l.next()); l.arrive(1); l.onFlushed(false) },
	} {
		l := &tracker{verdict: new(verdict)}
		story(l)
		l.judge(new(tally))
		if err := l.verdict.err(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
