package ilqp

import (
	"math/big"

	"github.com/missive/missive/ilp/internal/money"
)

// A Curve says what a path delivers for each amount sent, in units. It is straight
// between its points, delivers nothing before the first and no more after the last.
type Curve []Point

// A Point is an amount sent, and what that delivers.
type Point struct{ In, Out uint64 }

// Par is the curve of a transfer to the payee.
func Par() Curve { return Curve{{0, 0}, {money.MaxUnits, money.MaxUnits}} }

func (c Curve) rises() bool {
	for i := 1; i < len(c); i++ {
		if c[i].In < c[i-1].In || c[i].Out < c[i-1].Out {
			return false
		}
	}
	return true
}

// After returns the curve of a hop that gives rate units for each one, keeps margin of
// them, and then follows c. It rounds against the payer, and ends where an amount would
// not fit in a transfer.
func (c Curve) After(rate *big.Rat, margin uint64) (joined Curve) {
	most := scaled(money.MaxUnits, rate, false)
	limit := uint64(money.MaxUnits)
	if most.IsUint64() {
		limit = min(limit, most.Uint64())
	}
	if limit < margin {
		return nil
	}
	inverse := new(big.Rat).Inv(rate)
	for _, p := range c.upTo(limit - margin) {
		p.In = scaled(p.In+margin, inverse, true).Uint64()
		if len(joined) == 0 || p.In > joined[len(joined)-1].In {
			joined = append(joined, p)
		}
	}
	return joined
}

// upTo cuts c off at the amount limit.
func (c Curve) upTo(limit uint64) Curve {
	for i, p := range c {
		switch {
		case p.In <= limit:
		case i == 0:
			return nil
		default:
			last := c[i-1]
			slope := new(big.Rat).SetFrac(new(big.Int).SetUint64(p.Out-last.Out), new(big.Int).SetUint64(p.In-last.In))
			return append(c[:i:i], Point{limit, last.Out + scaled(limit-last.In, slope, false).Uint64()})
		}
	}
	return c
}

// scaled returns units times factor, rounded up or down.
func scaled(units uint64, factor *big.Rat, up bool) *big.Int {
	result := new(big.Int).SetUint64(units)
	_, rest := result.DivMod(result.Mul(result, factor.Num()), factor.Denom(), new(big.Int))
	if up && rest.Sign() > 0 {
		result.Add(result, big.NewInt(1))
	}
	return result
}
