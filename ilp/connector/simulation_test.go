package connector_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/ilp/connector"
	"github.com/missive/missive/ilp/internal/dbtest"
	"github.com/missive/missive/ilp/internal/ilptest"
	"github.com/missive/missive/ilp/ledger"
	"github.com/missive/missive/missivetest"
)

const linkDelay = 20 * time.Millisecond

// A simulation is real ledgers and a connector on a simulated network, in virtual time.
type simulation struct {
	t          *testing.T
	network    *missivetest.Network
	eur, usd   simulatedLedger
	alice, bob *client.Client
	host       *missivetest.Host // the connector's
	connector  *connector.Connector
	log        *journal
	answers    sync.Map // what bob does, by condition
}

type simulatedLedger struct {
	*ledger.Ledger
	host  *missivetest.Host
	node  *missive.Node
	admin *client.Client
}

func simulate(t *testing.T, test func(s *simulation)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := &simulation{t: t, network: missivetest.NewNetwork(missivetest.Link{Delay: linkDelay})}
		s.host = s.network.Host()
		s.eur, s.alice = s.startLedger("eur", "alice")
		s.usd, s.bob = s.startLedger("usd", "bob")
		events, err := s.bob.Subscribe(t.Context())
		ilptest.Check(t, err)
		go func() {
			for event := range events {
				if answer, ok := s.answers.Load(event.Transfer.Condition); ok && event.Transfer.State == ilp.Prepared {
					go answer.(func(ilp.Transfer))(event.Transfer)
				}
			}
		}()
		test(s)
	})
}

func (s *simulation) startLedger(currency, customer string) (l simulatedLedger, c *client.Client) {
	var err error
	l.Ledger, err = ledger.Open(s.t.Context(), ledger.Config{
		Database: dbtest.SQLite(s.t), Prefix: "example." + currency + ".", Currency: currency, Scale: 2,
		Connectors: []string{"connie"}, AdminPassword: ilptest.Password,
	})
	ilptest.Check(s.t, err)
	l.host = s.network.Host()
	l.node = l.host.Node(s.t, missive.Config{})
	s.t.Cleanup(func() { l.Close() })
	l.Serve(l.node)
	node := s.network.Host().Node(s.t, missive.Config{})
	l.admin = s.dial(node, l, "admin")
	for _, name := range []string{"connie", customer} {
		_, err := l.admin.PutAccount(s.t.Context(), ilp.AccountChange{Name: name, Password: ilptest.Password, Balance: "100000"})
		ilptest.Check(s.t, err)
	}
	return l, s.dial(node, l, customer)
}

func (s *simulation) dial(node *missive.Node, l simulatedLedger, name string) *client.Client {
	c, err := client.Dial(s.t.Context(), node, l.node.Addr(), name, ilptest.Password)
	ilptest.Check(s.t, err)
	return c
}

// start runs the connector as a new process would: with a new node, logins and log.
func (s *simulation) start(config connector.Config) {
	node := s.host.Node(s.t, missive.Config{})
	s.log = new(journal)
	config.Ledgers = []*client.Client{s.dial(node, s.eur, "connie"), s.dial(node, s.usd, "connie")}
	config.Rates, config.Logger = map[string]string{"EUR/USD": "1"}, slog.New(slog.NewJSONHandler(s.log, nil))
	c, err := connector.Start(s.t.Context(), config)
	ilptest.Check(s.t, err)
	s.t.Cleanup(func() { abandon(c) })
	s.connector = c
}

func (s *simulation) kill() {
	s.host.Kill()
	go abandon(s.connector)
}

func (s *simulation) quote(question ilp.QuoteRequest) ilp.Quote {
	question.DestinationAddress, question.DestinationAmount, question.Slippage = s.bob.Address(), "1", "0"
	quote, err := s.alice.Quote(s.t.Context(), question)
	ilptest.Check(s.t, err)
	return quote
}

// bill returns a new condition. Bob answers the transfer that comes with it.
func (s *simulation) bill(answer func(ilp.Transfer, ilp.Fulfillment)) ilp.Condition {
	secret := ilp.NewFulfillment()
	s.answers.Store(secret.Condition(), func(t ilp.Transfer) { answer(t, secret) })
	return secret.Condition()
}

func (s *simulation) pay(quote ilp.Quote, answer func(ilp.Transfer, ilp.Fulfillment)) (ilp.Transfer, error) {
	return s.alice.Pay(s.t.Context(), client.Payment{To: s.bob.Address(), Quote: quote, Condition: s.bill(answer)})
}

func (s *simulation) accept(t ilp.Transfer, secret ilp.Fulfillment) {
	s.bob.Fulfill(s.t.Context(), t.ID, secret, nil)
}

// transfers returns the connector's transfers on l, by condition.
func (s *simulation) transfers(l simulatedLedger, since time.Time) map[ilp.Condition]ilp.Transfer {
	all := map[ilp.Condition]ilp.Transfer{}
	for query := (ilp.TransferQuery{Account: "connie", Since: since}); ; {
		page, err := l.Transfers(s.t.Context(), query)
		ilptest.Check(s.t, err)
		for _, t := range page.Transfers {
			if _, twice := all[t.Condition]; twice {
				s.t.Errorf("%s was forwarded twice", t.Condition)
			}
			all[t.Condition] = t
		}
		if page.Next == "" {
			return all
		}
		query.After = page.Next
	}
}

// stages counts the payments by the states of their two transfers, and lists the losses as they should be logged.
func (s *simulation) stages(since time.Time) (count map[string]int, losses []string) {
	count = map[string]int{}
	outgoing := s.transfers(s.usd, since)
	for condition, in := range s.transfers(s.eur, since) {
		out := outgoing[condition]
		count[string(in.State+"/"+out.State)]++
		if out.State == ilp.Executed && in.State != ilp.Executed {
			losses = append(losses, fmt.Sprint("1 USD example.usd.bob ", out.ID, " 1 EUR example.eur.alice ", in.ID))
		}
	}
	slices.Sort(losses)
	return count, losses
}

type journal struct {
	mu    sync.Mutex
	lines []map[string]string
}

func (j *journal) Write(data []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	var line map[string]string
	json.Unmarshal(data, &line) // skips what is not text
	j.lines = append(j.lines, line)
	return len(data), nil
}

func (j *journal) with(message string) []map[string]string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(j.lines), func(line map[string]string) bool { return line["msg"] != message })
}

// wantLosses checks that the ledgers show this many, and that this run has logged each once.
func (s *simulation) wantLosses(want int) {
	s.t.Helper()
	var logged []string
	for _, l := range s.log.with("paid, and was not paid") {
		logged = append(logged, strings.Join([]string{l["paid"], l["to"], l["outgoing"], l["due"], l["from"], l["incoming"]}, " "))
	}
	slices.Sort(logged)
	if _, losses := s.stages(time.Time{}); len(losses) != want || !slices.Equal(logged, losses) {
		s.t.Errorf("want %d losses; the ledgers show\n%q\nand the log\n%q", want, losses, logged)
	}
}
