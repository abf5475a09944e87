// Package stats summarises noisy measurements.
package stats

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"
)

// Confidence is the probability that an [Estimate]'s interval covers the true value.
const Confidence = 0.95

// An Estimate is a value and its confidence interval. One run gives no
// interval: Low and High are then infinite.
type Estimate struct {
	Value, Low, High float64
	Runs             int
}

// Quantile returns the least sample that the fraction q of the samples do not
// exceed. There must be at least one.
func Quantile(samples []float64, q float64) float64 {
	return stat.Quantile(q, stat.Empirical, slices.Sorted(slices.Values(samples)), nil)
}

// Median returns the middle sample, or the mean of the middle two. There must
// be at least one.
func Median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Mean estimates the mean, with Student's interval.
func Mean(samples []float64) Estimate {
	n := float64(len(samples))
	mean, deviation := stat.MeanStdDev(samples, nil)
	margin := math.Inf(1)
	if n > 1 {
		t := distuv.StudentsT{Sigma: 1, Nu: n - 1}.Quantile((1 + Confidence) / 2)
		margin = t * stat.StdErr(deviation, n)
	}
	return Estimate{Value: mean, Low: mean - margin, High: mean + margin, Runs: len(samples)}
}

// Ratio estimates a/b as the geometric mean of a[i]/b[i]. Samples of the same
// index must have been taken close together, so that whatever slowed both
// cancels out. Samples without a partner are left out.
func Ratio(a, b []float64) Estimate {
	logs := make([]float64, min(len(a), len(b)))
	for i := range logs {
		logs[i] = math.Log(a[i] / b[i])
	}
	e := Mean(logs)
	return Estimate{Value: math.Exp(e.Value), Low: math.Exp(e.Low), High: math.Exp(e.High), Runs: e.Runs}
}
