package store

import (
	"context"

	"github.com/google/uuid"
)

// Account returns the named account, or nil.
func (s *Store) Account(ctx context.Context, name string) (*Account, error) {
	ctx, cancel := s.bound(ctx)
	defer cancel()
	return one[Account](ctx, s.reads[getAccount], name)
}

// Accounts returns all accounts as of one moment, by name.
func (s *Store) Accounts(ctx context.Context) ([]Account, error) {
	ctx, cancel := s.bound(ctx)
	defer cancel()
	return all[Account](ctx, s.reads[listAccounts])
}

// Transfer returns the transfer with this id, or nil.
func (s *Store) Transfer(ctx context.Context, id uuid.UUID) (*Transfer, error) {
	ctx, cancel := s.bound(ctx)
	defer cancel()
	return one[Transfer](ctx, s.reads[getTransfer], id[:])
}

// Due returns prepared transfers whose deadline is before now, oldest first.
func (s *Store) Due(ctx context.Context, now int64, limit int) ([]Transfer, error) {
	ctx, cancel := s.bound(ctx)
	defer cancel()
	return all[Transfer](ctx, s.reads[listDue], now, limit)
}

// Pending returns an account's prepared transfers by deadline, starting behind after.
func (s *Store) Pending(ctx context.Context, account string, after Transfer, limit int) ([]Transfer, error) {
	ctx, cancel := s.bound(ctx)
	defer cancel()
	return all[Transfer](ctx, s.reads[listOpen], after.ExpiresAt, after.Seq, account, limit)
}

// LastEvent returns the number of the newest event, or 0.
func (s *Store) LastEvent(ctx context.Context) (seq int64, err error) {
	ctx, cancel := s.bound(ctx)
	defer cancel()
	err = s.reads[lastEvent].QueryRowContext(ctx).Scan(&seq)
	return seq, err
}

// Events returns an account's events in (after, upTo], or everybody's if account is empty.
func (s *Store) Events(ctx context.Context, account string, after, upTo int64, limit int) ([]Event, error) {
	ctx, cancel := s.bound(ctx)
	defer cancel()
	events, err := all[Event](ctx, s.reads[listEvents], after, upTo, account, limit)
	for i := range events {
		if t := &events[i].Transfer; events[i].Seq == t.Seq && t.Condition != nil {
			t.Outcome = Held // the row may have moved on since this, its first event
		}
	}
	return events, err
}
