// Package store keeps a ledger's rows in SQLite or PostgreSQL. It knows nothing of
// the rules: it runs changes one at a time, commits them in groups, and reads back
// what is on disk.
package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"time"
)

// dbTimeout bounds each piece of work that a silent database server could stall.
const dbTimeout = 10 * time.Second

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
	scripts, _ := fs.Sub(migrations, "migrations") // the name is valid
	return openWith(ctx, source, identity, scripts, committed)
}

func openWith(ctx context.Context, source string, identity Identity, scripts fs.FS, committed func([]Event)) (*Store, error) {
	s := &Store{committed: committed, queue: make(chan *change, maxGroup), closing: make(chan struct{})}
	var err error
	switch scheme, rest, isURL := strings.Cut(source, "://"); {
	case !isURL:
		err = s.openSQLite(ctx, source)
	case strings.EqualFold(scheme, "postgres"), strings.EqualFold(scheme, "postgresql"):
		err = s.openPostgres("postgres://"+rest, identity.Prefix)
	default:
		err = fmt.Errorf("%s:// is not supported: give a file name or a postgres:// URL", scheme)
	}
	if err != nil {
		return nil, err
	}
	err = s.migrate(ctx, scripts, identity)
	if err == nil {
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
