package connector

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/ilp/internal/money"
)

// Config describes a connector.
type Config struct {
	// Ledgers are the connector's accounts, at least two, each on another ledger.
	Ledgers []*client.Client
	// Rates give the price of one currency in another, such as "EUR/USD": "1.10". The
	// opposite direction defaults to the inverse, and a currency to 1 of itself.
	Rates map[string]string
	// Spread is the fraction of each payment that the connector keeps, such as "0.002".
	// Empty means none.
	Spread string
	// Routes give the next connector for addresses that begin with a prefix, such as
	// "example.yen.": "example.usd.mark". The longest prefix wins.
	Routes map[string]ilp.Address
	// Carriers are where it answers quotes, besides through its ledgers. Each must be
	// for the address of one of its accounts, whose ledger it then quotes from.
	Carriers []client.Carrier
	// Window is how much sooner an outgoing transfer expires than its incoming one: the
	// time that the connector has to pass a fulfillment back. A crash that lasts longer
	// can cost it the payments under way. Zero means 40 seconds, which covers a restart
	// of 30; but one second, with a warning, if MaxHold is above ten seconds and MinWindow is zero.
	Window time.Duration
	// MinWindow is the least that the connector accepts from a payer whose own expiry
	// leaves less than Window; it rejects a payment that leaves less still. Zero means
	// Window if that is set, and otherwise one second.
	MinWindow time.Duration
	// MaxHold is the longest that the connector's own money is held. Zero means ten seconds
	// for a payee, and five minutes for another connector, which needs its window too.
	MaxHold time.Duration
	// Logger gets trouble, each loss as an error, and each payment at debug level.
	// Nil is [slog.Default].
	Logger *slog.Logger
}

func configure(config Config) (c *Connector, err error) {
	c = &Connector{
		log:      cmp.Or(config.Logger, slog.Default()),
		payments: map[string]chan struct{}{},
	}
	if len(config.Ledgers) < 2 {
		return nil, errors.New("a connector needs accounts on at least two ledgers")
	}
	c.reported, _ = lru.New[string, struct{}](lookBack) // the size is positive
	c.timing, err = readTiming(config)
	if err != nil {
		return nil, err
	}
	for _, account := range config.Ledgers {
		l := &ledger{Client: account, info: account.Info(), scale: money.Scale(account.Info().Scale), inDoubt: make(chan struct{}, 1)}
		if other := c.ledgerOf(account.Address()); other != nil && other.info.Prefix == l.info.Prefix {
			return nil, fmt.Errorf("the ledger %s is given twice", l.info.Prefix)
		}
		l.connected.Store(true)
		c.ledgers = append(c.ledgers, l)
	}
	c.prices, err = readPrices(config, c.ledgers)
	if err != nil {
		return nil, err
	}
	if config.keepsShortWindow() {
		c.log.Warn("with a longest hold above 10 s the window is 1 s, which does not cover a restart; set the window to 40 s for that, or to 1 s to keep it")
	}
	c.warnOfCycles(c.log)
	return c, c.readRoutes(config.Routes)
}
