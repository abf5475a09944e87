// Package trial runs works for several peers in interleaved rounds, so that
// their samples can be paired, and gives every suite the same command line.
package trial

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/missive/missive/bench/internal/report"
)

// A Work is one job, done by each of several peers.
type Work struct {
	Name     string
	Measures []report.Measure
	Peers    []string
	MaxRuns  int // if not zero, caps the rounds of a slow work whose figures hardly vary

	// Unavailable, if set, returns the reason when this machine cannot do the work.
	Unavailable func(ctx context.Context) error

	// Run does the job once and returns a figure for each of Measures. It leaves
	// nothing running.
	Run func(ctx context.Context, r Run) ([]float64, error)
}

// A Run is one peer's turn at a work.
type Run struct {
	Peer  string
	Round int           // from 0; the seed, for a work that needs one
	Time  time.Duration // how long to measure for
}

// tables lays out the work's results, with the same samples in every series.
func (w Work) tables(samples []float64) report.Results {
	results := make(report.Results, len(w.Measures))
	for m, measure := range w.Measures {
		results[m].Measure = measure
		for _, peer := range w.Peers {
			results[m].Series = append(results[m].Series, report.Series{Peer: peer, Samples: samples})
		}
	}
	return results
}

// measure takes turns among the work's peers, in alternating direction so that
// a drift in the machine's speed favours nobody. A peer that fails once loses
// its samples and sits out the other rounds.
func (w Work) measure(ctx context.Context, runs int, each time.Duration, progress io.Writer) (report.Results, error) {
	if w.MaxRuns > 0 {
		runs = min(runs, w.MaxRuns)
	}
	results := w.tables(nil)
	var failures []error
	start := time.Now()
	fmt.Fprintf(progress, "%-12s ", w.Name)
	for round := range runs {
		turns := slices.All(w.Peers)
		if round%2 == 1 {
			turns = slices.Backward(w.Peers)
		}
		for p, peer := range turns {
			if results[0].Series[p].Failure != "" {
				continue
			}
			figures, err := w.once(ctx, Run{Peer: peer, Round: round, Time: each})
			if err != nil {
				failures = append(failures, fmt.Errorf("%s, %s: %w", w.Name, peer, err))
			}
			for m := range results {
				if s := &results[m].Series[p]; err != nil {
					s.Samples, s.Failure = nil, err.Error()
				} else {
					s.Samples = append(s.Samples, figures[m])
				}
			}
		}
		fmt.Fprint(progress, ".")
	}
	fmt.Fprintf(progress, " %.1f s\n", time.Since(start).Seconds())
	return results, errors.Join(failures...)
}

// once runs on a collected heap, under labels that pprof's -tagfocus can pick.
func (w Work) once(ctx context.Context, r Run) (figures []float64, err error) {
	runtime.GC()
	pprof.Do(ctx, pprof.Labels("work", w.Name, "peer", r.Peer), func(ctx context.Context) {
		figures, err = w.Run(ctx, r)
	})
	return figures, err
}
