// Package dbtest gives tests empty databases of each kind that a ledger supports.
package dbtest

import (
	"context"
	"crypto/rand"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// Each runs test on SQLite and on PostgreSQL.
func Each(t *testing.T, test func(t *testing.T, database string)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) { test(t, SQLite(t)) })
	Postgres(t, test)
}

// SQLite returns the name of a file that does not exist yet.
func SQLite(t testing.TB) string { return filepath.Join(t.TempDir(), "ledger.db") }

// Postgres runs test on a database of its own, or skips it if there is no server.
func Postgres(t *testing.T, test func(t *testing.T, database string)) {
	t.Run("postgres", func(t *testing.T) { test(t, NewPostgres(t)) })
}

// NewPostgres returns the URL of an empty database, or skips t if there is no server.
func NewPostgres(t testing.TB) string {
	server := os.Getenv("MISSIVE_TEST_POSTGRES")
	if server == "" {
		t.Skip("needs PostgreSQL: run bash .ci/suites/postgres.sh, or set MISSIVE_TEST_POSTGRES to the postgres:// URL of a user who may create databases")
	}
	u, err := url.Parse(server)
	if err != nil {
		t.Fatal(err)
	}
	u.Path = "missive_test_" + strings.ToLower(rand.Text())
	Exec(t, server, "CREATE DATABASE "+u.Path)
	t.Cleanup(func() { Exec(t, server, "DROP DATABASE "+u.Path+" WITH (FORCE)") })
	return u.String()
}

// Exec runs a statement on a PostgreSQL database.
func Exec(t testing.TB, database, statement string) {
	t.Helper()
	ctx := context.WithoutCancel(t.Context())
	conn, err := pgx.Connect(ctx, database)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, statement); err != nil {
		t.Fatal(err)
	}
}

// AwaitOpen waits until a PostgreSQL database takes connections. After a failed login,
// a pooler refuses them until its own next try.
func AwaitOpen(t testing.TB, database string) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		conn, err := pgx.Connect(t.Context(), database)
		if err == nil {
			err = errors.Join(conn.Ping(t.Context()), conn.Close(t.Context()))
		}
		if err == nil {
			return
		}
		if time.Since(start) > 30*time.Second {
			t.Fatal(err)
		}
	}
}
