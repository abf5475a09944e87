package books

import (
	"errors"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/internal/dbtest"
	"github.com/missive/missive/ilp/internal/exchange"
)

func TestALostDatabaseGivesErrorsAndComesBack(t *testing.T) {
	dbtest.Postgres(t, func(t *testing.T, database string) {
		b, other, ctx := funded(t, database), open(t, database), t.Context()
		before, during := hold("10", time.Hour), hold("20", time.Hour)
		b.want(ilp.Prepared, true)(b.Prepare(ctx, alice, before))

		u, _ := url.Parse(database)
		name, server := strings.TrimPrefix(u.Path, "/"), os.Getenv("MISSIVE_TEST_POSTGRES")
		dbtest.Exec(t, server, "ALTER DATABASE "+name+" ALLOW_CONNECTIONS false")
		dbtest.Exec(t, server, "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = '"+name+"'")
		b.refused(ilp.ErrUnavailable)(b.Prepare(ctx, alice, during))
		b.refused(ilp.ErrUnavailable)(b.Fulfill(ctx, bob, before.ID, secret, nil))
		if account, err := b.Account(ctx, alice, "alice"); !errors.Is(err, ilp.ErrUnavailable) {
			t.Fatalf("got %+v, %v", account, err)
		}

		dbtest.Exec(t, server, "ALTER DATABASE "+name+" ALLOW_CONNECTIONS true")
		dbtest.AwaitOpen(t, database)
		b.want(ilp.Prepared, true)(b.Prepare(ctx, alice, during))
		other.history(bob, 0, 2)
		b.funds("alice 70+30")

		box, err := other.Exchange().Open("example.red.bob", false)
		check(t, err)
		letter := exchange.Letter{Envelope: envelope.Envelope{ID: "1", From: "example.red.alice", To: "example.red.bob", Type: "hello"}}
		for start := time.Now(); b.Exchange().Post(ctx, letter) != nil; time.Sleep(10 * time.Millisecond) {
			if time.Since(start) > 30*time.Second {
				t.Fatal("messages no longer cross")
			}
		}
		<-box.Letters
	})
}
