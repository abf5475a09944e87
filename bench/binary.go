package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/missive/missive/bench/internal/report"
	"github.com/missive/missive/bench/internal/trial"
)

// The programs under hello/, which do the same thing.
const (
	helloMissive = "missive"
	helloLibp2p  = "libp2p"
)

func binarySize() trial.Work {
	return trial.Work{
		Name: "binary", Peers: []string{helloMissive, helloLibp2p}, MaxRuns: 1,
		Measures: []report.Measure{{Name: "binary", Title: "Hello-world binary, stripped", Unit: "MB", LowerIsBetter: true}},
		Run: func(ctx context.Context, r trial.Run) ([]float64, error) {
			dir, err := os.MkdirTemp("", "hello")
			if err != nil {
				return nil, err
			}
			size, err := buildHello(ctx, r.Peer, filepath.Join(dir, "hello.exe"))
			return []float64{float64(size) / 1e6}, errors.Join(err, os.RemoveAll(dir))
		},
	}
}

// buildHello builds a program, sees that it works, and returns its size.
func buildHello(ctx context.Context, name, binary string) (int64, error) {
	build := exec.CommandContext(ctx, "go", "build", "-ldflags=-s -w", "-o", binary, "./hello/"+name)
	if out, err := build.CombinedOutput(); err != nil {
		return 0, fmt.Errorf("building, which works only from the bench directory: %w: %s", err, out)
	}
	if out, err := exec.CommandContext(ctx, binary).Output(); string(out) != "hello, Alice\n" {
		return 0, errors.Join(fmt.Errorf("the program printed %q", out), err)
	}
	info, err := os.Stat(binary)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}
