package report

import (
	"cmp"

	"github.com/missive/missive/bench/internal/stats"
)

// A Target bounds a peer's figure, or its ratio to another figure. It sets
// either AtLeast or AtMost.
type Target struct {
	Measure, Peer string

	// Against and AgainstMeasure name the figure to divide by; each defaults to
	// the target's own. With neither, the bound is in the measure's unit.
	Against, AgainstMeasure string

	AtLeast, AtMost float64
}

// A Verdict says how a target fared.
type Verdict string

// A verdict is "within noise" when the confidence interval spans the bound.
const (
	Met           Verdict = "met"
	MetInNoise    Verdict = "met, within noise"
	Missed        Verdict = "**missed**"
	MissedInNoise Verdict = "**missed**, within noise"
	Failed        Verdict = "**failed to run**"
	NotMeasured   Verdict = "not measured"
)

func (t Target) isRatio() bool { return t.Against != "" || t.AgainstMeasure != "" }

func (t Target) allows(v float64) bool {
	if t.AtMost != 0 {
		return v <= t.AtMost
	}
	return v >= t.AtLeast
}

// Judge holds the results against a target. A single run has no interval, and
// is taken at its word.
func (r Results) Judge(t Target) (stats.Estimate, Verdict) {
	own := r.series(t.Measure, t.Peer)
	other := r.series(cmp.Or(t.AgainstMeasure, t.Measure), cmp.Or(t.Against, t.Peer))
	if own.Failure != "" || other.Failure != "" {
		return stats.Estimate{}, Failed
	}
	if len(own.Samples) == 0 || len(other.Samples) == 0 {
		return stats.Estimate{}, NotMeasured
	}
	e := stats.Mean(own.Samples)
	if t.isRatio() {
		e = stats.Ratio(own.Samples, other.Samples)
	}
	noisy := e.Runs > 1 && t.allows(e.Low) != t.allows(e.High)
	switch met := t.allows(e.Value); {
	case met && noisy:
		return e, MetInNoise
	case met:
		return e, Met
	case noisy:
		return e, MissedInNoise
	default:
		return e, Missed
	}
}
