package main

import (
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive/bench/internal/trial"
)

func TestMain(m *testing.M) {
	if os.Getenv(roleVariable) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestEveryWorkRuns(t *testing.T) {
	for _, w := range suite().Works {
		switch w.Name {
		case "idle-500":
			w = idle(20, 1, w.Peers)
		case "fanin":
			w = fanIn(3, w.Peers)
		case "fanout":
			w = fanOut(3, w.Peers)
		case "ticks":
			w = ticks(w.Name, 3, w.Peers)
		case "isolation":
			w = isolation(64 << 10)
		case "long-link":
			w = longLink(400 * time.Millisecond)
			w.Peers = w.Peers[:1] // each links a test, and package link runs them all
		case "idle-5000", "ticks-250":
			continue // the same works at another size
		}
		for _, peer := range w.Peers {
			t.Run(w.Name+"/"+peer, func(t *testing.T) {
				if w.Unavailable != nil {
					if err := w.Unavailable(t.Context()); err != nil {
						t.Skip(err)
					}
				}
				figures, err := w.Run(t.Context(), trial.Run{Peer: peer, Time: 2 * time.Millisecond})
				if err != nil {
					t.Fatal(err)
				}
				if len(figures) != len(w.Measures) || !(figures[0] > 0) {
					t.Errorf("figures %v for %v", figures, w.Measures)
				}
			})
		}
	}
}

func TestAStallCountsForTheRequestsThatItHeldUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var times requestTimes
		for _, took := range []time.Duration{0, 5 * requestGap / 2, requestGap / 2} {
			err := times.time(func(data []byte) ([]byte, error) {
				time.Sleep(took)
				return data, nil
			})
			if err != nil {
				t.Fatal(err)
			}
		}
		if want := []float64{0, 2500, 1500, 500, 500}; !slices.Equal(times.micros, want) {
			t.Errorf("samples %v, want %v", times.micros, want)
		}
	})
}

func TestEveryTargetIsMeasured(t *testing.T) {
	if err := suite().Check(); err != nil {
		t.Error(err)
	}
}
