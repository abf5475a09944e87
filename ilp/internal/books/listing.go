package books

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/store"
)

// Transfers returns a page of an account's transfers to its owner or the admin, and
// the After of the next page if there is one.
func (b *Books) Transfers(ctx context.Context, caller Caller, query ilp.TransferQuery) (page []Transfer, next string, err error) {
	listing, err := b.readQuery(ctx, caller, query)
	if err != nil {
		return nil, "", err
	}
	limit := min(cmp.Or(query.Limit, ilp.MaxPage), ilp.MaxPage)
	rows, err := b.store.Transfers(ctx, listing, limit+1)
	if err != nil {
		return nil, "", b.clientError(err)
	}
	if len(rows) > limit {
		rows = rows[:limit]
		next = rows[limit-1].ID.String()
	}
	for _, row := range rows {
		page = append(page, b.show(caller, &row))
	}
	return page, next, nil
}

func (b *Books) readQuery(ctx context.Context, caller Caller, query ilp.TransferQuery) (listing store.Listing, err error) {
	switch {
	case !slices.Contains([]ilp.State{"", ilp.Prepared, ilp.Executed, ilp.Rejected, ilp.Expired}, query.State):
		return listing, ilp.ErrInvalidBody.Errorf("the state %.64q is not prepared, executed, rejected or expired", query.State)
	case !slices.Contains([]ilp.Direction{"", ilp.Incoming, ilp.Outgoing}, query.Direction):
		return listing, ilp.ErrInvalidBody.Errorf("the direction %.64q is not incoming or outgoing", query.Direction)
	case query.Limit < 0:
		return listing, ilp.ErrInvalidBody.Errorf("the limit %d is below zero", query.Limit)
	case !query.Until.IsZero() && query.Since.After(query.Until):
		return listing, ilp.ErrInvalidBody.Errorf("since is later than until")
	}
	account, err := b.Account(ctx, caller, cmp.Or(query.Account, caller.Name))
	if err != nil {
		return listing, err
	}
	listing = store.Listing{
		Account: account.Name, State: query.State, Direction: query.Direction,
		Since: ceilMillis(query.Since), Before: store.Position{PreparedAt: math.MaxInt64},
	}
	if !query.Until.IsZero() {
		listing.Before.PreparedAt = ceilMillis(query.Until)
	}
	if query.After != "" {
		last, err := b.find(ctx, caller, query.After)
		if err != nil {
			return listing, err
		}
		if last.PreparedAt < listing.Before.PreparedAt {
			listing.Before = store.Position{PreparedAt: last.PreparedAt, Seq: last.Seq}
		}
	}
	return listing, nil
}

func ceilMillis(t time.Time) int64 { return t.Add(time.Millisecond - 1).UnixMilli() }
