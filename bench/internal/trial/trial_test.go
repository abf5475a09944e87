package trial

import (
	"context"
	"errors"
	"flag"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/missive/missive/bench/internal/report"
)

// run runs a suite of two works, and returns who took a turn, in order.
func run(t *testing.T, args ...string) (turns []string, out string, err error) {
	t.Helper()
	work := func(name string) Work {
		return Work{
			Name:     name,
			Measures: []report.Measure{{Name: name, Title: "Work " + name}},
			Peers:    []string{"a", "b", "flaky"},
			Run: func(_ context.Context, r Run) ([]float64, error) {
				turns = append(turns, r.Peer)
				if r.Peer == "flaky" && r.Round == 1 {
					return nil, errors.New("broke")
				}
				return []float64{77}, nil
			},
		}
	}
	fs := flag.NewFlagSet("", flag.ContinueOnError)
	o := Flags(fs, 3, time.Second)
	if err := fs.Parse(args); err != nil {
		t.Fatal(err)
	}
	var b strings.Builder
	err = Suite{Works: []Work{work("x"), work("y")}}.Run(t.Context(), o, &b, io.Discard)
	return turns, b.String(), err
}

func TestRoundsAlternateAndAFailureIsReported(t *testing.T) {
	turns, out, err := run(t, "-works", "x")
	if want := []string{"a", "b", "flaky", "flaky", "b", "a", "a", "b"}; !slices.Equal(turns, want) {
		t.Errorf("turns %v, want %v", turns, want)
	}
	if err == nil || err.Error() != "x, flaky: broke" {
		t.Errorf("error %v", err)
	}
	if !strings.Contains(out, string(report.Failed)) || !strings.Contains(out, "77.0") || strings.Contains(out, "Work y") {
		t.Errorf("report:\n%s", out)
	}
}

func TestKeptPartsMakeOneReport(t *testing.T) {
	keep := filepath.Join(t.TempDir(), "samples.json")
	for _, work := range []string{"x", "y"} {
		if _, _, err := run(t, "-works", work, "-peers", "^a$", "-keep", keep); err != nil {
			t.Fatal(err)
		}
	}
	turns, out, err := run(t, "-runs", "0", "-keep", keep)
	if err != nil || len(turns) > 0 || strings.Count(out, "| a ") != 2 {
		t.Errorf("turns %v, error %v, report:\n%s", turns, err, out)
	}
}

func TestOptionsThatMeasureNothingAreRefused(t *testing.T) {
	for _, args := range [][]string{{"-works", "z"}, {"-peers", "z"}, {"-runs", "0"}, {"-time", "0"}} {
		if _, _, err := run(t, args...); err == nil || !strings.Contains(err.Error(), "-") {
			t.Errorf("%v: error %v", args, err)
		}
	}
}

func TestCheckFindsATargetWithNoWork(t *testing.T) {
	s := Suite{
		Works:   []Work{{Measures: []report.Measure{{Name: "x"}}, Peers: []string{"a"}}},
		Targets: []report.Target{{Measure: "x", Peer: "a", AtLeast: 5}},
	}
	if err := s.Check(); err != nil {
		t.Error(err)
	}
	s.Targets[0].Against = "b"
	if s.Check() == nil {
		t.Error("a ratio to a peer that does not run was accepted")
	}
}

func TestAnUnavailableWorkIsLeftOutWithItsReason(t *testing.T) {
	s := Suite{Works: []Work{{
		Name: "x", Measures: []report.Measure{{Name: "x"}}, Peers: []string{"a"},
		Unavailable: func(context.Context) error { return errors.New("it needs root") },
		Run:         func(context.Context, Run) ([]float64, error) { return nil, errors.New("it ran") },
	}}}
	var out strings.Builder
	err := s.Run(t.Context(), Flags(flag.NewFlagSet("", flag.ContinueOnError), 1, time.Second), &out, io.Discard)
	if err != nil || !strings.Contains(out.String(), "x is left out: it needs root") {
		t.Errorf("error %v, report:\n%s", err, &out)
	}
}
