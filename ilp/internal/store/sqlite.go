package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"

	_ "modernc.org/sqlite" // registers the driver
)

const sqliteConnections = 5 // the writer and four readers

func (s *Store) openSQLite(ctx context.Context, path string) error {
	if path == "" || path == ":memory:" {
		return errors.New("a ledger needs a database: a file name or a postgres:// URL")
	}
	// The file holds secrets, and SQLite would let everyone read it. One that exists
	// is left unopened, since closing it would drop this process's locks on it.
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600) //nolint:gosec // the operator names the file
	if err == nil {
		err = file.Close()
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	source := "file:" + url.PathEscape(path) + "?_pragma=busy_timeout(10000)"
	if err := refuseForeign(ctx, source); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	options := url.Values{"_pragma": {
		"journal_mode(WAL)",
		"synchronous(FULL)", // sync the log at every commit
		"fullfsync(ON)",     // and make macOS mean it
		"cache_size(-65536)",
	}}
	s.db, err = sql.Open("sqlite", source+"&"+options.Encode())
	if err != nil {
		return err
	}
	s.db.SetMaxOpenConns(sqliteConnections)
	s.db.SetMaxIdleConns(sqliteConnections)
	s.dialect = dialect{
		rewrite: func(query string) string { return query },
		begin:   "BEGIN IMMEDIATE",
		version: "PRAGMA data_version",
		// busy_timeout bounds the only wait, and a context that can end would cost
		// a goroutine for each statement.
		bound: func(ctx context.Context) (context.Context, context.CancelFunc) {
			return context.WithoutCancel(ctx), func() {}
		},
	}
	return nil
}

// refuseForeign keeps a mistyped file name from changing another program's database.
func refuseForeign(ctx context.Context, source string) error {
	db, err := sql.Open("sqlite", source)
	if err != nil {
		return err
	}
	var foreign bool
	err = db.QueryRowContext(ctx, "SELECT count(*) > 0 AND total(name = 'missive_migrations') = 0 FROM sqlite_schema").Scan(&foreign)
	if foreign {
		err = errors.New("this is another program's database, not a ledger's")
	}
	return errors.Join(err, db.Close())
}
