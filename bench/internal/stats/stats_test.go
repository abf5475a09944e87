package stats

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestQuantiles(t *testing.T) {
	hundred := make([]float64, 100)
	for i := range hundred {
		hundred[i] = float64(100 - i)
	}
	if got := Quantile(hundred, 0.99); got != 99 {
		t.Errorf("p99 of 1 to 100 = %v", got)
	}
	if got := Median(hundred); got != 50.5 {
		t.Errorf("median of 1 to 100 = %v", got)
	}
	if got := Median([]float64{9, 1, 4}); got != 4 {
		t.Errorf("median of 9, 1, 4 = %v", got)
	}
	if hundred[0] != 100 {
		t.Error("the caller's samples were reordered")
	}
}

func TestMeanAgreesWithTheTables(t *testing.T) {
	// The standard error is √½, and t for four degrees of freedom is 2.776.
	e := Mean([]float64{1, 2, 3, 4, 5})
	if e.Value != 3 || math.Abs(e.Low-1.037) > 0.001 || math.Abs(e.High-4.963) > 0.001 {
		t.Errorf("got %+v", e)
	}
}

func TestOneRunGivesNoInterval(t *testing.T) {
	e := Ratio([]float64{6, 100}, []float64{3})
	if math.Abs(e.Value-2) > 1e-9 || e.Low != 0 || !math.IsInf(e.High, 1) || e.Runs != 1 {
		t.Errorf("got %+v", e)
	}
}

func TestRatioCoversTheTruthAndCancelsSharedNoise(t *testing.T) {
	const trials, truth = 2000, 1.5
	rng := rand.New(rand.NewPCG(1, 2))
	covered := 0
	for range trials {
		var a, b []float64
		for range 6 {
			machine := math.Exp(rng.NormFloat64())
			a = append(a, truth*machine*math.Exp(0.02*rng.NormFloat64()))
			b = append(b, machine*math.Exp(0.02*rng.NormFloat64()))
		}
		e := Ratio(a, b)
		if e.High/e.Low > 1.25 {
			t.Fatalf("shared noise widened the interval: %+v", e)
		}
		if e.Low <= truth && truth <= e.High {
			covered++
		}
	}
	if share := float64(covered) / trials; math.Abs(share-Confidence) > 0.02 {
		t.Errorf("the interval covered the truth in %.1f%% of trials", 100*share)
	}
}
