package store

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"regexp"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

const postgresConnections = 9 // the writer and eight readers

// The first halves of our advisory lock keys; the second is a hash of the prefix.
const (
	writerLock = 0x696c7001
	memberLock = 0x696c7002
)

var (
	postgresTypes = strings.NewReplacer("INTEGER", "BIGINT", "BLOB", "BYTEA")
	placeholder   = regexp.MustCompile(`\?`)
)

func (s *Store) openPostgres(source, prefix string) error {
	config, err := pgx.ParseConfig(source)
	if err != nil {
		return err
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = dbTimeout
	}
	s.db = stdlib.OpenDB(*config, stdlib.OptionAfterConnect(configureSession))
	s.db.SetMaxOpenConns(postgresConnections)
	s.db.SetMaxIdleConns(postgresConnections)

	key := crc32.ChecksumIEEE([]byte(prefix)) >> 1
	s.Bus = newBus(s.db, config, key)
	s.dialect = dialect{
		rewrite: func(query string) string {
			n := 0
			return placeholder.ReplaceAllStringFunc(postgresTypes.Replace(query), func(string) string {
				n++
				return "$" + strconv.Itoa(n)
			})
		},
		// One lock for all writers rules out deadlocks and retries, and numbers events
		// in commit order. Group commit makes up for the lost parallelism.
		begin: fmt.Sprintf("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(%d, %d)", writerLock, key),
		bound: func(ctx context.Context) (context.Context, context.CancelFunc) {
			return context.WithTimeout(ctx, dbTimeout)
		},
	}
	return nil
}

// configureSession uses statements, since poolers refuse these as start-up parameters.
func configureSession(ctx context.Context, conn *pgx.Conn) error {
	settings := []string{
		// Only remote_apply is stricter than on.
		"SELECT set_config('synchronous_commit', " +
			"CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)",
		// A process that freezes in a transaction must not stop the others for ever.
		fmt.Sprint("SET idle_in_transaction_session_timeout = ", dbTimeout.Milliseconds()),
		// A bitmap scan reads a whole range for one page, and stale statistics make it look cheap.
		"SET enable_bitmapscan = off",
	}
	if _, err := conn.Exec(ctx, strings.Join(settings, "; ")); err != nil {
		return errors.Join(err, conn.Close(ctx))
	}
	return nil
}
