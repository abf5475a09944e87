package connector

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"math/big"
	"slices"
	"strings"
)

// A walk is a chain of exchanges, and what it makes of one unit of its first currency.
type walk struct {
	currencies []string
	gain       *big.Rat
}

// warnOfCycles names cycles of exchanges that leave a payer with more than it began with,
// until every such cycle shares a rate with one that was named.
func (p prices) warnOfCycles(log *slog.Logger) {
	rest := maps.Clone(p)
	for cycle := rest.gainingCycle(); cycle != nil; cycle = rest.gainingCycle() {
		gain := big.NewRat(1, 1)
		for i, to := range cycle[1:] {
			gain.Mul(gain, rest[pair{cycle[i], to}])
			delete(rest, pair{cycle[i], to})
		}
		percent, _ := product(gain.Sub(gain, big.NewRat(1, 1)), big.NewRat(100, 1)).Float64()
		log.Warn("a cycle of rates gains after the spread, so anyone can take the connector's money by paying round it",
			"cycle", strings.Join(cycle, " -> "), "gain", fmt.Sprintf("%.4g%%", percent))
	}
}

// gainingCycle returns the currencies of one, with the first again at the end, or nil.
// It is Bellman-Ford on exact products: a walk that improves on itself has gone round a gain.
func (p prices) gainingCycle() []string {
	pairs := slices.SortedFunc(maps.Keys(p), func(a, b pair) int { return cmp.Or(cmp.Compare(a.from, b.from), cmp.Compare(a.to, b.to)) })
	best := map[string]walk{} // by its last currency
	for _, exchange := range pairs {
		for _, currency := range []string{exchange.from, exchange.to} {
			best[currency] = walk{[]string{currency}, big.NewRat(1, 1)}
		}
	}
	for improved := true; improved; {
		improved = false
		for _, exchange := range pairs {
			before := best[exchange.from]
			gain := product(before.gain, p[exchange])
			if gain.Cmp(best[exchange.to].gain) <= 0 {
				continue
			}
			if start := slices.Index(before.currencies, exchange.to); start >= 0 {
				return closed(before.currencies[start:])
			}
			best[exchange.to] = walk{append(slices.Clip(before.currencies), exchange.to), gain}
			improved = true
		}
	}
	return nil
}

// closed returns a cycle from its first currency in the alphabet back to that.
func closed(cycle []string) []string {
	first := slices.Index(cycle, slices.Min(cycle))
	return slices.Concat(cycle[first:], cycle[:first+1])
}
