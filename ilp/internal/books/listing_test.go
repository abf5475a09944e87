package books

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/dbtest"
	"github.com/missive/missive/ilp/internal/store"
)

// walk returns the ids on all pages, and calls between after each.
func (b testBooks) walk(caller Caller, query ilp.TransferQuery, between func()) (ids []string) {
	b.t.Helper()
	for {
		page, next, err := b.Transfers(b.t.Context(), caller, query)
		check(b.t, err)
		if len(page) > ilp.MaxPage || len(page) == 0 && query.After != "" && between == nil {
			b.t.Fatalf("%+v gives a page of %d", query, len(page))
		}
		for _, t := range page {
			ids = append(ids, t.ID)
		}
		if next == "" {
			return ids
		}
		query.After = next
		if between != nil {
			between()
		}
	}
}

func TestEveryFilterListsWhatItShould(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, database string) {
		b, random := funded(t, database), rand.New(rand.NewPCG(1, 2))
		states := []ilp.State{ilp.Prepared, ilp.Executed, ilp.Rejected, ilp.Expired}
		names := []string{"alice", "bob", "eve"}
		rows := make([]store.Transfer, 250)
		check(t, b.store.Update(t.Context(), func(tx *store.Tx) error {
			for i := range rows { // many in one millisecond, by clocks that are out of step
				rows[i] = store.Transfer{ID: uuid.New(), Payer: names[random.IntN(3)], Payee: names[random.IntN(3)], Amount: 1, PreparedAt: 1 + random.Int64N(9)}
				rows[i].State = states[random.IntN(4)]
				tx.AddTransfer(&rows[i])
			}
			return nil
		}))
		slices.SortStableFunc(rows, func(a, b store.Transfer) int { return int(a.PreparedAt - b.PreparedAt) })
		slices.Reverse(rows)
		for _, state := range append(states, "") {
			for _, direction := range []ilp.Direction{"", ilp.Incoming, ilp.Outgoing} {
				for _, query := range []ilp.TransferQuery{
					{Limit: 1000}, {Since: time.UnixMilli(3), Limit: 7}, {Until: time.UnixMilli(7), Limit: 7}, {Since: time.UnixMicro(3500), Until: time.UnixMicro(7500)},
				} {
					query.State, query.Direction = state, direction
					var want []string
					for _, row := range rows {
						at := time.UnixMilli(row.PreparedAt)
						party := row.Payer == "alice" && direction != ilp.Incoming || row.Payee == "alice" && direction != ilp.Outgoing
						if party && (state == "" || row.State == state) && !at.Before(query.Since) && (query.Until.IsZero() || at.Before(query.Until)) {
							want = append(want, row.ID.String())
						}
					}
					if got := b.walk(alice, query, nil); len(want) == 0 || !slices.Equal(got, want) {
						t.Errorf("%+v lists %d transfers, want %d, or in another order", query, len(got), len(want))
					}
				}
			}
		}
	})
}

func TestPagesNeitherSkipNorRepeatWhileTransfersChange(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, database string) {
		b := funded(t, database)
		var newestFirst []string
		add := func() {
			transfer := hold("1", time.Hour)
			b.want(ilp.Prepared, true)(b.Prepare(t.Context(), alice, transfer))
			newestFirst = slices.Insert(newestFirst, 0, transfer.ID)
		}
		for range 12 {
			add()
		}
		want, page := slices.Clone(newestFirst), 0
		got := b.walk(bob, ilp.TransferQuery{Limit: 3}, func() {
			page++
			add()
			b.want(ilp.Executed, true)(b.Fulfill(t.Context(), bob, want[3*page-1], secret, nil)) // the last seen
			b.want(ilp.Rejected, true)(b.Reject(t.Context(), bob, want[3*page], reason))         // the next
		})
		if !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}

		// Settling what a page shows, as a payee would, takes it out of the listing.
		query := ilp.TransferQuery{State: ilp.Prepared, Limit: 1}
		want, page = b.walk(bob, query, nil), 0
		got = b.walk(bob, query, func() {
			b.want(ilp.Executed, true)(b.Fulfill(t.Context(), bob, want[page], secret, nil))
			page++
		})
		if len(want) != 9 || !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestWhoMayListAndWhatIsRefused(t *testing.T) {
	t.Parallel()
	b, transfer := funded(t, dbtest.SQLite(t)), hold("1", time.Hour)
	transfer.Note = []byte(`{"k":"v"}`)
	b.want(ilp.Prepared, true)(b.Prepare(t.Context(), alice, transfer))
	for _, caller := range []Caller{bob, admin} {
		page, _, err := b.Transfers(t.Context(), caller, ilp.TransferQuery{Account: "Bob"})
		if len(page) != 1 || (page[0].Note != nil) != caller.Admin {
			t.Errorf("%s sees %+v, %v", caller.Name, page, err)
		}
	}
	for query, want := range map[ilp.TransferQuery]ilp.Code{
		{Account: "bob"}:          ilp.ErrForbidden,
		{After: transfer.ID}:      ilp.ErrForbidden,
		{Account: "nobody"}:       ilp.ErrNotFound,
		{After: uuid.NewString()}: ilp.ErrNotFound,
		{After: "7"}:              ilp.ErrInvalidBody,
		{State: "paid"}:           ilp.ErrInvalidBody,
		{Direction: "up"}:         ilp.ErrInvalidBody,
		{Limit: -1}:               ilp.ErrInvalidBody,
		{Since: time.Now(), Until: time.Unix(1, 0)}: ilp.ErrInvalidBody,
	} {
		if page, _, err := b.Transfers(t.Context(), eve, query); !errors.Is(err, want) || page != nil {
			t.Errorf("%+v: got %v, %v; want %v", query, page, err, want)
		}
	}
}
