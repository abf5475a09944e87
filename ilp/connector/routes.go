package connector

import (
	"cmp"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/money"
)

// prices say what one whole unit of a currency buys of another, after the spread.
type prices map[pair]*big.Rat

type pair struct{ from, to string }

func readPrices(config Config, ledgers []*ledger) (prices, error) {
	kept, err := complement(cmp.Or(config.Spread, "0"))
	if err != nil {
		return nil, fmt.Errorf("the spread: %w", err)
	}
	rates := prices{}
	for _, l := range ledgers {
		rates[pair{l.info.Currency, l.info.Currency}] = big.NewRat(1, 1)
	}
	given := prices{}
	for name, text := range config.Rates {
		from, to, _ := strings.Cut(strings.ToUpper(name), "/")
		from, to = strings.TrimSpace(from), strings.TrimSpace(to)
		if rates[pair{from, from}] == nil || rates[pair{to, to}] == nil {
			return nil, fmt.Errorf("the rate %q must name two currencies of the connector's ledgers, as in EUR/USD", name)
		}
		if given[pair{from, to}] != nil {
			return nil, fmt.Errorf("the rate %s/%s is given twice", from, to)
		}
		rate, err := money.Parse(strings.TrimSpace(text))
		if err != nil || rate.Sign() <= 0 {
			return nil, fmt.Errorf("the rate %s is %q, not a positive number such as 1.10", name, text)
		}
		given[pair{from, to}] = rate
		rates[pair{to, from}] = new(big.Rat).Inv(rate)
	}
	maps.Copy(rates, given)
	for _, l := range ledgers {
		if !slices.ContainsFunc(ledgers, func(other *ledger) bool {
			return other != l && rates[pair{l.info.Currency, other.info.Currency}] != nil
		}) {
			return nil, fmt.Errorf("no rate leads from %s, the currency of %s, to another ledger", l.info.Currency, l.info.Prefix)
		}
	}
	for _, rate := range rates {
		rate.Mul(rate, kept)
	}
	return rates, nil
}

// complement returns 1 - fraction.
func complement(fraction string) (*big.Rat, error) {
	one := big.NewRat(1, 1)
	number, err := money.Parse(fraction)
	if err != nil || number.Sign() < 0 || number.Cmp(one) >= 0 {
		return nil, ilp.ErrInvalidBody.Errorf("%.64q is not a fraction from 0 to below 1, such as 0.002", fraction)
	}
	return number.Sub(one, number), nil
}

func (c *Connector) readRoutes(routes map[string]ilp.Address) error {
	c.routes = map[string]ilp.Address{}
	for prefix, next := range routes {
		prefix = strings.TrimSuffix(prefix, ".") + "."
		if err := cmp.Or(ilp.Address(prefix+"x").Validate(), next.Validate()); err != nil {
			return fmt.Errorf("the route for %s: %w", prefix, err)
		}
		if c.routes[prefix] != "" {
			return fmt.Errorf("the route for %s is given twice", prefix)
		}
		l := c.ledgerOf(next)
		if l == nil || l.owns(next) {
			return fmt.Errorf("the route for %s leads to %s, which is not another account on one of the connector's ledgers", prefix, next)
		}
		c.routes[prefix], _ = l.info.Account(next)
	}
	return nil
}

// ledgerOf returns the ledger with the longest prefix of address, or nil.
func (c *Connector) ledgerOf(address ilp.Address) (best *ledger) {
	for _, l := range c.ledgers {
		if _, ok := l.info.Account(address); ok && (best == nil || len(l.info.Prefix) > len(best.info.Prefix)) {
			best = l
		}
	}
	return best
}

// owns reports whether address is the connector's account on l, or below it.
func (l *ledger) owns(address ilp.Address) bool {
	account, _ := l.info.Account(address)
	return account == l.Address()
}

// A hop is the connector's own step towards a payee.
type hop struct {
	ledger *ledger
	to     ilp.Address
	last   bool // to is the payee's account, not another connector
	rate   *big.Rat
}

func (c *Connector) route(from *ledger, payee ilp.Address) (hop, error) {
	h, longest := hop{ledger: c.ledgerOf(payee)}, 0
	if h.ledger != nil {
		h.to, h.last = h.ledger.info.Account(payee)
		longest = len(h.ledger.info.Prefix)
	}
	for prefix, next := range c.routes {
		if len(prefix) > longest && strings.HasPrefix(string(payee), prefix) {
			h, longest = hop{ledger: c.ledgerOf(next), to: next}, len(prefix)
		}
	}
	if h.ledger != nil {
		h.rate = c.prices[pair{from.info.Currency, h.ledger.info.Currency}]
	}
	if h.rate == nil || h.ledger.owns(h.to) {
		return h, ilp.ErrNoRoute.Errorf("no route from %s to %s", from.info.Prefix, payee)
	}
	return h, nil
}

// sameRoute returns the shortest prefix of payee, no shorter than least, whose addresses
// all take one route from here.
func (c *Connector) sameRoute(payee ilp.Address, least string) string {
	known := slices.Collect(maps.Keys(c.routes))
	for _, l := range c.ledgers {
		known = append(known, l.info.Prefix)
	}
	for end := len(least); end < len(payee); end++ {
		prefix := string(payee[:end])
		divides := func(other string) bool { return other != prefix && strings.HasPrefix(other, prefix) }
		if strings.HasSuffix(prefix, ".") && !slices.ContainsFunc(known, divides) {
			return prefix
		}
	}
	return string(payee)
}
