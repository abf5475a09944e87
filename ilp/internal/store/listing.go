package store

// An index holds an account's transfers of one direction and state in order of time.
// A listing reads at most a page from each of those eight ranges, and merges them. It
// is one statement, so that it sees a transfer that changes state in one range only.
// SQLite seeks by time alone, and so also steps over the rest of one millisecond.

import (
	"context"
	"fmt"
	"strings"

	"github.com/missive/missive/ilp"
)

// A Listing selects an account's transfers. An empty State or Direction selects all.
type Listing struct {
	Account   string
	State     ilp.State
	Direction ilp.Direction
	Since     int64    // the least PreparedAt
	Before    Position // which is left out
}

// A Position is a transfer's place in a listing. It never changes.
type Position struct{ PreparedAt, Seq int64 }

type indexRange struct {
	column    string
	direction ilp.Direction
	state     ilp.State
}

var indexRanges = func() (ranges []indexRange) {
	for _, state := range []ilp.State{ilp.Prepared, ilp.Executed, ilp.Rejected, ilp.Expired} {
		ranges = append(ranges, indexRange{"payer", ilp.Outgoing, state}, indexRange{"payee", ilp.Incoming, state})
	}
	return ranges
}()

func listingQuery() string {
	const newestFirst = " ORDER BY prepared_at DESC, seq DESC"
	page := fmt.Sprintf("%s LIMIT %d", newestFirst, ilp.MaxPage+1)
	var ranges []string
	for _, r := range indexRanges {
		// A subquery hides the state from the planner, which might take open_transfers, and sort all of it.
		ranges = append(ranges, fmt.Sprintf("SELECT * FROM (SELECT prepared_at, seq FROM transfers "+
			"WHERE %s = ? AND state = (SELECT '%s') AND prepared_at >= ? AND (prepared_at, seq) < (?, ?)%s) part", r.column, r.state, page))
	}
	return selectTransfers + "WHERE seq IN (SELECT seq FROM (" + strings.Join(ranges, " UNION ") + page + ") page)" + newestFirst + " LIMIT ?"
}

func (l Listing) args(limit int) (args []any) {
	for _, r := range indexRanges {
		account := l.Account
		if l.State != "" && l.State != r.state || l.Direction != "" && l.Direction != r.direction {
			account = "" // has no transfers
		}
		args = append(args, account, l.Since, l.Before.PreparedAt, l.Before.Seq)
	}
	return append(args, limit)
}

// Transfers returns the newest transfers of l. The limit is at most one more than ilp.MaxPage.
func (s *Store) Transfers(ctx context.Context, l Listing, limit int) ([]Transfer, error) {
	ctx, cancel := s.bound(ctx)
	defer cancel()
	return all[Transfer](ctx, s.reads[listTransfers], l.args(limit)...)
}
