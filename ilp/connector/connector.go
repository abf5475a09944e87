// Package connector joins ledgers. A connector holds an account on each, quotes
// payments between them, and forwards each payment under the payer's own condition,
// so that it is paid exactly when it has paid.
//
// It stores nothing: the ledgers are its memory. Run one connector for each set of
// accounts.
package connector

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/ilp/envelope"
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
	// Window is how much sooner an outgoing transfer expires than its incoming one: the
	// time that the connector has to pass a fulfillment back. Zero means one second.
	Window time.Duration
	// MaxHold is the longest that the connector's own money is held. Zero means ten seconds.
	MaxHold time.Duration
	// Logger gets trouble, and each payment at debug level. Nil is [slog.Default].
	Logger *slog.Logger
}

// A Connector is a running connector.
type Connector struct {
	ledgers []*ledger
	prices
	routes          map[string]ilp.Address
	window, maxHold time.Duration
	log             *slog.Logger

	life    context.Context
	stop    context.CancelCauseFunc
	workers sync.WaitGroup

	mu       sync.Mutex
	payments map[string]chan struct{} // by outgoing id; signalled when that is final
}

type ledger struct {
	*client.Client
	info      ilp.Info
	scale     money.Scale
	connected atomic.Bool
}

// Start connects, takes up the payments that an earlier run left open, and returns
// once the connector answers quotes. It runs until ctx ends; see [Connector.Wait].
func Start(ctx context.Context, config Config) (*Connector, error) {
	c, err := configure(config)
	if err != nil {
		return nil, err
	}
	c.life, c.stop = context.WithCancelCause(ctx)
	for _, l := range c.ledgers {
		if err := c.attach(l); err != nil {
			c.stop(nil)
			c.workers.Wait()
			return nil, fmt.Errorf("ledger %s: %w", l.info.Prefix, err)
		}
	}
	return c, nil
}

// Wait returns when the connector has stopped: nil if its context was cancelled, and
// otherwise the reason, such as a ledger that no longer accepts its password.
// Payments still open are left for the next Start.
func (c *Connector) Wait() error {
	<-c.life.Done()
	c.workers.Wait()
	if err := context.Cause(c.life); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func configure(config Config) (c *Connector, err error) {
	c = &Connector{
		window: cmp.Or(config.Window, time.Second), maxHold: cmp.Or(config.MaxHold, 10*time.Second),
		log:      cmp.Or(config.Logger, slog.Default()),
		payments: map[string]chan struct{}{},
	}
	if len(config.Ledgers) < 2 {
		return nil, errors.New("a connector needs accounts on at least two ledgers")
	}
	if c.window < time.Millisecond || c.maxHold < time.Millisecond {
		return nil, errors.New("a connector's window and longest hold must be at least a millisecond")
	}
	for _, account := range config.Ledgers {
		l := &ledger{Client: account, info: account.Info(), scale: money.Scale(account.Info().Scale)}
		if other := c.ledgerOf(account.Address()); other != nil && other.info.Prefix == l.info.Prefix {
			return nil, fmt.Errorf("the ledger %s is given twice", l.info.Prefix)
		}
		l.connected.Store(true)
		c.ledgers = append(c.ledgers, l)
	}
	if c.prices, err = readPrices(config, c.ledgers); err != nil {
		return nil, err
	}
	return c, c.readRoutes(config.Routes)
}

// attach subscribes before it looks for open transfers, so that none falls between.
func (c *Connector) attach(l *ledger) error {
	events, err := l.Subscribe(c.life)
	if err != nil {
		return err
	}
	pending, err := l.Pending(c.life)
	if err != nil {
		return err
	}
	for _, t := range pending {
		if t.To == l.Address() {
			c.take(l, t, true)
		}
	}
	c.workers.Go(func() { c.follow(l, events) })
	stop, err := l.Carrier().Listen(c.life, client.Delivery{}, func(ctx context.Context, e envelope.Envelope) (json.RawMessage, error) {
		return c.answer(ctx, l, e)
	})
	if err == nil {
		c.workers.Go(func() { <-c.life.Done(); stop() })
	}
	return err
}

func (c *Connector) follow(l *ledger, events iter.Seq[client.Event]) {
	for event := range events {
		switch t := event.Transfer; event.Kind {
		case client.Connected:
			if !l.connected.Swap(true) {
				c.log.Info("reached a ledger again", "ledger", l.info.Prefix)
			}
		case client.Disconnected:
			l.connected.Store(false)
			c.log.Warn("lost a ledger", "ledger", l.info.Prefix, "error", event.Err)
		case client.Failed:
			c.stop(fmt.Errorf("ledger %s: %w", l.info.Prefix, event.Err))
		case client.Changed:
			if t.To == l.Address() && (t.State == ilp.Prepared || t.Condition == ilp.Condition{}) {
				c.take(l, t, false)
			} else if t.State != ilp.Prepared {
				c.wake(t.ID)
			}
		}
	}
}
