package store

import (
	"bytes"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/google/uuid"

	"github.com/missive/missive/ilp/internal/dbtest"
)

var red = Identity{Prefix: "example.red.", Currency: "USD", Scale: 2}

func open(t testing.TB, database string, committed func([]Event)) *Store {
	t.Helper()
	s, err := Open(t.Context(), database, red, committed)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

func refuses(t *testing.T, database string, identity Identity, cause string) {
	t.Helper()
	if _, err := Open(t.Context(), database, identity, nil); err == nil || !strings.Contains(err.Error(), cause) {
		t.Fatalf("got %v, want %q", err, cause)
	}
}

func TestMigrations(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, database string) {
		s := open(t, database, func([]Event) {})
		s.Update(t.Context(), func(tx *Tx) error { tx.PutAccount(Account{Name: "alice", Balance: 7}, "admin"); return nil })
		refuses(t, database, Identity{Prefix: red.Prefix, Currency: "USD", Scale: 9}, "scale 2")

		later := fstest.MapFS{
			"900_email.sql":  {Data: []byte("ALTER TABLE accounts ADD COLUMN email TEXT")},
			"901_broken.sql": {Data: []byte("nonsense")},
		}
		applied, _ := migrations.ReadDir("migrations")
		for _, script := range applied {
			later[script.Name()] = &fstest.MapFile{Data: []byte("never run again")}
		}
		if err := s.migrate(t.Context(), later, red); err == nil {
			t.Fatal("a broken migration passed")
		}
		delete(later, "901_broken.sql")
		for range 2 { // the failure above left nothing behind, and a second run has nothing to do
			if err := s.migrate(t.Context(), later, red); err != nil {
				t.Fatal(err)
			}
		}
		var balance int
		if err := s.db.QueryRow("SELECT balance FROM accounts WHERE email IS NULL").Scan(&balance); balance != 7 {
			t.Fatal(balance, err)
		}
		refuses(t, database, red, "upgrade the program")
	})
}

func TestAGroupCommitsOrFailsAsOne(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, database string) {
		var groups []int
		s := open(t, database, func(events []Event) { groups = append(groups, len(events)) })
		const size = 20
		group := func(lastAmount int64) []error {
			results, running := make([]error, size), make(chan struct{})
			var changes sync.WaitGroup
			for i := range size {
				changes.Go(func() {
					results[i] = s.Update(t.Context(), func(tx *Tx) error {
						amount := int64(1)
						if i == 0 {
							close(running)
							for len(s.queue) < size-1 {
								runtime.Gosched()
							}
						} else if len(s.queue) == 0 {
							amount = lastAmount
						}
						tx.AddTransfer(&Transfer{ID: uuid.New(), Amount: amount, Outcome: Held})
						return nil
					})
				})
				<-running
			}
			changes.Wait()
			return results
		}
		for i, err := range group(0) { // the schema forbids that amount
			if err == nil {
				t.Errorf("change %d was acknowledged in a group that failed", i)
			}
		}
		if err := errors.Join(group(1)...); err != nil {
			t.Fatal(err)
		}
		if last, err := s.LastEvent(t.Context()); last != size || len(groups) != 1 || groups[0] != size {
			t.Errorf("%d events in groups of %v: %v", last, groups, err)
		}
	})
}

func TestSQLiteFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "my ledger #1 100%.db")
	s := open(t, path, nil)
	if info, err := os.Stat(path); err != nil || info.Size() == 0 || runtime.GOOS != "windows" && info.Mode() != 0o600 {
		t.Fatal(info, err)
	}
	var journal, synchronous string
	s.db.QueryRow("SELECT * FROM pragma_journal_mode, pragma_synchronous").Scan(&journal, &synchronous)
	if journal != "wal" || synchronous != "2" {
		t.Errorf("journal %q with synchronous %q does not sync each commit", journal, synchronous)
	}
	text := filepath.Join(t.TempDir(), "notes.txt")
	os.WriteFile(text, []byte(strings.Repeat("not a database\n", 100)), 0o600)
	refuses(t, text, red, "not a database")
	refuses(t, filepath.Join(t.TempDir(), "missing", "ledger.db"), red, "missing")
	refuses(t, "mysql://localhost/ledger", red, "not supported")
}

func TestAnotherProgramsDatabaseIsLeftAlone(t *testing.T) {
	path := dbtest.SQLite(t)
	db, _ := sql.Open("sqlite", path)
	_, err := db.Exec("CREATE TABLE recipes (name TEXT)")
	if err := errors.Join(err, db.Close()); err != nil {
		t.Fatal(err)
	}
	before, _ := os.ReadFile(path)
	refuses(t, path, red, "another program's")
	if after, _ := os.ReadFile(path); !bytes.Equal(before, after) {
		t.Error("the file has changed")
	}
}

func TestSettingABalanceIsRecorded(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, database string) {
		s := open(t, database, func([]Event) {})
		for _, balance := range []int64{7, 7, 2} {
			if err := s.Update(t.Context(), func(tx *Tx) error { tx.PutAccount(Account{Name: "alice", Balance: balance}, "root"); return nil }); err != nil {
				t.Fatal(err)
			}
		}
		var rows, sum, least int
		err := s.db.QueryRow("SELECT count(*), sum(amount), min(amount) FROM adjustments WHERE account = 'alice' AND made_by = 'root' AND made_at > 0").
			Scan(&rows, &sum, &least)
		if rows != 2 || sum != 2 || least != -5 {
			t.Error(rows, sum, least, err)
		}
	})
}
