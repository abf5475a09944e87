package store

import (
	"context"

	"github.com/google/uuid"

	"github.com/missive/missive/ilp"
)

const (
	maxCached     = 4096    // accounts and holds together; beyond that the cache starts afresh
	maxCachedMemo = 2 << 10 // bytes
)

// A cache spares the writer the reads of rows that it wrote itself. It lasts from one
// commit to the next only if the database shows that nobody else has written.
type cache struct {
	version  int64
	accounts map[string]*Account
	holds    map[uuid.UUID]Transfer
}

// A Tx is a change's view of the database. Its methods return no errors: after a
// failure they find and write nothing, and the change's result is replaced by the failure.
type Tx struct {
	// Now is the change's one clock reading, in Unix milliseconds, taken under the lock.
	Now int64

	*writer
	ctx    context.Context
	err    error
	seq    int64
	stored map[*Account]funds // what the rows of the accounts in use hold
	events []Event
}

type funds struct{ balance, held int64 }

func (tx *Tx) exec(which statement, args ...any) {
	if tx.err == nil {
		_, tx.err = tx.statements[which].ExecContext(tx.ctx, args...)
	}
}

// Account returns the named account, or nil. Changes to its Balance and Held are
// saved with the commit.
func (tx *Tx) Account(name string) *Account {
	account := tx.accounts[name]
	if account == nil && tx.err == nil {
		account, tx.err = one[Account](tx.ctx, tx.statements[getAccount], name)
	}
	if account == nil || tx.err != nil {
		return nil
	}
	if _, inUse := tx.stored[account]; !inUse {
		tx.accounts[name] = account
		tx.stored[account] = funds{account.Balance, account.Held}
	}
	return account
}

// PutAccount creates or replaces an account, and records who changed its balance.
func (tx *Tx) PutAccount(a Account, by string) {
	minted := a.Balance
	if known := tx.Account(a.Name); known != nil {
		minted -= known.Balance
		*known = a
	}
	if minted != 0 {
		tx.exec(addAdjustment, a.Name, minted, by, tx.Now)
	}
	tx.exec(putAccount, a.Name, a.Password, a.Balance, a.Held, a.Minimum, a.Admin, a.Disabled)
}

func (tx *Tx) saveFunds() {
	for a, before := range tx.stored {
		if before != (funds{a.Balance, a.Held}) {
			tx.exec(setFunds, a.Balance, a.Held, a.Name)
		}
	}
}

// Transfer returns a copy of the transfer with this id, or nil.
func (tx *Tx) Transfer(id uuid.UUID) *Transfer {
	if tx.err != nil {
		return nil
	}
	if held, ok := tx.holds[id]; ok {
		return &held
	}
	var t *Transfer
	t, tx.err = one[Transfer](tx.ctx, tx.statements[getTransfer], id[:])
	if tx.err != nil {
		return nil
	}
	return t
}

// AddTransfer numbers and stores t, with its first event.
func (tx *Tx) AddTransfer(t *Transfer) {
	t.Seq = tx.seq + 1
	tx.exec(addTransfer, t.Seq, t.ID[:], t.Payer, t.Payee, t.Amount, t.Condition, t.ExpiresAt, t.Memo, t.Note, t.Annex,
		t.PreparedAt, string(t.State), t.SettledAt, t.Fulfillment, t.FulfillmentData, t.Rejection)
	if t.State == ilp.Prepared && len(t.Memo)+len(t.Note)+len(t.Annex) <= maxCachedMemo {
		tx.holds[t.ID] = *t
	}
	tx.addEvent(t)
}

// Settle stores t's outcome, with its event.
func (tx *Tx) Settle(t *Transfer) {
	tx.exec(settleTransfer, string(t.State), t.SettledAt, t.Fulfillment, t.FulfillmentData, t.Rejection, t.Seq)
	delete(tx.holds, t.ID)
	tx.addEvent(t)
}

func (tx *Tx) addEvent(t *Transfer) {
	tx.seq++
	tx.exec(addEvent, tx.seq, t.Seq, t.Payer, t.Payee)
	tx.events = append(tx.events, Event{Seq: tx.seq, Transfer: *t})
}
