package connector_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/ilp/connector"
	"github.com/missive/missive/ilp/internal/ilptest"
	"github.com/missive/missive/ilp/internal/ilqp"
	"github.com/missive/missive/ilp/internal/wire"
	"github.com/missive/missive/ilp/ledger"
)

// killAtEveryStep staggers payments by one link's delay, so that one kill finds some at each
// step. It returns once the connector is dead.
func (s *simulation) killAtEveryStep() (began time.Time) {
	const (
		hold  = 10 * time.Second
		steps = 19 // a payment takes at most 17, with its waits for the next poll
	)
	quote, began := s.quote(ilp.QuoteRequest{}), time.Now()
	life, err := ilqp.Duration(quote.SourceExpiryDuration)
	ilptest.Check(s.t, err)
	killed := began.Add(hold + time.Second + linkDelay/2)
	var payments sync.WaitGroup
	for _, payee := range []struct {
		takes  time.Duration
		answer func(ilp.Transfer, ilp.Fulfillment)
	}{
		{0, s.accept},
		{0, func(t ilp.Transfer, _ ilp.Fulfillment) { s.bob.Reject(s.t.Context(), t.ID, ilp.Rejection{}) }},
		{hold - 4*linkDelay, func(t ilp.Transfer, secret ilp.Fulfillment) { // at the last moment
			time.Sleep(time.Until(t.ExpiresAt) - linkDelay)
			s.accept(t, secret)
		}},
		{hold, func(ilp.Transfer, ilp.Fulfillment) {}},
		{0, func(t ilp.Transfer, secret ilp.Fulfillment) { // during the outage
			time.Sleep(2 * time.Second)
			s.accept(t, secret)
		}},
	} {
		for step := range steps {
			payments.Go(func() {
				time.Sleep(time.Until(killed) - payee.takes - time.Duration(step)*linkDelay - linkDelay/2)
				_, err := s.alice.Prepare(s.t.Context(), ilp.Transfer{
					To: quote.Connector, Amount: quote.SourceAmount, Memo: []byte(header(s.bob.Address(), "1")),
					Condition: s.bill(payee.answer), ExpiresAt: time.Now().Add(life),
				})
				if err != nil {
					s.t.Error(err)
				}
			})
		}
	}
	time.Sleep(time.Until(killed))
	s.kill()
	stages, _ := s.stages(began)
	for _, stage := range []string{
		"prepared/", "prepared/prepared", "prepared/executed", "prepared/rejected", "executed/executed", "rejected/rejected",
	} {
		if stages[stage] == 0 {
			s.t.Errorf("the kill found no payment at %s: %v", stage, stages)
		}
	}
	payments.Wait()
	return began
}

func (s *simulation) awaitPayments() {
	for {
		open, err := s.alice.Pending(s.t.Context())
		ilptest.Check(s.t, err)
		if len(open) == 0 {
			return
		}
		time.Sleep(time.Second)
	}
}

func TestWithNoSettingsARestartLosesNothing(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.start(connector.Config{})
		for _, outages := range [][]time.Duration{{time.Second}, {29 * time.Second}, {8 * time.Second, 30 * time.Second}} {
			began := s.killAtEveryStep()
			for i, outage := range outages {
				if i > 0 { // again, while it takes up what the first kill left
					time.Sleep(2 * linkDelay)
					s.kill()
				}
				time.Sleep(outage)
				s.start(connector.Config{})
			}
			s.awaitPayments()
			stages, _ := s.stages(began)
			for stage := range stages {
				if !slices.Contains([]string{"executed/executed", "rejected/", "rejected/rejected", "rejected/expired"}, stage) {
					s.t.Errorf("after %v the payments stand at %v", outages, stages)
				}
			}
		}
		s.wantLosses(0)
	})
}

func TestLossesAreReportedOnStart(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.start(connector.Config{})
		s.killAtEveryStep()
		s.awaitPayments()
		_, losses := s.stages(time.Time{})
		if len(losses) < 10 {
			s.t.Fatalf("a long outage lost only %q", losses)
		}
		for range 2 { // it stores nothing, so each run says so
			s.start(connector.Config{})
			time.Sleep(2 * time.Second)
			s.wantLosses(len(losses))
			s.kill()
		}
	})
}

func TestLossesAreReportedWhileRunning(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.start(connector.Config{Window: time.Second})
		quote := s.quote(ilp.QuoteRequest{})
		for i, c := range []struct {
			lost   simulatedLedger
			outage time.Duration
		}{{s.eur, 6500 * time.Millisecond}, {s.eur, 15 * time.Second}, {s.usd, 6500 * time.Millisecond}, {s.usd, 15 * time.Second}} {
			began := time.Now()
			paid, err := s.pay(quote, func(t ilp.Transfer, secret ilp.Fulfillment) {
				s.network.Partition(s.host, c.lost.host)
				s.accept(t, secret)
			})
			if !errors.Is(err, ilp.ErrExpired) || !strings.Contains(err.Error(), paid.ID+" expired") || strings.Contains(err.Error(), "nobody") {
				s.t.Errorf("the payer was told: %v", err)
			}
			time.Sleep(c.outage - time.Since(began))
			s.network.Heal(s.host, c.lost.host)
			time.Sleep(15 * time.Second)
			s.wantLosses(i + 1)
		}
	})
}

func TestAStartLooksBackOverItsLastPayments(t *testing.T) {
	const lookBack = 3
	simulate(t, func(s *simulation) {
		config := connector.Config{Window: time.Second, MaxHold: 5 * time.Second}
		s.start(config)
		quote := s.quote(ilp.QuoteRequest{})
		s.pay(quote, func(t ilp.Transfer, secret ilp.Fulfillment) { // the admin takes the payer's side
			s.eur.admin.Reject(s.t.Context(), s.transfers(s.eur, time.Time{})[t.Condition].ID, ilp.Rejection{})
			s.accept(t, secret)
		})
		pay := func() {
			for range lookBack {
				_, err := s.pay(quote, s.accept)
				ilptest.Check(s.t, err)
			}
		}
		pay()
		s.wantLosses(1)
		if got := s.connector.PaymentsChecked(1, lookBack); got != lookBack+1 {
			s.t.Errorf("it checks %d, though all %d can have been under way together", got, lookBack+1)
		}
		time.Sleep(7 * time.Second)
		pay()
		time.Sleep(20 * time.Second)
		if got := s.connector.PaymentsChecked(1, lookBack); got != lookBack {
			s.t.Errorf("it checks %d", got)
		}
	})
}

func TestAStartWithoutThePayeesLedgerWarnsOfALoss(t *testing.T) {
	w, log := newWorld(t), new(journal)
	first := w.start(connector.Config{MaxHold: time.Hour})
	w.send("10", header(w.bob.Address(), "10"), time.Hour)
	outgoing := ilptest.Await(t, w.bobSees, ilp.Prepared)
	abandon(first)
	w.accept(w.bob, outgoing)

	other := ilptest.Start(t, ledger.Config{Prefix: "example.other.", Currency: "USD"}).Account("connie", "0")
	w.start(connector.Config{Ledgers: []*client.Client{w.connie[0], other}, Logger: slog.New(slog.NewJSONHandler(log, nil))})
	incoming := ilptest.Await(t, w.aliceSees, ilp.Rejected)
	got := log.with("an earlier run may have paid this on a ledger that is now left out; if so, it is lost")
	if len(got) != 1 || got[0]["incoming"] != incoming.ID || got[0]["outgoing"] != outgoing.ID {
		t.Errorf("it logged %v", log.lines)
	}
}

func TestALedgerThatCannotList(t *testing.T) {
	simulate(t, func(s *simulation) {
		for _, l := range []simulatedLedger{s.eur, s.usd} {
			l.node.Handle(string(wire.Transfers), nil)
		}
		_, err := s.bob.Transfers(s.t.Context(), ilp.TransferQuery{})
		if !errors.Is(err, errors.ErrUnsupported) || errors.Is(err, ilp.ErrUnavailable) {
			s.t.Errorf("got %v", err)
		}
		s.start(connector.Config{})
		_, err = s.pay(s.quote(ilp.QuoteRequest{}), func(t ilp.Transfer, secret ilp.Fulfillment) {
			if got := s.log.with("could not check for losses"); len(got) != 2 || !strings.Contains(got[0]["error"], "cannot list") {
				s.t.Errorf("it logged %v", got)
			}
			s.accept(t, secret)
		})
		ilptest.Check(s.t, err)
	})
}

func TestAPayersOwnExpiryIsDivided(t *testing.T) {
	const second = time.Second
	simulate(t, func(s *simulation) {
		for _, c := range []struct {
			config  connector.Config
			quoted  string
			windows map[time.Duration]time.Duration // by the life of the incoming transfer; 0 is a refusal
		}{
			{connector.Config{}, "50", map[time.Duration]time.Duration{second: 0, 6 * second: second, 10 * second: second, 30 * second: 20 * second, 50 * second: 40 * second}},
			{connector.Config{MinWindow: 30 * second}, "50", map[time.Duration]time.Duration{10 * second: 0, 35 * second: 30 * second}},
			{connector.Config{MinWindow: time.Minute}, "65", map[time.Duration]time.Duration{50 * second: 0, 65 * second: time.Minute}},
			{connector.Config{Window: 2 * second}, "7", map[time.Duration]time.Duration{2 * second: 0, 7 * second: 2 * second}},
			{connector.Config{Window: time.Minute, MinWindow: second}, "70", map[time.Duration]time.Duration{6 * second: second, 70 * second: time.Minute}},
		} {
			s.start(c.config)
			quote := s.quote(ilp.QuoteRequest{})
			if quote.SourceExpiryDuration != c.quoted {
				s.t.Errorf("%+v quotes %+v", c.config, quote)
			}
			for life, want := range c.windows {
				quote.SourceExpiryDuration = fmt.Sprint((life + linkDelay).Seconds())
				in, _ := s.pay(quote, s.accept)
				out := s.transfers(s.usd, time.Time{})[in.Condition]
				if want == 0 && (in.Rejection == nil || in.Rejection.Code != "R02") ||
					want != 0 && (in.State != ilp.Executed || in.ExpiresAt.Sub(out.ExpiresAt) != want) {
					s.t.Errorf("%+v forwards a life of %v\n%+v as\n%+v", c.config, life, in, out)
				}
			}
			ilptest.Check(s.t, s.connector.Shutdown(context.Background()))
		}
	})
}
