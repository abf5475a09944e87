package ecosystem

import (
	"flag"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive/bench/internal/trial"
)

var options = trial.Flags(flag.CommandLine, 1, 5*time.Millisecond)

func TestEcosystem(t *testing.T) {
	t.Setenv("QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING", "true") // some sockets are simulated
	suite := Suite(func(f func()) { synctest.Test(t, func(*testing.T) { f() }) })
	if err := suite.Check(); err != nil {
		t.Error(err)
	}
	if err := suite.Run(t.Context(), options, os.Stdout, os.Stderr); err != nil {
		t.Error(err)
	}
}
