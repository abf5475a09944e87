package main

import (
	"os"
	"testing"
	"time"

	"github.com/missive/missive/bench/internal/trial"
)

func TestMain(m *testing.M) {
	if os.Getenv(hubVariable) != "" {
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
		case "idle-5000":
			continue // the same work as idle-500
		}
		for _, peer := range w.Peers {
			t.Run(w.Name+"/"+peer, func(t *testing.T) {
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

func TestEveryTargetIsMeasured(t *testing.T) {
	if err := suite().Check(); err != nil {
		t.Error(err)
	}
}
