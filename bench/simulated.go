package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/missive/missive/bench/internal/report"
	"github.com/missive/missive/bench/internal/trial"
	"github.com/missive/missive/bench/link"
)

// longLink borrows a work of package link, and meters it for d of virtual time. Only a
// test can have that, so it runs the package's test.
func longLink(d time.Duration) trial.Work {
	w := link.LongLink(link.Clock{})
	w.Run = func(ctx context.Context, r trial.Run) ([]float64, error) {
		dir, err := os.MkdirTemp("", "link")
		if err != nil {
			return nil, err
		}
		figures, err := runLinkTest(ctx, w.Name, r.Peer, d, filepath.Join(dir, "results.json"))
		return figures, errors.Join(err, os.RemoveAll(dir))
	}
	return w
}

func runLinkTest(ctx context.Context, work, peer string, d time.Duration, file string) ([]float64, error) {
	err := command(ctx, "go", "test", "./link", "-count=1", "-run=^TestLink$",
		"-works=^"+work+"$", "-peers=^"+peer+"$", "-runs=1", "-time="+d.String(), "-keep="+file)
	if err != nil {
		return nil, fmt.Errorf("simulating, which works only from the bench directory: %w", err)
	}
	results, err := report.Load(file)
	var figures []float64
	for _, table := range results {
		figures = append(figures, table.Series[0].Samples[0])
	}
	return figures, err
}
