package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
)

// chunkSize keeps a notification, in base64, under PostgreSQL's 8,000 bytes.
const chunkSize = 5700

// A Bus carries notices between the processes of one ledger, by LISTEN and NOTIFY.
// A notification is "SENDER CHUNKS-LEFT BASE64"; an empty notice announces a commit.
type Bus struct {
	db      *sql.DB
	config  *pgx.ConnConfig
	key     uint32
	channel string
	self    string
}

func newBus(db *sql.DB, config *pgx.ConnConfig, key uint32) *Bus {
	return &Bus{db: db, config: config, key: key, channel: fmt.Sprintf("missive_ledger_%d", key), self: rand.Text()}
}

// announcement is the statement that tells the others of the commit it is part of.
func (b *Bus) announcement() string { return fmt.Sprintf("NOTIFY %s, '%s 0 '", b.channel, b.self) }

// Publish sends notice to the other processes, and returns how many are listening.
func (b *Bus) Publish(ctx context.Context, notice []byte) (others int, err error) {
	ctx, cancel := context.WithTimeout(ctx, dbTimeout)
	defer cancel()
	var chunks []string
	left := (len(notice) - 1) / chunkSize
	for chunk := range slices.Chunk(notice, chunkSize) {
		chunks = append(chunks, b.self+" "+strconv.Itoa(left)+" "+base64.StdEncoding.EncodeToString(chunk))
		left--
	}
	// The chunks of one transaction arrive together and in order.
	err = b.db.QueryRowContext(ctx, `
		SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database AND datname = current_database()
		WHERE locktype = 'advisory' AND classid = $1 AND objid = $2
		AND pid NOT IN (SELECT pid FROM pg_stat_activity WHERE application_name = $3)`,
		memberLock, b.key, b.name()).Scan(&others)
	if err == nil && others > 0 {
		_, err = b.db.ExecContext(ctx, "SELECT pg_notify($1, chunk) FROM unnest($2::text[]) chunk", b.channel, chunks)
	}
	return others, err
}

func (b *Bus) name() string { return "missive ledger " + b.self }

// Listen calls ready once it is listening, then receive with each notice from
// another process. It returns when ctx ends or the connection fails.
func (b *Bus) Listen(ctx context.Context, ready func(), receive func(notice []byte)) error {
	config := b.config.Copy()
	config.RuntimeParams["application_name"] = b.name()
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	// Holding the shared lock is how a process is counted, for as long as it lives.
	if _, err := conn.Exec(ctx, fmt.Sprintf("LISTEN %s; SELECT pg_advisory_lock_shared(%d, %d)", b.channel, memberLock, b.key)); err != nil {
		return err
	}
	ready()
	var notice []byte
	for {
		notification, err := conn.WaitForNotification(ctx)
		if err != nil {
			return err
		}
		parts := strings.SplitN(notification.Payload, " ", 3)
		if len(parts) != 3 || parts[0] == b.self {
			continue
		}
		notice, err = base64.StdEncoding.AppendDecode(notice, []byte(parts[2]))
		if err != nil {
			return fmt.Errorf("foreign notification on %s: %w", b.channel, err)
		}
		if parts[1] == "0" {
			receive(notice)
			notice = nil
		}
	}
}
