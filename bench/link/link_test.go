package link

import (
	"flag"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive/bench/internal/trial"
)

var options = trial.Flags(flag.CommandLine, 1, 400*time.Millisecond)

func TestLink(t *testing.T) {
	t.Setenv("QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING", "true") // the sockets are simulated
	suite := Suite(func(f func()) { synctest.Test(t, func(*testing.T) { f() }) })
	if err := suite.Check(); err != nil {
		t.Error(err)
	}
	if err := suite.Run(t.Context(), options, os.Stdout, os.Stderr); err != nil {
		t.Error(err)
	}
}
