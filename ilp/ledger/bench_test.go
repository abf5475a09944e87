package ledger_test

import (
	"cmp"
	"database/sql"
	"flag"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/ilp/internal/books"
	"github.com/missive/missive/ilp/internal/dbtest"
	"github.com/missive/missive/ilp/internal/ilptest"
	"github.com/missive/missive/ilp/ledger"
)

var (
	database = flag.String("db", "", "benchmark on this `DATABASE` (default: a fresh file)")
	stored   = flag.Int("stored", 0, "first fill the SQLite file up to this many transfers")
)

// fill adds executed transfers with random ids, and their events, much faster than
// clients could.
func fill(b *testing.B, file string) {
	db, err := sql.Open("sqlite", file+"?_pragma=busy_timeout(10000)&_pragma=cache_size(-262144)")
	ilptest.Check(b, err)
	defer db.Close()
	var last int
	ilptest.Check(b, db.QueryRow("SELECT coalesce(max(seq), 0) FROM events").Scan(&last))
	_, err = db.Exec(fmt.Sprintf(`
		WITH RECURSIVE n(seq) AS (SELECT %[1]d + 1 UNION ALL SELECT seq + 2 FROM n WHERE seq + 2 < 2 * %[2]d)
		INSERT INTO transfers (seq, id, payer, payee, amount, condition, expires_at, prepared_at, state, settled_at, fulfillment)
		SELECT seq, randomblob(16), 'client-1', 'client-2', 125, randomblob(32), %[3]d, %[3]d, 'executed', %[3]d, randomblob(32)
		FROM n WHERE seq < 2 * %[2]d;
		INSERT INTO events SELECT seq + later, seq, payer, payee FROM transfers CROSS JOIN (SELECT 0 AS later UNION SELECT 1) WHERE seq > %[1]d;
		PRAGMA wal_checkpoint(TRUNCATE)`, last, *stored, time.Now().UnixMilli()))
	ilptest.Check(b, err)
}

// BenchmarkTransfers has 64 clients, each with its own node and account, keep one
// transfer in flight each: one prepares, and its neighbour fulfils. Every answer is durable.
func BenchmarkTransfers(b *testing.B) {
	file := cmp.Or(*database, dbtest.SQLite(b))
	l := ilptest.Start(b, ledger.Config{Database: file})
	if *stored > 0 {
		l.Stop()
		fill(b, file)
		l = ilptest.Start(b, ledger.Config{Database: file})
	}
	clients := make([]*client.Client, 64)
	for i := range clients {
		clients[i] = l.Account(fmt.Sprint("client-", i), "1000000000")
	}
	events, err := books.Of(l.Ledger).Cursor(b.Context())
	ilptest.Check(b, err)

	const round = 10_000 // transfers, so that the pause between rounds does not count for much
	for b.Loop() {
		var started atomic.Int64
		var workers sync.WaitGroup
		for i, payer := range clients {
			payee := clients[(i+1)%len(clients)]
			workers.Go(func() {
				for started.Add(1) <= round {
					secret := ilp.NewFulfillment()
					t, err := payer.Prepare(b.Context(), ilp.Transfer{
						To: payee.Address(), Amount: "1.25", Condition: secret.Condition(), ExpiresAt: time.Now().Add(time.Minute),
					})
					if err == nil {
						t, err = payee.Fulfill(b.Context(), t.ID, secret, nil)
					}
					if err != nil || t.State != ilp.Executed {
						b.Errorf("%+v: %v", t, err)
						return
					}
				}
			})
		}
		workers.Wait()
	}
	b.ReportMetric(float64(b.N*round)/b.Elapsed().Seconds(), "transfers/s")
	b.ReportMetric(float64(events/2), "stored-before")
	b.ReportMetric(0, "ns/op")
}
