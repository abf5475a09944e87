// Package ilptest starts real ledgers and clients on loopback, for tests.
package ilptest

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/ilp/internal/dbtest"
	"github.com/missive/missive/ilp/ledger"
)

// Password is every test account's.
const Password = "correct horse"

// Timeout is how long a test waits for what must happen.
const Timeout = 30 * time.Second

// A Ledger is being served until Stop, or until its test ends.
type Ledger struct {
	*ledger.Ledger
	Addr   missive.Addr
	Admin  *client.Client
	t      testing.TB
	config ledger.Config
	listen string
	node   *missive.Node
}

// Start serves a ledger. What config leaves out is a fresh SQLite ledger of cents.
func Start(t testing.TB, config ledger.Config) *Ledger {
	t.Helper()
	return StartAt(t, "127.0.0.1:0", config)
}

// LastingAddr returns a free address below the ports that systems hand out, so that no
// other test is given it while its server restarts.
func LastingAddr(t testing.TB) (addr string) {
	t.Helper()
	Eventually(t, func() error {
		port := 10_000 + rand.IntN(20_000) //nolint:gosec // no secret
		addr = fmt.Sprintf("/ip4/127.0.0.1/udp/%d/noise", port)
		probe, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
		if err != nil {
			return err
		}
		return probe.Close()
	})
	return addr
}

// StartAt is Start on a given address.
func StartAt(t testing.TB, listen string, config ledger.Config) *Ledger {
	t.Helper()
	config.Database = cmp.Or(config.Database, dbtest.SQLite(t))
	config.Prefix = cmp.Or(config.Prefix, "example.red.")
	config.Currency = cmp.Or(config.Currency, "USD")
	config.Scale = cmp.Or(config.Scale, 2)
	config.AdminPassword = Password
	l := &Ledger{t: t, config: config, listen: listen}
	l.Restart()
	t.Cleanup(l.Stop)
	l.Admin = l.Dial("admin")
	return l
}

// Restart serves a stopped ledger again. Its clients find it if it has a [LastingAddr].
func (l *Ledger) Restart() {
	l.t.Helper()
	var err error
	l.Ledger, err = ledger.Open(l.t.Context(), l.config)
	Check(l.t, err)
	l.node, err = missive.New(missive.Config{Listen: []string{l.listen}, Key: l.Key()})
	Check(l.t, err)
	l.Serve(l.node)
	l.Addr = l.node.Addr()
}

// Stop closes the ledger and its node.
func (l *Ledger) Stop() {
	Check(l.t, l.Close())
	_ = l.node.Close() // its clients may have left first
}

// Account creates an account, and logs in to it from a node of its own.
func (l *Ledger) Account(name string, balance ilp.Amount) *client.Client {
	l.t.Helper()
	_, err := l.Admin.PutAccount(l.t.Context(), ilp.AccountChange{Name: name, Password: Password, Balance: balance})
	Check(l.t, err)
	return l.Dial(name)
}

// Dial logs in from a new node.
func (l *Ledger) Dial(name string) *client.Client {
	l.t.Helper()
	c, err := client.Dial(l.t.Context(), Node(l.t), l.Addr, name, Password)
	Check(l.t, err)
	return c
}

// Node returns a node that listens on loopback until the test ends.
func Node(t testing.TB) *missive.Node {
	t.Helper()
	node, err := missive.Listen("127.0.0.1:0")
	Check(t, err)
	t.Cleanup(func() { _ = node.Close() }) // its peers may have left first
	return node
}

// Check ends the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Refused ends the test unless err is of the kind want.
func Refused(t testing.TB, err error, want ilp.Code) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// Funds ends the test unless c's account has this balance and this much on hold.
func Funds(t testing.TB, c *client.Client, balance, held ilp.Amount) {
	t.Helper()
	account, err := c.Account(t.Context(), "")
	Check(t, err)
	if account.Balance != balance || account.Held != held {
		t.Fatalf("%s has %s and %s on hold, want %s and %s", c.Address(), account.Balance, account.Held, balance, held)
	}
}

// Watch subscribes to c's events until the test ends.
func Watch(t testing.TB, c *client.Client) <-chan client.Event {
	t.Helper()
	events, err := c.Subscribe(t.Context())
	Check(t, err)
	return Channel(t, events)
}

// Channel reads events until they or the test end.
func Channel(t testing.TB, events iter.Seq[client.Event]) <-chan client.Event {
	out := make(chan client.Event)
	go func() {
		for event := range events {
			select {
			case out <- event:
			case <-t.Context().Done():
				return
			}
		}
	}()
	return out
}

// Next returns the next value, or ends the test.
func Next[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(Timeout):
		t.Fatalf("no %T came", value)
	}
	return value
}

// Await skips events until one shows a transfer in this state.
func Await(t testing.TB, events <-chan client.Event, state ilp.State) ilp.Transfer {
	t.Helper()
	for {
		if event := Next(t, events); event.Transfer.State == state {
			return event.Transfer
		}
	}
}

// Eventually repeats try until it succeeds, or ends the test.
func Eventually(t testing.TB, try func() error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if err := try(); err == nil || time.Since(start) > Timeout {
			Check(t, err)
			return
		}
	}
}
