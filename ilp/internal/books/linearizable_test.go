package books

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/dbtest"
)

// A few accounts and ids, so that callers collide. Transfer i is always the same one.
const modelAccounts, modelTransfers = 3, 48

func modelTerms(i int) (payer, payee, amount int) {
	return i % modelAccounts, (i + 1) % modelAccounts, 1 + i%5
}

type modelState struct {
	balance, held [modelAccounts]int
	state         [modelTransfers]ilp.State
}

type modelCall struct {
	verb string
	i    int
}

// step is the ledger as one sequential program. Its answers are spelled as perform's.
func (s *modelState) step(call modelCall) string {
	payer, payee, amount := modelTerms(call.i)
	state := &s.state[call.i]
	outcome := map[string]ilp.State{"fulfill": ilp.Executed, "reject": ilp.Rejected}[call.verb]
	switch {
	case call.verb == "account":
		return fmt.Sprint(s.balance[payer], s.held[payer])
	case call.verb == "prepare" && *state == "":
		if s.balance[payer] < amount {
			return string(ilp.ErrInsufficientFunds)
		}
		s.balance[payer] -= amount
		s.held[payer] += amount
		*state = ilp.Prepared
		return "prepared true"
	case *state == "":
		return string(ilp.ErrNotFound)
	case outcome == "" || *state == outcome:
		return string(*state) + " false"
	case *state != ilp.Prepared:
		return string(ilp.ErrConflict)
	case outcome == ilp.Executed:
		s.balance[payee] += amount
	default:
		s.balance[payer] += amount
	}
	s.held[payer] -= amount
	*state = outcome
	return string(outcome) + " true"
}

func (b testBooks) perform(call modelCall) string {
	payer, payee, amount := modelTerms(call.i)
	var (
		ctx, id = b.t.Context(), fmt.Sprintf("00000000-0000-0000-0000-%012d", call.i)
		t       Transfer
		fresh   bool
		err     error
	)
	switch call.verb {
	case "account":
		a, _ := b.Account(ctx, admin, fmt.Sprint("a", payer))
		return fmt.Sprint(a.Balance, " ", a.Held)
	case "transfer":
		t, err = b.Transfer(ctx, admin, id)
	case "prepare":
		t, fresh, err = b.Prepare(ctx, admin, Transfer{Transfer: ilp.Transfer{
			ID: id, From: b.Address(fmt.Sprint("a", payer)), To: b.Address(fmt.Sprint("a", payee)),
			Amount: ilp.Amount(strconv.Itoa(amount)), Condition: secret.Condition(),
		}})
	case "fulfill":
		t, fresh, err = b.Fulfill(ctx, admin, id, secret, nil)
	case "reject":
		t, fresh, err = b.Reject(ctx, admin, id, reason)
	}
	if code, ok := errors.AsType[ilp.Code](err); ok {
		return string(code)
	}
	return fmt.Sprint(t.State, " ", fresh)
}

func TestHistoriesAreLinearizable(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, database string) {
		const callers, calls = 6, 100
		processes := []testBooks{open(t, database), open(t, database)}
		var initial modelState
		for i := range modelAccounts {
			initial.balance[i] = 6
			processes[0].put(ilp.AccountChange{Name: fmt.Sprint("a", i), Balance: "6"})
		}
		verbs := []string{"prepare", "prepare", "fulfill", "reject", "account", "transfer"}
		history, start := make([]porcupine.Operation, callers*calls), time.Now()
		together(callers, func(caller int) {
			random := rand.New(rand.NewPCG(7, uint64(caller)))
			for n := range calls {
				call := modelCall{verbs[random.IntN(len(verbs))], (n*modelTransfers/calls + random.IntN(4)) % modelTransfers}
				op := &history[caller*calls+n]
				op.ClientId, op.Input, op.Call = caller, call, int64(time.Since(start))
				op.Output = processes[caller%2].perform(call)
				op.Return = int64(time.Since(start))
			}
		})
		model := porcupine.Model{
			Init: func() any { return initial },
			Step: func(before, input, output any) (bool, any) {
				state := before.(modelState)
				answer := state.step(input.(modelCall))
				return answer == output, state
			},
		}
		if !porcupine.CheckOperations(model, history) {
			t.Fatalf("not linearizable: %v", history)
		}
		for i := range history {
			if history[i].Output == "executed true" {
				if porcupine.CheckOperations(model, slices.Concat(history, history[i:i+1])) {
					t.Error("the checker accepts a transfer that was paid twice")
				}
				return
			}
		}
		t.Error("nothing was executed")
	})
}
