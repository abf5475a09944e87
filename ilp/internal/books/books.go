// Package books is a ledger's rules: who may do what to accounts and transfers, and
// who is notified. The native API and the Five Bells API are both thin layers on it.
package books

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/auth"
	"github.com/missive/missive/ilp/internal/exchange"
	"github.com/missive/missive/ilp/internal/money"
	"github.com/missive/missive/ilp/internal/store"
)

const (
	// tick is how often the books look for expired holds and for others' commits.
	tick      = 100 * time.Millisecond
	maxPrefix = 255
)

var currencySyntax = regexp.MustCompile(`^[A-Z0-9]{2,12}$`)

// Config is ledger.Config, which documents it.
type Config struct {
	Database      string
	Prefix        string
	Currency      string
	Scale         int
	Connectors    []string
	AdminPassword string
	Logger        *slog.Logger
}

// Books are an open ledger. Methods take the Caller on whose behalf they act.
type Books struct {
	exchange    exchange.Exchange
	log         *slog.Logger
	info        ilp.Info
	scale       money.Scale
	store       *store.Store
	guard       *auth.Guard
	credentials credentials
	feed        feed
	faultLogs   rate.Sometimes

	lifetime context.Context
	stop     context.CancelFunc
	workers  sync.WaitGroup
	closed   func() error
}

// Open opens the database, refunds the holds that expired while it was closed, and
// keeps doing so until Close.
func Open(ctx context.Context, config Config) (*Books, error) {
	b := &Books{
		log:       cmp.Or(config.Logger, slog.Default()),
		scale:     money.Scale(config.Scale),
		guard:     auth.NewGuard(),
		faultLogs: rate.Sometimes{Interval: time.Second},
	}
	if err := b.describe(config); err != nil {
		return nil, err
	}
	identity := store.Identity{Prefix: b.info.Prefix, Currency: b.info.Currency, Scale: b.info.Scale}
	var err error
	b.store, err = store.Open(ctx, config.Database, identity, b.feed.publish)
	if err != nil {
		return nil, fmt.Errorf("open the ledger's database: %w", err)
	}
	b.lifetime, b.stop = context.WithCancel(context.WithoutCancel(ctx))
	b.closed = sync.OnceValue(func() error {
		b.stop()
		b.workers.Wait()
		return b.store.Close()
	})
	if err := b.start(ctx, config.AdminPassword); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *Books) describe(config Config) error {
	b.info = ilp.Info{Prefix: config.Prefix, Currency: strings.ToUpper(config.Currency), Scale: config.Scale, Connectors: []ilp.Address{}}
	switch {
	case !strings.HasSuffix(config.Prefix, ".") || len(config.Prefix) > maxPrefix || b.Address("x").Validate() != nil:
		return fmt.Errorf("the prefix %q must be an ILP address that ends in a dot, such as example.red. "+
			"(it begins with g, private, example, peer, self, test or local)", config.Prefix)
	case !currencySyntax.MatchString(b.info.Currency):
		return fmt.Errorf("the currency %q must be a code such as USD", config.Currency)
	case config.Scale < 0 || config.Scale > money.Precision:
		return fmt.Errorf("the scale %d must be from 0 to %d", config.Scale, money.Precision)
	}
	for _, name := range config.Connectors {
		name, err := CheckName(name)
		if err != nil {
			return fmt.Errorf("connector: %w", err)
		}
		b.info.Connectors = append(b.info.Connectors, b.Address(name))
	}
	return nil
}

func (b *Books) start(ctx context.Context, adminPassword string) (err error) {
	b.feed.head, err = b.store.LastEvent(ctx)
	if err != nil {
		return err
	}
	if err := b.setAdminPassword(ctx, adminPassword); err != nil {
		return err
	}
	if err := b.expire(ctx); err != nil {
		return err
	}
	if b.store.Bus != nil {
		if err := b.joinCluster(ctx); err != nil {
			return err
		}
	}
	b.workers.Go(func() {
		for b.pause() {
			if err := errors.Join(b.expire(b.lifetime), b.follow(b.lifetime)); err != nil {
				b.logFault(err)
			}
		}
	})
	return nil
}

func (b *Books) pause() (alive bool) {
	select {
	case <-time.After(tick):
		return true
	case <-b.lifetime.Done():
		return false
	}
}

// Close waits for the commit under way and releases the database.
func (b *Books) Close() error { return b.closed() }

// Lifetime ends when the books close.
func (b *Books) Lifetime() context.Context { return b.lifetime }

// Log returns the ledger's logger.
func (b *Books) Log() *slog.Logger { return b.log }

// Info describes the ledger.
func (b *Books) Info() ilp.Info {
	info := b.info
	info.Connectors = slices.Clone(info.Connectors)
	return info
}

// Secret returns 32 bytes that depend only on the database and on purpose.
func (b *Books) Secret(purpose string) []byte { return auth.MAC(b.store.Secret, "secret "+purpose) }

// clientError returns the error to give a client. It keeps a refusal, and turns a fault
// of the database into ErrUnavailable.
func (b *Books) clientError(err error) error {
	if _, refusal := errors.AsType[*ilp.Error](err); refusal || err == nil {
		return err
	}
	if b.lifetime.Err() != nil {
		return ilp.ErrUnavailable.Errorf("the ledger is shutting down")
	}
	b.logFault(err)
	return ilp.ErrUnavailable.Errorf("the ledger cannot use its database; its log says why")
}

func (b *Books) logFault(err error) {
	if b.lifetime.Err() == nil && !errors.Is(err, context.Canceled) {
		b.faultLogs.Do(func() { b.log.Error("the ledger's database failed", "error", err) })
	}
}
