package books

import (
	"bytes"
	"context"
	"encoding/json"
	"time"

	"github.com/google/uuid"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/jsonx"
	"github.com/missive/missive/ilp/internal/money"
	"github.com/missive/missive/ilp/internal/store"
)

// pageSize limits the transfers or events in one answer. A transfer is at most two
// calls of 64 KiB, so a page fits in a message.
const pageSize = ilp.MaxPage

// maxFulfillmentData is well below a call's limit: a connector that has paid must
// always be able to pass the data on, or it would not be paid.
const maxFulfillmentData = 32 << 10

// A Transfer is the public transfer, and its [Annex] as JSON.
type Transfer struct {
	ilp.Transfer
	Annex json.RawMessage
}

// Prepare holds the money for a conditional transfer, or moves it at once for an
// unconditional one. If fresh is false it was a repeat, and moved nothing.
func (b *Books) Prepare(ctx context.Context, caller Caller, request Transfer) (shown Transfer, fresh bool, err error) {
	t, err := b.readTransfer(request)
	if err != nil {
		return shown, false, err
	}
	if !caller.ActsFor(t.Payer) {
		return shown, false, ilp.ErrForbidden.Errorf("%s may not spend the money of %s", caller.Name, t.Payer)
	}
	err = b.store.Update(ctx, func(tx *store.Tx) error {
		stored := tx.Transfer(t.ID)
		fresh = stored == nil
		if fresh {
			return prepare(tx, t)
		}
		if !sameTerms(stored, t) {
			return ilp.ErrConflict.Errorf("the id %s belongs to another transfer", t.ID)
		}
		t = stored
		return nil
	})
	if err != nil {
		return shown, false, b.clientError(err)
	}
	return b.show(caller, t), fresh, nil
}

func prepare(tx *store.Tx, t *store.Transfer) error {
	if overdue(tx, t) {
		return errExpired(t)
	}
	for _, name := range []string{t.Payer, t.Payee} {
		switch account := tx.Account(name); {
		case account == nil:
			return errNoAccount(ilp.ErrUnprocessable, name)
		case account.Disabled:
			return ilp.ErrUnprocessable.Errorf("the account %s is disabled", name)
		}
	}
	payer := tx.Account(t.Payer)
	if payer.Balance-t.Amount < max(payer.Minimum, -money.MaxUnits) {
		return ilp.ErrInsufficientFunds.Errorf("%s has insufficient funds", t.Payer)
	}
	t.PreparedAt = tx.Now
	t.Outcome = store.Held
	if t.Condition == nil {
		if err := credit(tx, t); err != nil {
			return err
		}
		t.State = ilp.Executed
		t.SettledAt = tx.Now
	} else {
		payer.Held += t.Amount
	}
	payer.Balance -= t.Amount
	tx.AddTransfer(t)
	return nil
}

// credit counts the payee's holds against the limit, so that a refund always fits.
func credit(tx *store.Tx, t *store.Transfer) error {
	payee := tx.Account(t.Payee)
	if payee == nil {
		return errNoAccount(ilp.ErrUnprocessable, t.Payee)
	}
	if payee.Balance+payee.Held+t.Amount > money.MaxUnits {
		return errBalanceLimit(t.Payee)
	}
	payee.Balance += t.Amount
	return nil
}

// settle ends a hold: the money goes to the payee if it was executed, and otherwise back.
func settle(tx *store.Tx, t *store.Transfer, outcome store.Outcome) error {
	payer := tx.Account(t.Payer)
	if payer == nil {
		return errNoAccount(ilp.ErrUnprocessable, t.Payer)
	}
	if outcome.State != ilp.Executed {
		payer.Balance += t.Amount
	} else if err := credit(tx, t); err != nil {
		return err
	}
	payer.Held -= t.Amount
	outcome.SettledAt = tx.Now
	t.Outcome = outcome
	tx.Settle(t)
	return nil
}

func overdue(tx *store.Tx, t *store.Transfer) bool { return t.ExpiresAt != 0 && tx.Now > t.ExpiresAt }

func expireIfDue(tx *store.Tx, t *store.Transfer) error {
	if t.State == ilp.Prepared && overdue(tx, t) {
		return settle(tx, t, store.Outcome{State: ilp.Expired})
	}
	return nil
}

// expire refunds every hold whose time has run out.
func (b *Books) expire(ctx context.Context) error {
	for {
		due, err := b.store.Due(ctx, time.Now().UnixMilli(), pageSize)
		if err != nil || len(due) == 0 {
			return err
		}
		err = b.store.Update(ctx, func(tx *store.Tx) error {
			for _, candidate := range due {
				if t := tx.Transfer(candidate.ID); t != nil {
					if err := expireIfDue(tx, t); err != nil {
						return err
					}
				}
			}
			return nil
		})
		if err != nil || len(due) < pageSize {
			return err
		}
	}
}

// Fulfill releases a hold to its payee. If fresh is false that had already happened.
func (b *Books) Fulfill(ctx context.Context, caller Caller, id string, secret ilp.Fulfillment, data []byte) (shown Transfer, fresh bool, err error) {
	if len(data) > maxFulfillmentData {
		return shown, false, ilp.ErrTooLarge.Errorf("a fulfillment's data has at most %d bytes, not %d", maxFulfillmentData, len(data))
	}
	condition := secret.Condition()
	outcome := store.Outcome{State: ilp.Executed, Fulfillment: secret[:], FulfillmentData: data}
	return b.conclude(ctx, caller, id, outcome, func(t *store.Transfer) error {
		if !bytes.Equal(t.Condition, condition[:]) {
			return ilp.ErrUnmetCondition.Errorf("the fulfillment does not match the transfer's condition")
		}
		return nil
	})
}

// Reject returns a hold to its payer. If fresh is false that had already happened.
func (b *Books) Reject(ctx context.Context, caller Caller, id string, reason ilp.Rejection) (shown Transfer, fresh bool, err error) {
	rejection, err := readRejection(reason)
	if err != nil {
		return shown, false, err
	}
	return b.conclude(ctx, caller, id, store.Outcome{State: ilp.Rejected, Rejection: rejection}, func(t *store.Transfer) error {
		if !caller.ActsFor(t.Payee) {
			return ilp.ErrForbidden.Errorf("only its payee may reject a transfer")
		}
		return nil
	})
}

func (b *Books) conclude(ctx context.Context, caller Caller, id string, outcome store.Outcome, allowed func(*store.Transfer) error) (shown Transfer, fresh bool, err error) {
	key, err := ParseID(id)
	if err != nil {
		return shown, false, err
	}
	var t *store.Transfer
	err = b.store.Update(ctx, func(tx *store.Tx) error {
		t = tx.Transfer(key)
		if err := mayView(caller, key, t); err != nil {
			return err
		}
		if t.Condition == nil {
			return ilp.ErrNotConditional.Errorf("the transfer %s has no condition", key)
		}
		if err := allowed(t); err != nil {
			return err
		}
		if err := expireIfDue(tx, t); err != nil {
			return err
		}
		switch t.State {
		case ilp.Prepared:
			fresh = true
			return settle(tx, t, outcome)
		case outcome.State:
			return nil
		case ilp.Expired:
			return errExpired(t)
		default: // the Five Bells client matches this text
			return ilp.ErrConflict.Errorf("Transfers in state %s may not be %s", t.State, outcome.State)
		}
	})
	if err != nil {
		return shown, false, b.clientError(err)
	}
	return b.show(caller, t), fresh, nil
}

// Transfer returns a transfer to one of its parties or the admin.
func (b *Books) Transfer(ctx context.Context, caller Caller, id string) (Transfer, error) {
	t, err := b.find(ctx, caller, id)
	if err != nil {
		return Transfer{}, err
	}
	return b.show(caller, t), nil
}

func (b *Books) find(ctx context.Context, caller Caller, id string) (*store.Transfer, error) {
	key, err := ParseID(id)
	if err != nil {
		return nil, err
	}
	t, err := b.store.Transfer(ctx, key)
	if err != nil {
		return nil, b.clientError(err)
	}
	return t, mayView(caller, key, t)
}

// Pending returns a page of the caller's prepared transfers: those behind the one
// with the id after, or the first if that is empty. An empty page is the last.
func (b *Books) Pending(ctx context.Context, caller Caller, after string) (page []ilp.Transfer, err error) {
	start := new(store.Transfer)
	if after != "" {
		start, err = b.find(ctx, caller, after)
		if err != nil {
			return nil, err
		}
	}
	rows, err := b.store.Pending(ctx, caller.Name, *start, pageSize)
	for _, row := range rows {
		page = append(page, b.show(caller, &row).Native())
	}
	return page, b.clientError(err)
}

func mayView(caller Caller, id uuid.UUID, t *store.Transfer) error {
	if t == nil {
		return ilp.ErrNotFound.Errorf("there is no transfer %s", id)
	}
	if !caller.ActsFor(t.Payer) && !caller.ActsFor(t.Payee) {
		return ilp.ErrForbidden.Errorf("only its parties and the admin see the transfer %s", id)
	}
	return nil
}

func errExpired(t *store.Transfer) error {
	return ilp.ErrExpired.Errorf("the transfer %s expired at %s", t.ID, timeOf(t.ExpiresAt).Format(time.RFC3339Nano))
}

func sameTerms(a, b *store.Transfer) bool {
	return a.Payer == b.Payer && a.Payee == b.Payee && a.Amount == b.Amount && a.ExpiresAt == b.ExpiresAt &&
		bytes.Equal(a.Condition, b.Condition) &&
		jsonx.Equal(a.Memo, b.Memo) && jsonx.Equal(a.Note, b.Note) && jsonx.Equal(a.Annex, b.Annex)
}
