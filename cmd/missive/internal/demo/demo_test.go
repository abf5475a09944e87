package demo

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/clitest"
)

func TestMain(m *testing.M) {
	clitest.Main(m, clitest.With(Commands))
}

func TestDemo(t *testing.T) {
	out := clitest.Execute(t, "", "demo", clitest.TempFile(t, string(sample()[:1<<20]))).Exits(0)
	for text, want := range map[string]int{"checksum matches": 12, "route: ": 12, "B/s, ": 12, "Every guarantee held": 1} {
		if got := strings.Count(out, text); got != want {
			t.Errorf("%q appears %d times, want %d:\n%s", text, got, want, out)
		}
	}
	_, lossy, _ := strings.Cut(out, "losing")
	if !regexp.MustCompile(`unreliable, unordered +\d{3} of 1024`).MatchString(lossy) {
		t.Errorf("the lossy link lost nothing, or nearly all:\n%s", out)
	}
}

func TestDemoOfTheBuiltInSample(t *testing.T) {
	if out := clitest.Execute(t, "", "demo").Exits(0); !strings.Contains(out, "a built-in sample (8 MiB") || !strings.Contains(out, "8192 of 8192 arrived") {
		t.Error(out)
	}
}

func TestDemoOfAnEmptyFile(t *testing.T) {
	if out := clitest.Execute(t, "", "demo", clitest.TempFile(t, "")).Exits(0); !strings.Contains(out, "1 of 1 arrived") {
		t.Error(out)
	}
}

func TestDemoNoticesBrokenGuarantees(t *testing.T) {
	sent := [][]byte{{'a'}, {'b'}}
	a, b := number(nil, 0, sent[0]), number(nil, 1, sent[1])
	loose := cli.DeliveryFlags{Unreliable: true, Unordered: true}
	for _, c := range []struct {
		mode     cli.DeliveryFlags
		arrivals [][]byte
		want     string
	}{
		{cli.DeliveryFlags{}, [][]byte{a, b}, "<nil>"},
		{loose, [][]byte{b}, "<nil>"},
		{loose, [][]byte{b, a}, "<nil>"},
		{cli.DeliveryFlags{Unordered: true}, [][]byte{b}, "1 never arrived"},
		{cli.DeliveryFlags{Unreliable: true}, [][]byte{b, a}, "1 arrived out of order"},
		{loose, [][]byte{a, a}, "1 arrived twice"},
		{loose, [][]byte{number(nil, 0, sent[1])}, "what arrived is not what was sent"},
		{loose, [][]byte{number(nil, 2, nil)}, "what arrived is not what was sent"},
	} {
		tally := newTally(sent)
		for _, message := range c.arrivals {
			tally.record(message)
		}
		if got := fmt.Sprint(tally.check(c.mode)); got != c.want {
			t.Errorf("%s, %q: got %q, want %q", c.mode.String(), c.arrivals, got, c.want)
		}
	}
}
