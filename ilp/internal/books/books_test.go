package books

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/dbtest"
)

var (
	admin  = Caller{Name: "admin", Admin: true}
	alice  = Caller{Name: "alice"}
	bob    = Caller{Name: "bob"}
	eve    = Caller{Name: "eve"}
	secret = ilp.Fulfillment{1, 2, 3}
	reason = ilp.Rejection{Code: "F99", Name: "Application Error", Message: "no \x00 thanks", TriggeredBy: "example.red.bob"}
)

type testBooks struct {
	*Books
	t *testing.T
}

func open(t *testing.T, database string) testBooks {
	t.Helper()
	b, err := Open(t.Context(), Config{Database: database, Prefix: "example.red.", Currency: "USD", Scale: 2, AdminPassword: "admin's"})
	check(t, err)
	t.Cleanup(func() { check(t, b.Close()) })
	return testBooks{b, t}
}

// funded opens books in which alice has 100, and bob and eve nothing.
func funded(t *testing.T, database string) testBooks {
	t.Helper()
	b := open(t, database)
	b.put(ilp.AccountChange{Name: "alice", Balance: "100"})
	b.put(ilp.AccountChange{Name: "bob"})
	b.put(ilp.AccountChange{Name: "eve"})
	return b
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (b testBooks) put(change ilp.AccountChange) {
	b.t.Helper()
	_, _, err := b.PutAccount(b.t.Context(), admin, change)
	check(b.t, err)
}

// want returns a check for the results of Prepare, Fulfill and Reject.
func (b testBooks) want(state ilp.State, wantFresh bool) func(Transfer, bool, error) Transfer {
	return func(got Transfer, fresh bool, err error) Transfer {
		b.t.Helper()
		if err != nil || got.State != state || fresh != wantFresh {
			b.t.Fatalf("got %q, fresh %t, %v; want %q, fresh %t", got.State, fresh, err, state, wantFresh)
		}
		return got
	}
}

func (b testBooks) refused(code ilp.Code) func(Transfer, bool, error) {
	return func(_ Transfer, _ bool, err error) {
		b.t.Helper()
		if !errors.Is(err, code) {
			b.t.Fatalf("got %v, want %v", err, code)
		}
	}
}

// funds compares the accounts that have any money with "name balance+held ...".
func (b testBooks) funds(want string) {
	b.t.Helper()
	accounts, err := b.Accounts(b.t.Context(), admin)
	check(b.t, err)
	var got []string
	for _, a := range accounts {
		if a.Balance != "0" || a.Held != "0" {
			got = append(got, fmt.Sprintf("%s %s+%s", a.Name, a.Balance, a.Held))
		}
	}
	if strings.Join(got, " ") != want {
		b.t.Fatalf("funds are %q, want %q", got, want)
	}
}

// history reads n of caller's events behind a cursor.
func (b testBooks) history(caller Caller, after int64, n int) (all []Event) {
	b.t.Helper()
	for start := time.Now(); len(all) < n; {
		events, next, err := b.Events(b.t.Context(), caller, caller.Name, after, time.Second)
		check(b.t, err)
		if time.Since(start) > 30*time.Second {
			b.t.Fatalf("only %d of %d events came", len(all), n)
		}
		all, after = append(all, events...), next
	}
	return all
}

// hold is a conditional transfer from alice to bob.
func hold(amount ilp.Amount, lifetime time.Duration) Transfer {
	return Transfer{Transfer: ilp.Transfer{
		ID: uuid.NewString(), From: "example.red.alice", To: "example.red.bob", Amount: amount,
		Condition: secret.Condition(), ExpiresAt: time.Now().Add(lifetime),
	}}
}

// shortHold prepares a hold that expires soon, however slow the machine.
func (b testBooks) shortHold() Transfer {
	for lifetime := 100 * time.Millisecond; ; lifetime *= 2 {
		t, _, err := b.Prepare(b.t.Context(), alice, hold("1", lifetime))
		if !errors.Is(err, ilp.ErrExpired) {
			check(b.t, err)
			return t
		}
	}
}

func together(n int, run func(i int)) {
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { run(i) })
	}
	group.Wait()
}

func TestLifeOfATransfer(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, database string) {
		b, ctx := funded(t, database), t.Context()
		paid := hold("10.5", time.Hour)
		paid.Memo = []byte(`{"a":1,"b":"\u0000"}`)
		b.want(ilp.Prepared, true)(b.Prepare(ctx, alice, paid))
		b.funds("alice 89.5+10.5")
		paid.Amount, paid.Memo = "1.05e1", []byte(`{"b":"\u0000", "a":1}`)
		b.want(ilp.Prepared, false)(b.Prepare(ctx, alice, paid))
		other := paid
		other.Amount = "11"
		b.refused(ilp.ErrConflict)(b.Prepare(ctx, alice, other))
		b.refused(ilp.ErrUnmetCondition)(b.Fulfill(ctx, bob, paid.ID, ilp.Fulfillment{}, nil))
		b.refused(ilp.ErrTooLarge)(b.Fulfill(ctx, bob, paid.ID, secret, make([]byte, maxFulfillmentData+1)))
		b.want(ilp.Executed, true)(b.Fulfill(ctx, bob, paid.ID, secret, []byte("thanks")))
		if again := b.want(ilp.Executed, false)(b.Fulfill(ctx, bob, paid.ID, secret, nil)); string(again.FulfillmentData) != "thanks" {
			t.Errorf("a repeat changed the data to %q", again.FulfillmentData)
		}
		b.want(ilp.Executed, false)(b.Prepare(ctx, alice, paid))
		b.refused(ilp.ErrConflict)(b.Reject(ctx, bob, paid.ID, reason))
		b.funds("alice 89.5+0 bob 10.5+0")

		declined := hold("5", time.Hour)
		b.want(ilp.Prepared, true)(b.Prepare(ctx, alice, declined))
		b.refused(ilp.ErrForbidden)(b.Reject(ctx, alice, declined.ID, reason))
		b.want(ilp.Rejected, true)(b.Reject(ctx, bob, declined.ID, reason))
		if again := b.want(ilp.Rejected, false)(b.Reject(ctx, bob, declined.ID, reason)); again.Rejection.Message != reason.Message {
			t.Errorf("the reason became %+v", again.Rejection)
		}
		b.refused(ilp.ErrConflict)(b.Fulfill(ctx, bob, declined.ID, secret, nil))

		plain := hold("0.5", time.Hour)
		plain.Condition = ilp.Condition{}
		b.want(ilp.Executed, true)(b.Prepare(ctx, alice, plain))
		b.refused(ilp.ErrNotConditional)(b.Reject(ctx, bob, plain.ID, reason))

		late := b.shortHold()
		const states = "prepared executed prepared rejected executed prepared expired "
		wantHistory := func(b testBooks) {
			got := ""
			for _, event := range b.history(bob, 0, 7) {
				got += string(event.Transfer.State) + " "
			}
			if got != states {
				t.Errorf("the events are %s", got)
			}
		}
		wantHistory(b)
		wantHistory(open(t, database)) // from disk, not from memory
		b.refused(ilp.ErrExpired)(b.Fulfill(ctx, bob, late.ID, secret, nil))
		b.funds("alice 89+0 bob 11+0")
	})
}

func TestBadTransfersMoveNothing(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, database string) {
		b := funded(t, database)
		b.put(ilp.AccountChange{Name: "eve", Disabled: new(true)})
		b.put(ilp.AccountChange{Name: "rich", Balance: "9999999999999999.99"})
		for i, c := range []struct {
			want  ilp.Code
			spoil func(*Transfer)
		}{
			{ilp.ErrUnprocessable, func(t *Transfer) { t.Amount = "-1" }},
			{ilp.ErrUnprocessable, func(t *Transfer) { t.Amount = "0" }},
			{ilp.ErrUnprocessable, func(t *Transfer) { t.Amount = "0.001" }},
			{ilp.ErrUnprocessable, func(t *Transfer) { t.Amount = "1e1000000000" }},
			{ilp.ErrInvalidBody, func(t *Transfer) { t.Amount = "ten" }},
			{ilp.ErrInsufficientFunds, func(t *Transfer) { t.Amount = "100.01" }},
			{ilp.ErrInvalidBody, func(t *Transfer) { t.ID = "17" }},
			{ilp.ErrInvalidBody, func(t *Transfer) { t.To = "example.blue.bob" }},
			{ilp.ErrInvalidBody, func(t *Transfer) { t.To = "example.red.b'; --\x00" }},
			{ilp.ErrInvalidBody, func(t *Transfer) { t.Memo = []byte(`"text"`) }},
			{ilp.ErrUnprocessable, func(t *Transfer) { t.To = "example.red.nobody" }},
			{ilp.ErrUnprocessable, func(t *Transfer) { t.To = "example.red.eve" }},
			{ilp.ErrUnprocessable, func(t *Transfer) { t.To, t.Condition = "example.red.rich", ilp.Condition{} }},
			{ilp.ErrForbidden, func(t *Transfer) { t.From = "example.red.rich" }},
			{ilp.ErrExpired, func(t *Transfer) { t.ExpiresAt = time.Unix(0, 0) }},
		} {
			transfer := hold("1", time.Hour)
			c.spoil(&transfer)
			if _, _, err := b.Prepare(t.Context(), alice, transfer); !errors.Is(err, c.want) {
				t.Errorf("case %d: got %v, want %v", i, err, c.want)
			}
		}
		b.funds("alice 100+0 rich 9999999999999999.99+0")
		if cursor, err := b.Cursor(t.Context()); cursor != 0 || err != nil {
			t.Errorf("%d events, %v", cursor, err)
		}
	})
}

func TestAccountsAndLogins(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, database string) {
		b, ctx := funded(t, database), t.Context()
		for _, change := range []ilp.AccountChange{{Name: "alice", Balance: "1000"}, {Name: "alice", Admin: new(true)}, {Name: "alice", Minimum: ilp.Unlimited}, {Name: "bob", Password: "x"}} {
			if _, _, err := b.PutAccount(ctx, alice, change); !errors.Is(err, ilp.ErrForbidden) {
				t.Errorf("alice's %+v: %v", change, err)
			}
		}
		if _, err := b.Login(ctx, "alice", "", "test"); !errors.Is(err, ilp.ErrUnauthorized) {
			t.Errorf("login to an account without a password: %v", err)
		}
		b.put(ilp.AccountChange{Name: "Alice", Password: "first", Minimum: ilp.Unlimited})
		caller, err := b.Login(ctx, "ALICE", "first", "test")
		check(t, err)
		b.want(ilp.Prepared, true)(b.Prepare(ctx, caller, hold("500", time.Hour)))
		b.funds("alice -400+500")

		token := b.Token(caller)
		_, err = open(t, database).Authenticate(ctx, token) // as after a restart
		check(t, err)
		_, err = b.Authenticate(ctx, token)
		check(t, err)
		_, _, err = b.PutAccount(ctx, caller, ilp.AccountChange{Name: "alice", Password: "second"})
		check(t, err)
		if _, err := b.Authenticate(ctx, token); !errors.Is(err, ilp.ErrUnauthorized) {
			t.Errorf("a token outlived its password: %v", err)
		}
	})
}

func TestAFulfilmentRacesTheDeadline(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, database string) {
		b := funded(t, database)
		var executed atomic.Int64
		together(100, func(i int) {
			held := b.shortHold()
			time.Sleep(time.Until(held.ExpiresAt) + time.Duration(i-70)*time.Millisecond/2)
			_, _, verdict := b.Fulfill(t.Context(), bob, held.ID, secret, nil)
			got, err := b.Transfer(t.Context(), alice, held.ID)
			switch inTime := !got.SettledAt.After(got.ExpiresAt); {
			case err == nil && inTime && got.State == ilp.Executed && verdict == nil:
				executed.Add(1)
			case err == nil && !inTime && got.State == ilp.Expired && errors.Is(verdict, ilp.ErrExpired):
			default:
				t.Errorf("%s at %v, with the deadline %v: %v, %v", got.State, got.SettledAt, got.ExpiresAt, verdict, err)
			}
		})
		paid := executed.Load()
		b.funds(strings.TrimSuffix(fmt.Sprintf("alice %d+0 bob %d+0", 100-paid, paid), " bob 0+0"))
	})
}

// A real clock may put all of the race above on one side of the deadline.
func TestTheDeadlineItselfIsInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx := funded(t, dbtest.SQLite(t)), t.Context()
		const lifetime = tick / 2 // so that the fulfilment decides, and not the sweep
		punctual, late := hold("1", lifetime), hold("2", lifetime)
		b.want(ilp.Prepared, true)(b.Prepare(ctx, alice, punctual))
		b.want(ilp.Prepared, true)(b.Prepare(ctx, alice, late))
		time.Sleep(lifetime)
		if got := b.want(ilp.Executed, true)(b.Fulfill(ctx, bob, punctual.ID, secret, nil)); !got.SettledAt.Equal(got.ExpiresAt) {
			t.Errorf("settled at %v, with the deadline %v", got.SettledAt, got.ExpiresAt)
		}
		time.Sleep(time.Millisecond)
		b.refused(ilp.ErrExpired)(b.Fulfill(ctx, bob, late.ID, secret, nil))
		b.want(ilp.Executed, false)(b.Fulfill(ctx, bob, punctual.ID, secret, nil))
		b.funds("alice 99+0 bob 1+0")
	})
}

func TestConcurrentRepeatsCountOnce(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, database string) {
		processes := []testBooks{funded(t, database), open(t, database)}
		transfer := hold("10", time.Hour)
		var changes, holds atomic.Int64
		count := func(_ Transfer, fresh bool, err error) {
			if err != nil {
				t.Error(err)
			} else if fresh {
				changes.Add(1)
			}
		}
		together(50, func(i int) { count(processes[i%2].Prepare(t.Context(), alice, transfer)) })
		together(50, func(i int) { count(processes[i%2].Fulfill(t.Context(), bob, transfer.ID, secret, nil)) })
		together(50, func(i int) { // more than alice can afford
			if _, _, err := processes[i%2].Prepare(t.Context(), alice, hold("10", time.Hour)); err == nil {
				holds.Add(1)
			} else if !errors.Is(err, ilp.ErrInsufficientFunds) {
				t.Error(err)
			}
		})
		if changes.Load() != 2 || holds.Load() != 9 {
			t.Errorf("%d changes and %d holds, want 2 and 9", changes.Load(), holds.Load())
		}
		processes[0].funds("alice 0+90 bob 10+0")
	})
}

func TestManyFundedTransfersAllSucceed(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, database string) {
		const n = 2*pageSize + 50
		processes := []testBooks{funded(t, database), open(t, database)}
		together(n, func(i int) {
			if _, _, err := processes[i%2].Prepare(t.Context(), alice, hold("0.4", time.Hour)); err != nil {
				t.Error(err)
			}
		})
		processes[0].funds("alice 0+100")
		for _, b := range append(processes, open(t, database)) {
			for i, event := range b.history(bob, 0, n) {
				if event.Cursor != int64(i+1) {
					t.Fatalf("event %d has the cursor %d", i+1, event.Cursor)
				}
			}
		}
		open := map[string]bool{}
		for after := ""; ; {
			page, err := processes[0].Pending(t.Context(), bob, after)
			check(t, err)
			if len(page) == 0 {
				break
			}
			for _, transfer := range page {
				after, open[transfer.ID] = transfer.ID, true
			}
		}
		if len(open) != n {
			t.Errorf("%d transfers are pending, want %d", len(open), n)
		}
	})
}

func TestAHoldExpiresWhileTheLedgerIsDown(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, database string) {
		b := funded(t, database)
		held := b.shortHold()
		check(t, b.Close())
		time.Sleep(time.Until(held.ExpiresAt) + 2*time.Millisecond)
		b = open(t, database)
		b.funds("alice 100+0")
		if got := b.history(alice, 1, 1)[0].Transfer; got.ID != held.ID || got.State != ilp.Expired {
			t.Errorf("the event is %+v", got)
		}
	})
}

func TestAStrangerSeesNothing(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, database string) {
		b, ctx := funded(t, database), t.Context()
		transfer := hold("1", time.Hour)
		transfer.Note = []byte(`{"private":true}`)
		b.want(ilp.Prepared, true)(b.Prepare(ctx, alice, transfer))
		_, transferErr := b.Transfer(ctx, eve, transfer.ID)
		_, accountErr := b.Account(ctx, eve, "alice")
		_, accountsErr := b.Accounts(ctx, eve)
		_, _, eventsErr := b.Events(ctx, eve, "alice", 0, 0)
		_, _, allEventsErr := b.Events(ctx, eve, "", 0, 0)
		_, _, fulfillErr := b.Fulfill(ctx, eve, transfer.ID, secret, nil)
		for i, err := range []error{transferErr, accountErr, accountsErr, eventsErr, allEventsErr, fulfillErr} {
			if !errors.Is(err, ilp.ErrForbidden) {
				t.Errorf("attempt %d: %v", i, err)
			}
		}
		for _, b := range []testBooks{b, open(t, database)} {
			events, _, err := b.Events(ctx, eve, "eve", 0, 0)
			if pending, _ := b.Pending(ctx, eve, ""); len(events)+len(pending) > 0 || err != nil {
				t.Error(events, pending, err)
			}
		}
		for caller, note := range map[*Caller]string{&alice: `{"private":true}`, &admin: `{"private":true}`, &bob: ""} {
			if got, err := b.Transfer(ctx, *caller, transfer.ID); err != nil || string(got.Note) != note {
				t.Errorf("%s sees the note %s, %v", caller.Name, got.Note, err)
			}
		}
	})
}

func TestASlowSubscriberMissesNothing(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, database string) {
		const size, n = 1 << 20, recentBytes/(1<<20) + 2
		b := funded(t, database)
		memo := []byte(`{"pad":"` + strings.Repeat("x", size) + `"}`)
		for range n {
			transfer := hold("1", time.Hour)
			transfer.Memo = memo
			b.want(ilp.Prepared, true)(b.Prepare(t.Context(), alice, transfer))
		}
		if len(b.feed.recent) >= n || len(b.history(bob, 0, n)) != n {
			t.Errorf("%d of %d events are in memory", len(b.feed.recent), n)
		}
		if _, _, err := b.Events(t.Context(), bob, "bob", n+1, 0); !errors.Is(err, ilp.ErrInvalidBody) {
			t.Errorf("a cursor from the future: %v", err)
		}
	})
}
