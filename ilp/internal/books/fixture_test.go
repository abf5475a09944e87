package books

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/dbtest"
	"github.com/missive/missive/ilp/internal/jsonx"
)

var newFixture = flag.String("new-fixture", "", "write testdata/`NAME`.db and NAME.json; those of earlier versions never change")

// snapshot is all that the books show of what a fixture holds.
func (b testBooks) snapshot() []byte {
	accounts, err := b.Accounts(b.t.Context(), admin)
	check(b.t, err)
	events, _, err := b.Events(b.t.Context(), admin, "", 0, 0)
	check(b.t, err)
	data, err := json.MarshalIndent(map[string]any{"accounts": accounts, "events": events, "secret": b.Secret("account alice")}, "", " ")
	check(b.t, err)
	return append(data, '\n')
}

func writeFixture(t *testing.T, name string) {
	b, ctx := funded(t, name+".db"), t.Context()
	b.put(ilp.AccountChange{Name: "alice", Password: "alice's"})
	b.put(ilp.AccountChange{Name: "eve", Minimum: ilp.Unlimited, Disabled: new(true)})
	transfers := make([]Transfer, 4)
	for i := range transfers {
		transfers[i] = hold("10.25", 200*365*24*time.Hour)
		transfers[i].ID = fmt.Sprintf("00000000-0000-0000-0000-%012d", i)
		transfers[i].Memo, transfers[i].Note, transfers[i].Annex = []byte(`{"for":"tea"}`), []byte(`{"k":"v"}`), []byte(`{"cc":true}`)
	}
	transfers[3].Condition = ilp.Condition{}
	for _, transfer := range transfers {
		_, _, err := b.Prepare(ctx, alice, transfer)
		check(t, err)
	}
	b.want(ilp.Executed, true)(b.Fulfill(ctx, bob, transfers[1].ID, secret, []byte("thanks")))
	b.want(ilp.Rejected, true)(b.Reject(ctx, bob, transfers[2].ID, reason))
	b.shortHold()
	b.history(alice, 0, 8)
	check(t, os.WriteFile(name+".json", b.snapshot(), 0o644))
	check(t, b.Close())
}

// eachFixture runs test on a copy of the database that each release wrote.
func eachFixture(t *testing.T, test func(file string, snapshot []byte)) {
	fixtures, _ := filepath.Glob("testdata/*.db")
	if len(fixtures) == 0 {
		t.Fatal("no fixtures")
	}
	for _, fixture := range fixtures {
		t.Log(fixture)
		stored, err := os.ReadFile(fixture)
		check(t, err)
		snapshot, err := os.ReadFile(strings.TrimSuffix(fixture, ".db") + ".json")
		check(t, err)
		file := dbtest.SQLite(t)
		check(t, os.WriteFile(file, stored, 0o600))
		test(file, snapshot)
	}
}

func TestDatabasesOfEveryReleaseOpen(t *testing.T) {
	if *newFixture != "" {
		writeFixture(t, filepath.Join("testdata", *newFixture))
	}
	opens := func(t *testing.T, database string, want []byte) {
		b := open(t, database)
		if got := b.snapshot(); !jsonx.Equal(got, want) {
			t.Errorf("it now reads as %s", got)
		}
		_, err := b.Login(t.Context(), "alice", "alice's", "test")
		check(t, err)
		b.want(ilp.Executed, true)(b.Fulfill(t.Context(), bob, "00000000-0000-0000-0000-000000000000", secret, nil))
		b.funds("alice 69.25+0 bob 30.75+0")
	}
	eachFixture(t, func(file string, want []byte) {
		dbtest.Postgres(t, func(t *testing.T, database string) {
			dbtest.CopyToPostgres(t, file, database)
			opens(t, database, want)
		})
		opens(t, file, want)
	})
}

// An edit to a released migration would reach only new databases.
func TestUpgradedAndNewDatabasesHaveOneSchema(t *testing.T) {
	schema := func(file string) []string {
		check(t, open(t, file).Close())
		return dbtest.Schema(t, file)
	}
	want := schema(dbtest.SQLite(t))
	eachFixture(t, func(file string, _ []byte) {
		if got := schema(file); !slices.Equal(got, want) {
			t.Errorf("upgraded, it has the schema\n%s\nbut a new one has\n%s", got, want)
		}
	})
}
