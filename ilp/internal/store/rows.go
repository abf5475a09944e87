package store

import (
	"context"
	"database/sql"
	"errors"

	"github.com/google/uuid"

	"github.com/missive/missive/ilp"
)

// An Account is a row of the table accounts. Amounts are in the ledger's units.
type Account struct {
	Name                   string
	Password               []byte // hashed; nil if nobody may log in
	Balance, Held, Minimum int64
	Admin, Disabled        bool
}

// A Transfer is a row of the table transfers. Times are Unix milliseconds, 0 for none.
type Transfer struct {
	Seq          int64
	ID           uuid.UUID
	Payer, Payee string
	Amount       int64
	Condition    []byte
	ExpiresAt    int64
	Memo, Note   []byte
	Annex        []byte // what only the Five Bells API has a field for
	PreparedAt   int64
	Outcome
}

// An Outcome is the part of a transfer that changes, once.
type Outcome struct {
	State                                   ilp.State
	SettledAt                               int64
	Fulfillment, FulfillmentData, Rejection []byte
}

// An Event is a transfer as one of its changes left it.
type Event struct {
	Seq      int64
	Transfer Transfer
}

type statement int

const (
	getAccount statement = iota
	listAccounts
	putAccount
	setFunds
	getTransfer
	listDue
	listOpen
	listTransfers
	addTransfer
	settleTransfer
	lastEvent
	listEvents
	addEvent
	addAdjustment
	statementCount
)

const (
	accountColumns  = "name, password, balance, held, minimum, admin, disabled"
	transferColumns = "id, payer, payee, amount, condition, expires_at, memo, note, annex, prepared_at, " +
		"state, settled_at, fulfillment, fulfillment_data, rejection"
	selectTransfers = "SELECT seq, " + transferColumns + " FROM transfers "
)

var queries = [statementCount]string{
	getAccount:   "SELECT " + accountColumns + " FROM accounts WHERE name = ?",
	listAccounts: "SELECT " + accountColumns + " FROM accounts ORDER BY name",
	putAccount: "INSERT INTO accounts (" + accountColumns + ") VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (name) DO UPDATE SET " +
		"password = excluded.password, minimum = excluded.minimum, admin = excluded.admin, disabled = excluded.disabled",
	setFunds:    "UPDATE accounts SET balance = ?, held = ? WHERE name = ?",
	getTransfer: selectTransfers + "WHERE id = ?",
	listDue:     selectTransfers + "WHERE state = 'prepared' AND expires_at > 0 AND expires_at < ? ORDER BY expires_at LIMIT ?",
	listOpen: selectTransfers + "WHERE state = 'prepared' AND (expires_at, seq) > (?, ?) AND ? IN (payer, payee) " +
		"ORDER BY expires_at, seq LIMIT ?",
	listTransfers:  listingQuery(),
	addTransfer:    "INSERT INTO transfers (seq, " + transferColumns + ") VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
	settleTransfer: "UPDATE transfers SET state = ?, settled_at = ?, fulfillment = ?, fulfillment_data = ?, rejection = ? WHERE seq = ?",
	lastEvent:      "SELECT coalesce(max(seq), 0) FROM events",
	listEvents: "SELECT event, seq, " + transferColumns + " FROM transfers JOIN (SELECT seq AS event, transfer FROM events " +
		"WHERE seq > ? AND seq <= ? AND ? IN ('', payer, payee) ORDER BY seq LIMIT ?) page ON seq = transfer ORDER BY event",
	addEvent: "INSERT INTO events (seq, transfer, payer, payee) VALUES (?, ?, ?, ?)",
	addAdjustment: "INSERT INTO adjustments (seq, account, amount, made_by, made_at) " +
		"VALUES ((SELECT coalesce(max(seq), 0) + 1 FROM adjustments), ?, ?, ?, ?)",
}

// statements are the queries, prepared for the pool or for the writer's connection.
type statements [statementCount]*sql.Stmt

type preparer interface {
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
}

func (d dialect) prepare(ctx context.Context, on preparer) (prepared statements, err error) {
	for i, query := range queries {
		prepared[i], err = on.PrepareContext(ctx, d.rewrite(query))
		if err != nil {
			break
		}
	}
	return prepared, err
}

func (a *Account) columns() []any {
	return []any{&a.Name, &a.Password, &a.Balance, &a.Held, &a.Minimum, &a.Admin, &a.Disabled}
}

func (t *Transfer) columns() []any {
	return []any{
		&t.Seq, &t.ID, &t.Payer, &t.Payee, &t.Amount, &t.Condition, &t.ExpiresAt, &t.Memo, &t.Note, &t.Annex, &t.PreparedAt,
		&t.State, &t.SettledAt, &t.Fulfillment, &t.FulfillmentData, &t.Rejection,
	}
}

func (e *Event) columns() []any { return append([]any{&e.Seq}, e.Transfer.columns()...) }

type row[T any] interface {
	*T
	columns() []any
}

// one returns nil if there is no such row.
func one[T any, P row[T]](ctx context.Context, query *sql.Stmt, args ...any) (*T, error) {
	found := new(T)
	err := query.QueryRowContext(ctx, args...).Scan(P(found).columns()...)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return found, err
}

func all[T any, P row[T]](ctx context.Context, query *sql.Stmt, args ...any) ([]T, error) {
	rows, err := query.QueryContext(ctx, args...)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	var found []T
	for rows.Next() {
		var next T
		if err := rows.Scan(P(&next).columns()...); err != nil {
			return nil, err
		}
		found = append(found, next)
	}
	return found, rows.Err()
}
