package store

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/google/uuid"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/dbtest"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fill stores n transfers, four a millisecond. The account busy is a party to all: those in
// the states rejected and expired are its oldest. The account rare pays few.
func fill(t testing.TB, s *Store, n int) {
	id := "CAST(printf('%016d', seq) AS BLOB)"
	if s.Bus != nil {
		id = "int8send(seq) || int8send(seq)"
	}
	_, err := s.db.Exec(s.rewrite(fmt.Sprintf(`
		WITH RECURSIVE n(seq) AS (SELECT CAST(1 AS INTEGER) UNION ALL SELECT seq + 1 FROM n WHERE seq < %d)
		INSERT INTO transfers (seq, id, payer, payee, amount, expires_at, prepared_at, state, settled_at)
		SELECT seq, %s, CASE WHEN seq %% 2 = 0 THEN 'busy' WHEN seq %% 150 = 1 THEN 'rare' ELSE 'other' END,
			CASE WHEN seq %% 2 = 0 THEN 'other' ELSE 'busy' END, 1, 0, seq / 4,
			CASE WHEN seq <= 300 THEN 'rejected' WHEN seq <= 600 THEN 'expired' WHEN seq %% 3 = 0 THEN 'prepared' ELSE 'executed' END, 0
		FROM n`, n, id)))
	check(t, err)
}

// everyListing returns each combination of filters, for a database of n transfers.
func everyListing(n int64) (listings []Listing) {
	for _, account := range []string{"busy", "rare"} {
		for _, state := range []ilp.State{"", ilp.Prepared, ilp.Executed, ilp.Rejected, ilp.Expired} {
			for _, direction := range []ilp.Direction{"", ilp.Incoming, ilp.Outgoing} {
				for _, since := range []int64{0, n / 16} {
					for _, before := range []Position{{PreparedAt: math.MaxInt64}, {n / 8, n / 2}} {
						listings = append(listings, Listing{account, state, direction, since, before})
					}
				}
			}
		}
	}
	return listings
}

// SQLite's plan depends on neither the rows nor the arguments, since it keeps no statistics here.
func TestSQLiteSeeksEachPage(t *testing.T) {
	s := open(t, dbtest.SQLite(t), nil)
	rows, err := s.db.Query("EXPLAIN QUERY PLAN "+queries[listTransfers], Listing{}.args(1)...)
	check(t, err)
	defer rows.Close()
	var plan []string
	seek := regexp.MustCompile(`^SEARCH transfers USING COVERING INDEX transfers_by_paye. \(paye.=\? AND state=\? AND prepared_at>\? AND prepared_at<\?\)$`)
	parents, ranges := map[int]bool{}, 0
	for rows.Next() {
		var id, parent, unused int
		var step string
		check(t, rows.Scan(&id, &parent, &unused, &step))
		plan = append(plan, step)
		switch {
		case seek.MatchString(step):
			parents[parent] = true
			ranges++
		case strings.Contains(step, "TEMP B-TREE") && parents[parent]:
			t.Error("it sorts a whole range")
		case strings.Contains(step, " transfers") && !strings.HasSuffix(step, "(rowid=?)"):
			t.Error(step)
		}
	}
	check(t, rows.Err())
	if ranges != len(indexRanges) || t.Failed() {
		t.Error(strings.Join(plan, "\n"))
	}
}

type planNode struct {
	Relation string     `json:"Relation Name"`
	Rows     float64    `json:"Actual Rows"`
	Removed  float64    `json:"Rows Removed by Filter"`
	Loops    float64    `json:"Actual Loops"`
	Plans    []planNode `json:"Plans"`
}

func (n planNode) rowsVisited() (rows float64) {
	if n.Relation != "" {
		rows = (n.Rows + n.Removed) * n.Loops
	}
	for _, child := range n.Plans {
		rows += child.rowsVisited()
	}
	return rows
}

func TestPostgresVisitsFewRowsForEachPage(t *testing.T) {
	t.Parallel()
	dbtest.Postgres(t, func(t *testing.T, database string) {
		const stored = 50_000
		s := open(t, database, nil)
		conn, err := s.db.Conn(t.Context())
		check(t, err)
		defer discard(conn)
		_, err = conn.ExecContext(t.Context(), "ALTER TABLE transfers SET (autovacuum_enabled = off); PREPARE page AS "+s.rewrite(queries[listTransfers]))
		check(t, err)
		fill(t, s, stored)
		for _, setting := range []string{
			"SET plan_cache_mode = force_custom_plan", // with no statistics
			"ANALYZE transfers",
			"SET plan_cache_mode = force_generic_plan",
			"SET plan_cache_mode = force_custom_plan; UPDATE transfers SET state = 'expired', payer = 'rare' WHERE seq % 5 = 0", // with wrong ones
		} {
			_, err := conn.ExecContext(t.Context(), setting)
			check(t, err)
			for _, listing := range everyListing(stored) {
				var args []string
				for _, arg := range listing.args(ilp.MaxPage + 1) {
					args = append(args, fmt.Sprintf("'%v'", arg))
				}
				var text []byte
				var plans []struct{ Plan planNode }
				check(t, conn.QueryRowContext(t.Context(), "EXPLAIN (ANALYZE, TIMING OFF, FORMAT JSON) EXECUTE page("+strings.Join(args, ",")+")").Scan(&text))
				check(t, json.Unmarshal(text, &plans))
				visited := plans[0].Plan.rowsVisited()
				if visited > float64((len(indexRanges)+1)*(ilp.MaxPage+1)) || visited < plans[0].Plan.Rows {
					t.Fatalf("after %q, %+v visits %v rows: %s", setting, listing, visited, text)
				}
			}
		}
	})
}

// BenchmarkPage reads a page for each combination of filters, and reports their mean and the slowest.
func BenchmarkPage(b *testing.B) {
	for _, kind := range []struct {
		name string
		make func(testing.TB) string
	}{{"sqlite", dbtest.SQLite}, {"postgres", dbtest.NewPostgres}} {
		for _, stored := range []int{10_000, 1_000_000} {
			b.Run(fmt.Sprint(kind.name, "/", stored), func(b *testing.B) {
				s := open(b, kind.make(b), nil)
				fill(b, s, stored)
				listings := everyListing(int64(stored))
				times := make([][]time.Duration, len(listings))
				for b.Loop() {
					for i, listing := range listings {
						start := time.Now()
						_, err := s.Transfers(b.Context(), listing, ilp.MaxPage+1)
						check(b, err)
						times[i] = append(times[i], time.Since(start))
					}
				}
				var sum, slowest float64
				for _, each := range times {
					slices.Sort(each)
					median := each[len(each)/2].Seconds() * 1000
					sum += median
					slowest = max(slowest, median)
				}
				b.ReportMetric(sum/float64(len(listings)), "mean-ms")
				b.ReportMetric(slowest, "slowest-ms")
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}

// openAsFirstReleased opens a database as a process that knows only the first migration.
func openAsFirstReleased(t *testing.T, database string) *Store {
	const name = "001_books.sql"
	script, err := fs.ReadFile(migrations, "migrations/"+name)
	check(t, err)
	s, err := openWith(t.Context(), database, red, fstest.MapFS{name: {Data: script}}, func([]Event) {})
	check(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func TestAnUpgradeBesideProcessesOfTheLastRelease(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, database string) {
		old := openAsFirstReleased(t, database)
		add := func() error {
			return old.Update(context.Background(), func(tx *Tx) error {
				transfer := &Transfer{ID: uuid.New(), Payer: "alice", Payee: "bob", Amount: 1, PreparedAt: tx.Now, Outcome: Held}
				tx.AddTransfer(transfer)
				transfer.State = ilp.Executed
				tx.Settle(transfer)
				return nil
			})
		}
		check(t, add())
		const during = 20
		var running sync.WaitGroup
		upgraded := make([]*Store, 3)
		for i := range upgraded {
			running.Go(func() { upgraded[i] = open(t, database, nil) })
		}
		for range during {
			check(t, add())
		}
		running.Wait()
		check(t, add())
		for _, s := range upgraded {
			page, err := s.Transfers(t.Context(), Listing{Account: "bob", State: ilp.Executed, Before: Position{PreparedAt: math.MaxInt64}}, ilp.MaxPage)
			if len(page) != during+2 {
				t.Errorf("%d transfers: %v", len(page), err)
			}
		}
	})
}
