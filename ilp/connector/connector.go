// Package connector joins ledgers. A connector holds an account on each, quotes
// payments between them, and forwards each payment under the payer's own condition,
// so that it is paid exactly when it has paid.
//
// It stores nothing: all its state is in the ledgers. Run one connector for each set of
// accounts.
package connector

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/ilp/internal/money"
)

// A Connector is a running connector.
type Connector struct {
	ledgers []*ledger
	prices
	timing
	routes map[string]ilp.Address
	log    *slog.Logger

	lifetime context.Context
	stop     context.CancelCauseFunc
	workers  sync.WaitGroup
	reported *lru.Cache[string, struct{}] // the outgoing ids of the losses that it has logged

	mu       sync.Mutex
	payments map[string]chan struct{} // by outgoing id; signalled when that transfer is final
	inFlight sync.WaitGroup           // counts those payments
	draining bool                     // no more are taken
}

type ledger struct {
	*client.Client
	info      ilp.Info
	scale     money.Scale
	connected atomic.Bool
	inDoubt   chan struct{} // signalled when a payment on it ends with its outcome unknown
}

// Start connects, takes up the payments that an earlier run left open, and returns
// once the connector answers quotes. ctx bounds only the start.
//
// Meanwhile it begins to check its last 10,000 payments on each ledger, and logs an
// error for each that it made and was not paid for.
func Start(ctx context.Context, config Config) (*Connector, error) {
	c, err := configure(config)
	if err != nil {
		return nil, err
	}
	c.lifetime, c.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	if err := c.start(ctx, config.Carriers); err != nil {
		return nil, errors.Join(err, c.Shutdown(ctx))
	}
	return c, nil
}

func (c *Connector) start(ctx context.Context, carriers []client.Carrier) error {
	keep := context.AfterFunc(ctx, func() { c.stop(nil) })
	defer keep()
	// It subscribes to all before it takes up any payment, whose outcome may come from any.
	feeds := make([]iter.Seq[client.Event], len(c.ledgers))
	for i, l := range c.ledgers {
		var err error
		feeds[i], err = l.Subscribe(c.lifetime)
		if err != nil {
			return fmt.Errorf("ledger %s: %w", l.info.Prefix, err)
		}
	}
	for i, l := range c.ledgers {
		err := c.attach(l, feeds[i])
		if err == nil {
			err = c.listen(l.Carrier())
		}
		if err != nil {
			return fmt.Errorf("ledger %s: %w", l.info.Prefix, err)
		}
	}
	for i, carrier := range carriers {
		if err := c.listen(carrier); err != nil {
			return fmt.Errorf("carrier %d: %w", i, err)
		}
	}
	for _, l := range c.ledgers {
		c.workers.Go(func() { c.keepReconciled(l) })
	}
	if !keep() {
		return ctx.Err()
	}
	return nil
}

// Shutdown stops the connector without risking its money. It takes no more payments,
// and sees those under way to their end, which takes at most MaxHold plus Window.
// If ctx ends first, it stops at once, and the error says how many it left open for
// the next Start.
func (c *Connector) Shutdown(ctx context.Context) error {
	err := c.drain(ctx, nil)
	c.workers.Wait()
	return err
}

// drain stops the connector, with cause, once no payment is under way.
func (c *Connector) drain(ctx context.Context, cause error) error {
	defer c.stop(cause)
	ctx, cancel := context.WithTimeout(ctx, c.longestPayment())
	defer cancel()
	c.mu.Lock()
	c.draining = true
	c.mu.Unlock()
	go func() { c.inFlight.Wait(); cancel() }() // at the latest, until stop
	<-ctx.Done()
	c.mu.Lock()
	defer c.mu.Unlock()
	if open := len(c.payments); open > 0 {
		return fmt.Errorf("payments left open: %d; start the connector again before they expire: %w", open, ctx.Err())
	}
	return nil
}

// Wait returns when the connector has stopped: nil after Shutdown, and otherwise the
// reason, such as a ledger that no longer accepts its password.
func (c *Connector) Wait() error {
	<-c.lifetime.Done()
	c.workers.Wait()
	if err := context.Cause(c.lifetime); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// attach takes up a ledger's open transfers, and follows its events. Those begin sooner, so it misses none.
func (c *Connector) attach(l *ledger, events iter.Seq[client.Event]) error {
	pending, err := l.Pending(c.lifetime)
	if err != nil {
		return err
	}
	for _, t := range pending {
		if t.To == l.Address() {
			c.startPayment(l, t, true)
		}
	}
	c.workers.Go(func() { c.follow(l, events) })
	return nil
}

func (c *Connector) listen(carrier client.Carrier) error {
	stop, err := carrier.Listen(c.lifetime, client.Delivery{}, c.handler(carrier))
	if err == nil {
		c.workers.Go(func() { <-c.lifetime.Done(); stop() })
	}
	return err
}

func (c *Connector) follow(l *ledger, events iter.Seq[client.Event]) {
	for event := range events {
		switch t := event.Transfer; event.Kind {
		case client.Connected:
			wasConnected := l.connected.Swap(true)
			if !wasConnected {
				c.log.Info("reached a ledger again", "ledger", l.info.Prefix)
			}
		case client.Disconnected:
			l.connected.Store(false)
			c.log.Warn("lost a ledger", "ledger", l.info.Prefix, "error", event.Err)
		case client.Failed: // payments between the other ledgers can still be settled
			l.connected.Store(false)
			if err := c.drain(c.lifetime, fmt.Errorf("ledger %s: %w", l.info.Prefix, event.Err)); err != nil {
				c.log.Error("stopped", "error", err)
			}
		case client.Changed:
			if t.To == l.Address() && (t.State == ilp.Prepared || t.Condition == ilp.Condition{}) {
				c.startPayment(l, t, false)
			} else if t.State != ilp.Prepared {
				c.wake(t.ID)
			}
		}
	}
}
