package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
)

// A ledger is a running "missive ledger". The tests' own clients of it are new code.
type ledger struct {
	*process
	url  string
	addr missive.Addr
	node *missive.Node
	ctx  context.Context
}

func password(name string) string { return name + "’s password" }

func (v version) startLedger(t *testing.T, database string) *ledger {
	l := &ledger{process: v.start(t, "MISSIVE_ADMIN_PASSWORD="+password("admin"),
		"ledger", "--db", database, "--http", "127.0.0.1:0", "--prefix", "example.usd.", "--currency", "USD")}
	l.await(l.stdout, "/p2p/") // with the URL, in one write
	url, addr, _ := strings.Cut(l.stdout.String(), "\n")
	var err error
	l.url = url
	l.addr, err = missive.ParseAddr(addr)
	check(t, err)
	l.node, err = missive.New(missive.Config{Limits: missive.Limits{CloseTimeout: time.Millisecond}})
	check(t, err)
	ctx, cancel := withWaitLimit()
	l.ctx = ctx
	t.Cleanup(func() {
		cancel()
		l.node.Close()
	})
	return l
}

func (l *ledger) logIn(name string) *client.Client {
	l.t.Helper()
	c, err := client.Dial(l.ctx, l.node, l.addr, name, password(name))
	check(l.t, err)
	return c
}

// as starts a version's command for an account.
func (l *ledger) as(v version, name string, args ...string) *process {
	return v.start(l.t, append([]string{"MISSIVE_PASSWORD=" + password(name)}, append(args, "--ledger", l.url, "--account", name)...)...)
}

// get returns the JSON at a path of the HTTP API, without the ledger's URL. It logs in
// as the admin, by password if there is no token.
func (l *ledger) get(path, token string) (value any) {
	l.t.Helper()
	request, err := http.NewRequestWithContext(l.ctx, http.MethodGet, l.url+path, nil)
	check(l.t, err)
	request.Close = true
	request.SetBasicAuth("admin", password("admin"))
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := http.DefaultClient.Do(request)
	check(l.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		l.t.Fatalf("GET %s: %s, %v: %s", path, response.Status, err, body)
	}
	check(l.t, json.Unmarshal([]byte(strings.ReplaceAll(string(body), l.url, "")), &value))
	return value
}

func (l *ledger) wantAccounts(want ...string) {
	l.t.Helper()
	accounts, err := l.logIn("admin").Accounts(l.ctx)
	check(l.t, err)
	var got []string
	for _, a := range accounts {
		got = append(got, fmt.Sprint(a.Name, " has ", a.Balance, ", holds ", a.Held, ", minimum ", a.Minimum, ", disabled ", a.Disabled))
	}
	check(l.t, wantEntries(got, want))
}

// The transfers that fill makes, from Alice to Bob. Each one's id is derived from its name.
var (
	transferNames = []string{"plain", "fulfilled", "rejected", "to fulfil", "to reject"}
	preimage      = ilp.Fulfillment(payload(0, 32))
)

// changes is how many changes fill makes to them.
const changes = 7

// fill makes accounts with a version's command, and leaves transfers in each state that needs no waiting.
func (l *ledger) fill(v version) {
	for name, flags := range map[string]string{"alice": "--balance=100", "bob": "--minimum=-5", "carol": "--minimum=-infinity"} {
		v.run(l.t, "MISSIVE_ADMIN_PASSWORD="+password("admin"), "MISSIVE_PASSWORD="+password(name), "account", "create", name, flags, "--ledger", l.url)
	}
	v.run(l.t, "MISSIVE_ADMIN_PASSWORD="+password("admin"), "account", "change", "carol", "--disabled", "--ledger", l.url)
	alice, bob := l.logIn("alice"), l.logIn("bob")
	for i, name := range transferNames {
		transfer := ilp.Transfer{
			ID: alice.DeriveID(name), To: bob.Address(), Amount: ilp.Amount(fmt.Sprint(1<<i, ".01")),
			Memo: json.RawMessage(`{"for":"bob"}`), Note: json.RawMessage(`{"for":"alice"}`),
		}
		if name != "plain" {
			transfer.Condition, transfer.ExpiresAt = preimage.Condition(), time.Now().Add(time.Hour)
		}
		_, err := alice.Prepare(l.ctx, transfer)
		check(l.t, err)
	}
	l.settle(alice.DeriveID("fulfilled"), alice.DeriveID("rejected"))
}

func (l *ledger) settle(toFulfil, toReject string) {
	l.t.Helper()
	bob := l.logIn("bob")
	_, err := bob.Fulfill(l.ctx, toFulfil, preimage, []byte("thanks"))
	check(l.t, err)
	_, err = bob.Reject(l.ctx, toReject, ilp.Rejection{Message: "no, thanks"})
	check(l.t, err)
}

// contents returns all that the ledger shows of what fill made.
func (l *ledger) contents(token string) map[string]any {
	l.t.Helper()
	alice := l.logIn("alice")
	all := map[string]any{"peer id": l.addr.ID().String(), "accounts": l.get("/accounts", token)}
	for _, name := range transferNames {
		all[name] = l.get("/transfers/"+alice.DeriveID(name), token)
	}
	var history []client.Event
	for event := range alice.Resume(l.ctx, 0) {
		if event.Kind == client.Changed {
			history = append(history, event)
		}
		if len(history) == changes {
			break
		}
	}
	pending, err := alice.Pending(l.ctx)
	if err != nil || len(history) != changes || len(pending) != 2 {
		l.t.Fatalf("%d changes, %d pending transfers, error %v", len(history), len(pending), err)
	}
	all["history"], all["pending"] = history, pending
	return all
}

// holds reports whether now has all that before has. Later versions may add keys to JSON.
func holds(now, before any) bool {
	switch before := before.(type) {
	case map[string]any:
		now, ok := now.(map[string]any)
		for key := range before {
			ok = ok && holds(now[key], before[key])
		}
		return ok
	case []any:
		now, ok := now.([]any)
		ok = ok && len(now) == len(before)
		for i := range before {
			ok = ok && holds(now[i], before[i])
		}
		return ok
	}
	return reflect.DeepEqual(now, before)
}

func TestLedgerDatabase(t *testing.T) {
	eachRelease(t, func(t *testing.T, old version) {
		// A ledger that is killed leaves its last changes in SQLite's log.
		for name, end := range map[string]func(*process){"stopped": func(p *process) { p.stop() }, "killed": (*process).kill} {
			parallel(t, name, func(t *testing.T) {
				database := filepath.Join(t.TempDir(), "ledger.db")
				l := old.startLedger(t, database)
				l.fill(old)
				token := l.get("/auth_token", "").(map[string]any)["token"].(string)
				before := l.contents(token)
				end(l.process)

				l = present.startLedger(t, database)
				now := l.contents(token)
				for key := range before {
					if !holds(now[key], before[key]) {
						t.Errorf("%s was\n%v\nand is now\n%v", key, before[key], now[key])
					}
				}
				wantUsable(l)
			})
		}
	})
}

// wantUsable goes on from where fill left off.
func wantUsable(l *ledger) {
	const admin, carol = "admin has 0, holds 0, minimum 0, disabled false", "carol has 0, holds 0, minimum -infinity, disabled true"
	l.wantAccounts(admin, "alice has 72.96, holds 24.02, minimum 0, disabled false", "bob has 3.02, holds 0, minimum -5, disabled false", carol)

	_, wrong := client.Dial(l.ctx, l.node, l.addr, "alice", password("bob"))
	_, disabled := client.Dial(l.ctx, l.node, l.addr, "carol", password("carol"))
	check(l.t, errors.Join(wantError(wrong, ilp.ErrUnauthorized), wantError(disabled, ilp.ErrForbidden)))

	alice := l.logIn("alice")
	paid, err := alice.Transfer(l.ctx, alice.DeriveID("plain"))
	check(l.t, err)
	_, err = alice.Prepare(l.ctx, ilp.Transfer{ID: paid.ID, To: paid.To, Amount: paid.Amount, Memo: paid.Memo, Note: paid.Note}) // moves nothing
	check(l.t, err)
	_, err = alice.Prepare(l.ctx, ilp.Transfer{To: paid.To, Amount: "50"})
	check(l.t, err)
	l.settle(alice.DeriveID("to fulfil"), alice.DeriveID("to reject"))
	l.wantAccounts(admin, "alice has 38.97, holds 0, minimum 0, disabled false", "bob has 61.03, holds 0, minimum -5, disabled false", carol)
	l.stop()
}

// One version runs the ledger. The other is its admin, and then a payer and a payee.
func TestLedgerClients(t *testing.T) {
	bothWays(t, func(t *testing.T, a, b version) {
		l := a.startLedger(t, filepath.Join(t.TempDir(), "ledger.db"))
		l.fill(b)
		for _, v := range [][2]version{{a, b}, {b, a}} {
			payee := l.as(v[0], "bob", "receive", "--amount", "10")
			bill := strings.Fields(payee.await(payee.stdout, "\n"))
			l.as(v[1], "alice", append([]string{"pay", "--expiry", "1m"}, bill...)...).exits(0)
			payee.exits(0)
		}
		if got := l.as(b, "bob", "balance").exits(0); !strings.Contains(got, "23.02") {
			t.Fatalf("Bob has %s", got)
		}
	})
}
