// Package money converts between decimal text, exact fractions and a ledger's
// integer units. No amount passes through a float.
package money

import (
	"errors"
	"math/big"
	"strings"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/decimal"
)

const (
	// Precision is how many digits an amount or balance has at most.
	Precision = 18
	// MaxUnits is the largest amount or balance. A few of them still add up within an int64.
	MaxUnits = 1e18 - 1
)

// Parse reads a decimal number, and reports a fault as a ledger does.
func Parse[T ~string](text T) (*big.Rat, error) {
	number, err := decimal.Parse(string(text))
	switch {
	case errors.Is(err, decimal.ErrRange):
		return nil, ilp.ErrUnprocessable.Errorf("%v", err)
	case err != nil:
		return nil, ilp.ErrInvalidBody.Errorf("%v", err)
	}
	return number, nil
}

// A Scale is a ledger's number of decimal places. One unit is 10^-Scale.
type Scale int

func (s Scale) unitsPerWhole() *big.Int {
	return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(s)), nil)
}

// Units converts an amount exactly, or refuses it.
func (s Scale) Units(amount ilp.Amount) (int64, error) {
	number, err := Parse(amount)
	if err != nil {
		return 0, err
	}
	units, exact := s.floor(number)
	if !exact {
		return 0, ilp.ErrUnprocessable.Errorf("the amount %s has more than %d decimal places", amount, s)
	}
	if units.CmpAbs(big.NewInt(MaxUnits)) > 0 {
		return 0, ilp.ErrUnprocessable.Errorf("the amount %s has more than %d digits", amount, Precision)
	}
	return units.Int64(), nil
}

// Amount formats units without trailing zeros.
func (s Scale) Amount(units int64) ilp.Amount { return s.format(big.NewInt(units)) }

// Unsigned is Amount for the units in a packet.
func (s Scale) Unsigned(units uint64) ilp.Amount { return s.format(new(big.Int).SetUint64(units)) }

// Floor rounds number down to whole units.
func (s Scale) Floor(number *big.Rat) ilp.Amount {
	units, _ := s.floor(number)
	return s.format(units)
}

// Ceil rounds number up to whole units.
func (s Scale) Ceil(number *big.Rat) ilp.Amount {
	units, exact := s.floor(number)
	if !exact {
		units.Add(units, big.NewInt(1))
	}
	return s.format(units)
}

func (s Scale) floor(number *big.Rat) (units *big.Int, exact bool) {
	units = new(big.Int).Mul(number.Num(), s.unitsPerWhole())
	_, rest := units.DivMod(units, number.Denom(), new(big.Int))
	return units, rest.Sign() == 0
}

func (s Scale) format(units *big.Int) ilp.Amount {
	text := new(big.Rat).SetFrac(units, s.unitsPerWhole()).FloatString(int(s))
	if s > 0 {
		text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	}
	return ilp.Amount(text)
}
