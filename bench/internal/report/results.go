// Package report holds measurements, judges them against targets, and draws
// them as Markdown tables and an SVG chart.
package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
)

// A Measure is one quantity, taken of several peers.
type Measure struct {
	Name          string // how targets refer to it
	Title         string
	Unit          string
	LowerIsBetter bool
	Minor         bool // tabled without ratios, and not charted
}

// A Series is one peer's samples of a measure, one for each round.
type Series struct {
	Peer    string
	Samples []float64
	Failure string `json:",omitempty"` // why there are no samples
}

// A Table is every peer's series for one measure.
type Table struct {
	Measure
	Series []Series
}

// Results are tables, in the order in which they are shown.
type Results []Table

func (r Results) series(measure, peer string) Series {
	if i := r.index(measure); i >= 0 {
		for _, s := range r[i].Series {
			if s.Peer == peer {
				return s
			}
		}
	}
	return Series{}
}

func (r Results) index(measure string) int {
	return slices.IndexFunc(r, func(t Table) bool { return t.Name == measure })
}

// Merge returns r with newer's tables in place of those of the same name.
// Tables are replaced whole, since only samples of one sitting are paired.
func (r Results) Merge(newer Results) Results {
	merged := slices.Clone(r)
	for _, t := range newer {
		if i := merged.index(t.Name); i >= 0 {
			merged[i] = t
		} else {
			merged = append(merged, t)
		}
	}
	return merged
}

// Load reads what [Results.Save] wrote. A missing file holds no results.
func Load(path string) (Results, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var r Results
	if err := json.Unmarshal(data, &r); err != nil {
		return nil, fmt.Errorf("%s holds no results: %w", path, err)
	}
	return r, nil
}

// Save writes every sample to a file, as JSON.
func (r Results) Save(path string) error {
	data, err := json.MarshalIndent(r, "", "\t")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(data, '\n'), 0o644)
}
