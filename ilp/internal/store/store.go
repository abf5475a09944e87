// Package store keeps a ledger's rows in SQLite or PostgreSQL. It knows nothing of
// the rules: it runs changes one at a time, commits them in groups, and reads back
// what is on disk.
package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"time"
)

// patience bounds each piece of work that a silent database server could stall.
const patience = 10 * time.Second

// Identity is fixed when a database is created: the stored amounts mean nothing
// without it.
type Identity struct {
	Prefix, Currency string
	Scale            int
}

// A dialect is all that differs between the databases.
type dialect struct {
	rewrite func(query string) string // from SQLite's spelling
	begin   string                    // starts a transaction that excludes every other writer
	version string                    // if set, reads a number that changes when another connection commits
	// bound limits the wait for the database.
	bound func(context.Context) (context.Context, context.CancelFunc)
}

// A Store is an open database.
type Store struct {
	// Secret is random, made with the database and shared by all who open it.
	Secret []byte
	// Bus reaches the other processes on this database; it is nil for SQLite.
	Bus *Bus

	db *sql.DB
	dialect
	committed func([]Event)
	reads     statements

	queue   chan *change
	writer  *writer // nil until needed, and after a failure
	closing chan struct{}
	done    sync.WaitGroup
}

// Open opens, creates or upgrades the database at source, a file name or a
// postgres:// URL. It calls committed with the events of each of its own commits,
// in order, before their changes return.
func Open(ctx context.Context, source string, identity Identity, committed func([]Event)) (*Store, error) {
	s := &Store{committed: committed, queue: make(chan *change, maxGroup), closing: make(chan struct{})}
	var err error
	switch scheme, _, isURL := strings.Cut(source, "://"); {
	case !isURL:
		err = s.openSQLite(source)
	case scheme == "postgres", scheme == "postgresql":
		err = s.openPostgres(source, identity.Prefix)
	default:
		err = fmt.Errorf("%s:// is not supported: give a file name or a postgres:// URL", scheme)
	}
	if err != nil {
		return nil, err
	}
	scripts, _ := fs.Sub(migrations, "migrations") // the name is valid
	if err = s.migrate(ctx, scripts, identity); err == nil {
		s.reads, err = s.prepare(ctx, s.db)
	}
	if err != nil {
		return nil, errors.Join(err, s.db.Close())
	}
	s.done.Go(s.writeLoop)
	return s, nil
}

// Close waits for the commit under way, and fails the changes behind it.
func (s *Store) Close() error {
	close(s.closing)
	s.done.Wait()
	return s.db.Close()
}

// Migrations run in the order of their names. A released one is never edited.
//
//go:embed migrations/*.sql
var migrations embed.FS

// migrate applies the scripts that the database lacks, all or none.
func (s *Store) migrate(ctx context.Context, scripts fs.FS, identity Identity) error {
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer discard(conn)
	if _, err := conn.ExecContext(ctx, s.begin+"; CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY)"); err != nil {
		return err
	}
	var applied int
	if err := conn.QueryRowContext(ctx, "SELECT count(*) FROM migrations").Scan(&applied); err != nil {
		return err
	}
	names, _ := fs.Glob(scripts, "*.sql") // the pattern is valid
	if applied > len(names) {
		return fmt.Errorf("the database has schema version %d, and this program knows only %d: upgrade the program", applied, len(names))
	}
	for _, name := range names[applied:] {
		script, err := fs.ReadFile(scripts, name)
		if err != nil {
			return err
		}
		if _, err := conn.ExecContext(ctx, s.rewrite(string(script))); err != nil {
			return fmt.Errorf("migration %s: %w", name, err)
		}
		if _, err := conn.ExecContext(ctx, s.rewrite("INSERT INTO migrations VALUES (?)"), name); err != nil {
			return err
		}
	}
	if err := s.identify(ctx, conn, identity); err != nil {
		return err
	}
	_, err = conn.ExecContext(ctx, "COMMIT")
	return err
}

// identify stamps a new database, and refuses one that belongs to another ledger.
func (s *Store) identify(ctx context.Context, conn *sql.Conn, want Identity) error {
	var have Identity
	err := conn.QueryRowContext(ctx, "SELECT prefix, currency, scale, secret FROM ledger").
		Scan(&have.Prefix, &have.Currency, &have.Scale, &s.Secret)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		s.Secret = make([]byte, 32)
		_, _ = rand.Read(s.Secret) // never fails
		_, err = conn.ExecContext(ctx, s.rewrite("INSERT INTO ledger (prefix, currency, scale, secret) VALUES (?, ?, ?, ?)"),
			want.Prefix, want.Currency, want.Scale, s.Secret)
	case err == nil && have != want:
		err = fmt.Errorf("the database belongs to the ledger %s (%s, scale %d), not to %s (%s, scale %d)",
			have.Prefix, have.Currency, have.Scale, want.Prefix, want.Currency, want.Scale)
	}
	return err
}
