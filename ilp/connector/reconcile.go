package connector

// The note of each outgoing transfer names the incoming one. So the ledgers alone show
// a loss: an outgoing transfer that was executed, whose incoming one never will be.

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/missive/missive/ilp"
)

const (
	// lookBack is how many of its payments on each ledger the connector checks. Counted
	// from the last, they include those of a crash however long ago that was.
	lookBack       = 10_000
	parallelChecks = 16
)

// A source is the note of an outgoing transfer.
type source struct {
	Ledger string `json:"source_transfer_ledger"`
	ID     string `json:"source_transfer_id"`
}

// keepReconciled checks the payments made on l: now, and whenever one was left in doubt.
func (c *Connector) keepReconciled(l *ledger) {
	for {
		checked, err := c.reconcile(l)
		switch {
		case c.lifetime.Err() != nil:
			return
		case err != nil:
			c.log.Warn("could not check for losses", "ledger", l.info.Prefix, "error", err)
		default:
			c.log.Debug("checked for losses", "ledger", l.info.Prefix, "payments", checked)
		}
		select {
		case <-l.inDoubt:
		case <-c.lifetime.Done():
			return
		}
	}
}

func (c *Connector) reconcileAgain() {
	for _, l := range c.ledgers {
		select {
		case l.inDoubt <- struct{}{}:
		default:
		}
	}
}

func (c *Connector) reconcile(l *ledger) (checked int, err error) {
	var checks errgroup.Group
	checks.SetLimit(parallelChecks)
	for out, err := range c.recentlyPaid(l, lookBack) {
		if err != nil {
			return checked, errors.Join(err, checks.Wait())
		}
		var from source
		if json.Unmarshal(out.Note, &from) == nil && from.ID != "" { // otherwise its operator made it
			checked++
			checks.Go(func() error { return c.check(out, from) })
		}
	}
	return checked, checks.Wait()
}

// recentlyPaid yields the last n transfers that the connector paid on l, and
// those before them that may still have been under way then.
func (c *Connector) recentlyPaid(l *ledger, n int) iter.Seq2[ilp.Transfer, error] {
	return func(yield func(ilp.Transfer, error) bool) {
		query := ilp.TransferQuery{State: ilp.Executed, Direction: ilp.Outgoing}
		for count := 0; ; {
			page, err := c.readPage(l, query)
			if err != nil {
				yield(ilp.Transfer{}, err)
				return
			}
			for _, t := range page.Transfers {
				count++
				if count == n {
					query.Since = t.PreparedAt.Add(-c.longestPayment())
				}
				if t.PreparedAt.Before(query.Since) || !yield(t, nil) {
					return
				}
			}
			if page.Next == "" {
				return
			}
			query.After = page.Next
		}
	}
}

// readPage asks for less after each failure, since long memos can make a page too large
// for a slow link.
func (c *Connector) readPage(l *ledger, query ilp.TransferQuery) (ilp.TransferPage, error) {
	limit := ilp.MaxPage
	return retry(c.lifetime, time.Time{}, func(ctx context.Context) (ilp.TransferPage, error) {
		query.Limit = limit
		limit = max(limit/2, 1)
		return l.Transfers(ctx, query)
	})
}

// check reports out if it was not paid for. One whose incoming transfer is still open
// is being settled.
func (c *Connector) check(out ilp.Transfer, from source) error {
	i := slices.IndexFunc(c.ledgers, func(l *ledger) bool { return l.info.Prefix == from.Ledger })
	if i < 0 {
		return ilp.ErrNoRoute.Errorf("some payments came from %.100q, which is no longer among the connector's ledgers", from.Ledger)
	}
	in, err := retry(c.lifetime, time.Time{}, func(ctx context.Context) (ilp.Transfer, error) { return c.ledgers[i].Transfer(ctx, from.ID) })
	switch {
	case errors.Is(err, ilp.ErrNotFound): // as after a ledger was restored from a backup
		c.reportLoss(ilp.Transfer{ID: from.ID}, out)
	case err != nil:
		return err
	case in.State == ilp.Expired || in.State == ilp.Rejected:
		c.reportLoss(in, out)
	}
	return nil
}

// reportLoss logs a loss, once in a run.
func (c *Connector) reportLoss(in, out ilp.Transfer) {
	if known, _ := c.reported.ContainsOrAdd(out.ID, struct{}{}); !known {
		c.log.Error("paid, and was not paid", "paid", c.amountOf(out), "to", out.To, "outgoing", out.ID, "at", out.SettledAt,
			"due", c.amountOf(in), "from", in.From, "incoming", in.ID)
	}
}

func (c *Connector) amountOf(t ilp.Transfer) string {
	l := c.ledgerOf(t.From)
	if l == nil {
		return "unknown"
	}
	return string(t.Amount) + " " + l.info.Currency
}
