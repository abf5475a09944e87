package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
)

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
	if _, err := conn.ExecContext(ctx, s.begin+"; CREATE TABLE IF NOT EXISTS missive_migrations (name TEXT NOT NULL PRIMARY KEY)"); err != nil {
		return err
	}
	var applied int
	if err := conn.QueryRowContext(ctx, "SELECT count(*) FROM missive_migrations").Scan(&applied); err != nil {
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
		if _, err := conn.ExecContext(ctx, s.rewrite("INSERT INTO missive_migrations VALUES (?)"), name); err != nil {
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
