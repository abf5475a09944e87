package tally

import (
	"fmt"
	"testing"
)

func TestCheckNoticesBrokenGuarantees(t *testing.T) {
	sent := [][]byte{{'a'}, {'b'}}
	a, b := Number(nil, 0, sent[0]), Number(nil, 1, sent[1])
	loose := Mode{Unreliable: true, Unordered: true}
	for _, c := range []struct {
		mode     Mode
		arrivals [][]byte
		want     string
	}{
		{Mode{}, [][]byte{a, b}, "<nil>"},
		{loose, [][]byte{b}, "<nil>"},
		{loose, [][]byte{b, a}, "<nil>"},
		{Mode{Unordered: true}, [][]byte{b}, "1 never arrived"},
		{Mode{Unreliable: true}, [][]byte{b, a}, "1 arrived out of order"},
		{loose, [][]byte{a, a}, "1 arrived twice"},
		{loose, [][]byte{Number(nil, 0, sent[1])}, "what arrived is not what was sent"},
		{loose, [][]byte{Number(nil, 2, nil)}, "what arrived is not what was sent"},
	} {
		tally := New(sent)
		for _, message := range c.arrivals {
			tally.Record(message)
		}
		if got := fmt.Sprint(tally.Check(c.mode)); got != c.want {
			t.Errorf("%+v, %q: got %q, want %q", c.mode, c.arrivals, got, c.want)
		}
	}
}
