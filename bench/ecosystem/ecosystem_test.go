package ecosystem

import (
	"flag"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive/bench/internal/trial"
)

var (
	options   = trial.Flags(flag.CommandLine, 1, 5*time.Millisecond)
	megabytes = flag.Int("megabytes", 1, "how much a transfer moves")
)

func TestEcosystem(t *testing.T) {
	t.Setenv("QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING", "true") // some sockets are simulated
	suite := Suite(func(f func()) { synctest.Test(t, func(*testing.T) { f() }) }, *megabytes)
	if err := suite.Check(); err != nil {
		t.Error(err)
	}
	if err := suite.Run(t.Context(), options, os.Stdout, os.Stderr); err != nil {
		t.Error(err)
	}
}

func TestBitswapBetweenTheTwoKindsOfHost(t *testing.T) {
	for _, pair := range [][2]string{
		{missiveQUIC, libp2pQUIC},
		{libp2pQUIC, missiveQUIC},
		{missiveTCP, libp2pTCP},
		{libp2pTCP, missiveTCP},
	} {
		t.Run(pair[0]+" fetches from "+pair[1], func(t *testing.T) {
			t.Parallel()
			if _, _, err := measure(t.Context(), pair[0], pair[1], fetch(3e6, 256<<10)); err != nil {
				t.Error(err)
			}
		})
	}
}
