package link

import (
	"flag"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive/bench/internal/trial"
)

var options = trial.Flags(flag.CommandLine, 1, 400*time.Millisecond)

// The lasting bubble is one for the process. Its channels are made outside it, so
// its time stands still while it waits for a job.
var (
	startLasting sync.Once
	jobs, done   = make(chan func()), make(chan struct{})
)

func virtualClock(t *testing.T) Clock {
	startLasting.Do(func() {
		go synctest.Test(t, func(*testing.T) {
			for job := range jobs {
				job()
				done <- struct{}{}
			}
		})
	})
	return Clock{
		Fresh: func(f func()) { synctest.Test(t, func(*testing.T) { f() }) },
		Lasting: func(f func()) {
			jobs <- f
			<-done
		},
	}
}

func TestLink(t *testing.T) {
	t.Setenv("QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING", "true") // the sockets are simulated
	suite := Suite(virtualClock(t))
	if err := suite.Check(); err != nil {
		t.Error(err)
	}
	if err := suite.Run(t.Context(), options, os.Stdout, os.Stderr); err != nil {
		t.Error(err)
	}
}
