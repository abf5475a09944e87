//go:build unix

package crash

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/ilp/internal/dbtest"
	"github.com/missive/missive/ilp/internal/ilptest"
)

var kills = flag.Int("kills", 6, "how many times each test kills a process")

const (
	workers = 16
	million = 1_000_000
)

var secret = ilp.Fulfillment{7}

func amount(n int64) ilp.Amount { return ilp.Amount(strconv.FormatInt(n, 10)) }

// insist repeats an idempotent call until the ledger has answered.
func insist[T any](t *testing.T, call func(context.Context) (T, error)) (T, error) {
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		result, err := call(ctx)
		cancel()
		if !errors.Is(err, ilp.ErrUnavailable) || time.Since(start) > ilptest.Timeout || t.Context().Err() != nil {
			return result, err
		}
	}
}

// underLoad runs work in every worker, and meanwhile calls crash, each time after some
// more work has been done. It returns when all work has finished.
func underLoad(t *testing.T, work func() error, crash func(round int)) {
	var (
		running sync.WaitGroup
		done    atomic.Int64
		stop    atomic.Bool
	)
	defer running.Wait()
	defer stop.Store(true)
	for range workers {
		running.Go(func() {
			for !stop.Load() {
				if err := work(); err != nil {
					t.Error(err)
					return
				}
				done.Add(1)
			}
		})
	}
	for round := 0; round < *kills && !t.Failed(); round++ {
		for goal := done.Load() + workers + rand.Int64N(2*workers); done.Load() < goal && !t.Failed(); {
			time.Sleep(time.Millisecond)
		}
		crash(round)
	}
}

// conserved checks that balances plus holds are what the ledger began with.
func conserved(t *testing.T, admin *client.Client) {
	t.Helper()
	accounts, err := insist(t, admin.Accounts)
	ilptest.Check(t, err)
	total := 0
	for _, a := range accounts {
		total += must(strconv.Atoi(string(a.Balance))) + must(strconv.Atoi(string(a.Held)))
	}
	if total != million {
		t.Errorf("the ledger holds %d: %+v", total, accounts)
	}
}

func TestKillingTheLedger(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, database string) {
		l := spawn(t, role{Database: database, Prefix: "example.red."})
		admin, alice, bob := l.dial("admin"), l.account("alice", amount(million)), l.account("bob", "0")
		events := ilptest.Watch(t, bob)
		var paid atomic.Int64
		underLoad(t, func() error {
			// Nothing is repeated once it was acknowledged, so a loss would show.
			transfer := ilp.Transfer{ID: uuid.NewString(), To: bob.Address(), Amount: "1", Condition: secret.Condition()}
			_, err := insist(t, func(ctx context.Context) (ilp.Transfer, error) { return alice.Prepare(ctx, transfer) })
			if err == nil {
				_, err = insist(t, func(ctx context.Context) (ilp.Transfer, error) { return bob.Fulfill(ctx, transfer.ID, secret, nil) })
			}
			paid.Add(1)
			return err
		}, func(int) {
			l.kill()
			l.start()
			conserved(t, admin)
		})
		ilptest.Funds(t, alice, amount(million-paid.Load()), "0")
		ilptest.Funds(t, bob, amount(paid.Load()), "0")
		seen := map[string]bool{}
		for range paid.Load() {
			id := ilptest.Await(t, events, ilp.Executed).ID
			if seen[id] {
				t.Fatalf("bob was notified of %s twice", id)
			}
			seen[id] = true
		}
		t.Logf("%d transfers, %d kills", paid.Load(), *kills)
	})
}

func TestKillingTheConnector(t *testing.T) {
	t.Parallel()
	red := spawn(t, role{Database: dbtest.SQLite(t), Prefix: "example.red."})
	blue := spawn(t, role{Database: dbtest.SQLite(t), Prefix: "example.blue."})
	alice, bob := red.account("alice", amount(million)), blue.account("bob", "0")
	connieRed, connieBlue := red.account("connie", "0"), blue.account("connie", amount(million))
	admins := []*client.Client{red.dial("admin"), blue.dial("admin")}
	connie := spawn(t, role{Ledgers: []string{red.addr, blue.addr}})

	var bobs sync.WaitGroup
	t.Cleanup(bobs.Wait)
	events := must(bob.Subscribe(t.Context()))
	bobs.Go(func() {
		for event := range events {
			if in := event.Transfer; in.State == ilp.Prepared {
				bobs.Go(func() {
					insist(t, func(ctx context.Context) (ilp.Transfer, error) {
						if in.ID < "3" { // about a fifth
							return bob.Reject(ctx, in.ID, ilp.Rejection{})
						}
						return bob.Fulfill(ctx, in.ID, secret, nil)
					})
				})
			}
		}
	})

	quote := ilp.Quote{Connector: connieRed.Address(), SourceAmount: "1", DestinationAmount: "1", SourceExpiryDuration: "600"}
	var paid atomic.Int64
	underLoad(t, func() error {
		payment := client.Payment{ID: uuid.NewString(), To: bob.Address(), Quote: quote, Condition: secret.Condition()}
		got, err := insist(t, func(ctx context.Context) (ilp.Transfer, error) { return alice.Pay(ctx, payment) })
		if err == nil {
			paid.Add(1)
		} else if got.Rejection == nil || got.Rejection.TriggeredBy != bob.Address() {
			return fmt.Errorf("%w: %+v", err, got)
		}
		return nil
	}, func(round int) {
		victim := []*process{connie, connie, blue, connie, connie, red}[round%6]
		victim.kill()
		victim.start()
		for _, admin := range admins {
			conserved(t, admin)
		}
	})
	ilptest.Funds(t, alice, amount(million-paid.Load()), "0")
	ilptest.Funds(t, connieRed, amount(paid.Load()), "0")
	ilptest.Funds(t, connieBlue, amount(million-paid.Load()), "0")
	ilptest.Funds(t, bob, amount(paid.Load()), "0")
	t.Logf("%d payments, %d kills", paid.Load(), *kills)
}

func TestAFullDisk(t *testing.T) {
	t.Parallel()
	l := spawn(t, role{Database: dbtest.SQLite(t), Prefix: "example.red.", MaxFileSize: 512 << 10})
	admin, alice, bob := l.dial("admin"), l.account("alice", amount(million)), l.account("bob", "0")
	var paid int64
	var refused []ilp.Transfer
	for len(refused) < 3 {
		if transfer, err := alice.Prepare(t.Context(), ilp.Transfer{To: bob.Address(), Amount: "1"}); err != nil {
			ilptest.Refused(t, err, ilp.ErrUnavailable)
			refused = append(refused, transfer)
		} else {
			paid++
		}
		if paid > 1000 {
			t.Fatal("the disk never filled")
		}
		ilptest.Funds(t, bob, amount(paid), "0")
	}
	l.kill()
	l.MaxFileSize = 0
	l.start()
	conserved(t, admin)
	for _, transfer := range refused {
		_, err := alice.Prepare(t.Context(), transfer)
		ilptest.Check(t, err)
	}
	ilptest.Funds(t, bob, amount(paid+3), "0")
}
