package store

import (
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/missive/missive/ilp/internal/dbtest"
)

func TestCommitsAreAtLeastAsSafeAsTheServerAsks(t *testing.T) {
	for asked, want := range map[string]string{"off": "on", "remote_write": "on", "remote_apply": "remote_apply"} {
		dbtest.Postgres(t, func(t *testing.T, database string) {
			u, _ := url.Parse(database)
			name := strings.TrimPrefix(u.Path, "/")
			dbtest.Exec(t, os.Getenv("MISSIVE_TEST_POSTGRES"), "ALTER DATABASE "+name+" SET synchronous_commit = "+asked)
			var commit, idle string
			check(t, open(t, strings.Replace(database, "postgres:", "POSTGRES:", 1), nil).db.
				QueryRow("SELECT current_setting('synchronous_commit'), current_setting('idle_in_transaction_session_timeout')").Scan(&commit, &idle))
			if commit != want || idle != dbTimeout.String() {
				t.Errorf("where the server has %s, sessions have %s and %s", asked, commit, idle)
			}
		})
	}
}
