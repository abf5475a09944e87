package money

import (
	"errors"
	"strings"
	"testing"

	"github.com/missive/missive/ilp"
)

func TestUnitsAreExactOrRefused(t *testing.T) {
	for amount, want := range map[ilp.Amount]int64{
		"10": 1000, "0.1": 10, ".07": 7, "+1.50": 150, "-3": -300, "010": 1000, "1e-2": 1, "1E3": 100000, "1.230000": 123,
		"9999999999999999.99": MaxUnits, "90071992547409.93": 1<<53 + 1,
	} {
		if got, err := Scale(2).Units(amount); got != want || err != nil {
			t.Errorf("%s is %d, %v; want %d", amount, got, err, want)
		}
	}
	for want, amounts := range map[ilp.Code][]ilp.Amount{
		ilp.ErrInvalidBody:   {"", "1.", "1,50", " 1", "1\n", "0x10", "1/2", "1_000", "NaN", "Infinity", "١", ilp.Amount(strings.Repeat("1", 65))},
		ilp.ErrUnprocessable: {"0.001", "1e-3", "1e16", "-1e16", "1e999999999", "1e-999999999", "1e99999999999999999999999"},
	} {
		for _, amount := range amounts {
			if _, err := Scale(2).Units(amount); !errors.Is(err, want) {
				t.Errorf("%q: got %v, want %v", amount, err, want)
			}
		}
	}
}

func FuzzUnits(f *testing.F) {
	f.Add("100.00", uint8(2))
	f.Add("1e-9", uint8(9))
	f.Add("-100", uint8(0))
	f.Fuzz(func(t *testing.T, text string, places uint8) {
		scale := Scale(places % (Precision + 1))
		if units, err := scale.Units(ilp.Amount(text)); err == nil {
			if order, err := scale.Amount(units).Compare(ilp.Amount(text)); order != 0 || err != nil {
				t.Fatalf("%q came back as %q", text, scale.Amount(units))
			}
		}
	})
}
