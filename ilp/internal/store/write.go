package store

// A change joins the queue. The one writer takes all that is waiting, runs it in a
// single transaction and syncs once; only then does any of those changes return.
// While it syncs, the next group gathers.

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"time"

	"github.com/google/uuid"

	"github.com/missive/missive/ilp"
)

// maxGroup limits both a commit and the queue, which blocks when full.
const maxGroup = 512

// ErrClosed is the result of a change that Close overtook.
var ErrClosed = errors.New("the ledger is closed")

// Held is the outcome of a transfer that has none yet.
var Held = Outcome{State: ilp.Prepared}

type change struct {
	apply  func(*Tx) error
	result error
	done   chan struct{}
}

// Update runs apply with every other writer excluded, and returns once its work is
// on disk. An error from apply is only its result and undoes nothing, so apply must check
// before it writes. If the database fails, the whole group fails with that error.
func (s *Store) Update(ctx context.Context, apply func(*Tx) error) error {
	c := &change{apply: apply, done: make(chan struct{})}
	select {
	case s.queue <- c:
	case <-s.closing:
		return ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
	select { // too late to give up with ctx: apply may be running, and shares the caller's variables
	case <-c.done:
	case <-s.closing:
		s.done.Wait()
		select {
		case <-c.done:
		default:
			return ErrClosed
		}
	}
	return c.result
}

func (s *Store) writeLoop() {
	defer s.dropWriter()
	for {
		var group []*change
		select {
		case first := <-s.queue:
			group = append(group, first)
		case <-s.closing:
			return
		}
		group, err := s.commit(group)
		if err != nil {
			s.dropWriter()
		}
		for _, c := range group {
			if err != nil {
				c.result = err
			}
			close(c.done)
		}
	}
}

// commit runs group, and what joins the queue meanwhile, as one transaction.
func (s *Store) commit(group []*change) ([]*change, error) {
	ctx, cancel := s.bound(context.Background())
	defer cancel()
	tx, err := s.start(ctx)
	for i := 0; i < len(group); i++ {
		if err == nil {
			tx.Now = time.Now().UnixMilli()
			group[i].result = group[i].apply(tx)
			err = tx.err
		}
		if len(group) < maxGroup && len(s.queue) > 0 {
			group = append(group, <-s.queue)
		}
	}
	if err != nil {
		return group, err
	}
	tx.saveFunds()
	if tx.err != nil {
		return group, tx.err
	}
	finish := "COMMIT"
	if s.Bus != nil && len(tx.events) > 0 {
		finish = s.Bus.announcement() + "; COMMIT"
	}
	if _, err := s.writer.conn.ExecContext(ctx, finish); err != nil {
		return group, err
	}
	s.committed(tx.events)
	return group, nil
}

type writer struct {
	conn *sql.Conn
	statements
	cache
}

func (s *Store) start(ctx context.Context) (*Tx, error) {
	if s.writer != nil {
		if tx, err := s.beginOnWriter(ctx); err == nil {
			return tx, nil
		}
		s.dropWriter() // the server may have dropped an idle connection
	}
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	s.writer = &writer{conn: conn}
	s.writer.statements, err = s.prepare(ctx, conn)
	if err != nil {
		return nil, err
	}
	return s.beginOnWriter(ctx)
}

func (s *Store) beginOnWriter(ctx context.Context) (*Tx, error) {
	if _, err := s.writer.conn.ExecContext(ctx, s.begin); err != nil {
		return nil, err
	}
	w, version := s.writer, int64(0)
	if s.version != "" {
		if err := w.conn.QueryRowContext(ctx, s.version).Scan(&version); err != nil {
			return nil, err
		}
	}
	if version == 0 || version != w.version || len(w.accounts)+len(w.holds) > maxCached {
		w.cache = cache{version, map[string]*Account{}, map[uuid.UUID]Transfer{}}
	}
	tx := &Tx{writer: w, ctx: ctx, stored: map[*Account]funds{}}
	err := w.statements[lastEvent].QueryRowContext(ctx).Scan(&tx.seq)
	return tx, err
}

func (s *Store) dropWriter() {
	if s.writer == nil {
		return
	}
	for _, prepared := range s.writer.statements {
		if prepared != nil {
			_ = prepared.Close()
		}
	}
	discard(s.writer.conn)
	s.writer = nil
}

// discard closes conn instead of pooling it, which rolls back whatever it left open.
func discard(conn *sql.Conn) {
	_ = conn.Raw(func(any) error { return driver.ErrBadConn })
}
