package main

import (
	"strings"
	"testing"
)

func TestLedgerCatchesBrokenPromises(t *testing.T) {
	for want, story := range map[string]func(*ledger){
		"":                  func(l *ledger) { l.accept(l.next()); l.settle(false); l.accept(l.next()); l.arrive(1); l.settle(true) },
		"never arrived":     func(l *ledger) { l.accept(l.next()); l.settle(true) },
		"twice":             func(l *ledger) { l.accept(l.next()); l.arrive(0); l.arrive(0) },
		"Send sent nothing": func(l *ledger) { l.reportInstead(l.next()); l.arrive(0) },
		"unreported loss":   func(l *ledger) { l.accept(l.next()); l.accept(l.next()); l.arrive(1); l.settle(false) },
	} {
		l := &ledger{verdict: new(verdict)}
		story(l)
		l.judge(new(tally))
		if err := l.verdict.err(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
