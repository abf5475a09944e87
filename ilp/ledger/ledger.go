// Package ledger keeps accounts and conditional transfers in SQLite or PostgreSQL,
// and serves them over Missive. It answers a change only once that is on disk.
//
// Package client talks to it; package fivebells adds the HTTP and WebSocket API.
package ledger

import (
	"context"
	"crypto/ed25519"
	"log/slog"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/books"
)

// Config describes a ledger. Prefix, Currency and Scale are fixed when its database
// is created.
type Config struct {
	// Database is the name of an SQLite file, created if need be, or a postgres:// URL.
	// Several processes may serve one PostgreSQL database.
	Database string
	Prefix   string // of every account's address, such as "example.red."
	Currency string // such as "USD"
	Scale    int    // decimal places, from 0 to 18
	// Connectors names the accounts that clients should ask for quotes.
	Connectors []string
	// AdminPassword becomes the password of the account admin. A new database needs
	// one; empty keeps the stored one.
	AdminPassword string
	Logger        *slog.Logger // for faults of the database; nil is [slog.Default]
}

// A Ledger is an open ledger.
type Ledger struct {
	hidden
}

type hidden = books.Handle

// Open opens, creates or upgrades the database, and refunds the holds that expired
// while it was closed. ctx bounds only the opening.
func Open(ctx context.Context, config Config) (*Ledger, error) {
	b, err := books.Open(ctx, books.Config(config))
	if err != nil {
		return nil, err
	}
	return &Ledger{b.Handle()}, nil
}

// Key returns an identity for the ledger's node that is kept in the database, so that
// its address survives a restart and all its processes share one peer ID.
func (l *Ledger) Key() crypto.PrivKey {
	key, _ := crypto.UnmarshalEd25519PrivateKey(ed25519.NewKeyFromSeed(books.Of(l).Secret("node key"))) // well formed
	return key
}

// Transfers returns a page of the transfers of the account that query must name, as the
// admin sees them.
func (l *Ledger) Transfers(ctx context.Context, query ilp.TransferQuery) (ilp.TransferPage, error) {
	return l.transfers(ctx, books.Caller{Admin: true}, query)
}

// Close finishes the commit under way and releases the database. Later calls from
// clients get an error. Close the ledger before its node, to end their subscriptions.
func (l *Ledger) Close() error { return books.Of(l).Close() }
