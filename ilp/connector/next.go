package connector

import (
	"fmt"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/ilqp"
	"github.com/missive/missive/ilp/internal/jsonx"
	"github.com/missive/missive/ilp/internal/money"
)

// next derives from a payment's header whom the outgoing transfer pays and how much, or
// why there can be none. It leaves the id, expiry and note to its caller.
func (p *payment) next(header *ilqp.Header) (h hop, out ilp.Transfer, reason *ilp.Rejection) {
	h, err := p.route(p.from, header.Account)
	if err != nil {
		return h, out, unreachable.because(jsonx.Refusal(err).Message)
	}
	paid, err := money.Parse(p.in.Amount)
	if err != nil {
		return h, out, badRequest.because(err.Error())
	}
	worth := product(paid, h.rate)
	amount := h.ledger.scale.Floor(worth)
	if h.last {
		due := header.Due(h.ledger.scale)
		if err := h.ledger.checkAmount(due, ilp.ErrInvalidAmount); err != nil {
			return h, out, badRequest.because(jsonx.Refusal(err).Message)
		}
		if number, _ := money.Parse(due); number.Cmp(worth) > 0 {
			return h, out, tooLittleMoney.because(fmt.Sprintf("%s %s buys only %s %s", p.in.Amount, p.from.info.Currency, amount, h.ledger.info.Currency))
		}
		amount = due
	} else if err := h.ledger.checkAmount(amount, ilp.ErrUnacceptableAmount); err != nil {
		return h, out, tooLittleMoney.because(jsonx.Refusal(err).Message)
	}
	// The payee checks the condition against the memo, so both go on as they were written.
	return h, ilp.Transfer{To: h.to, Amount: amount, Condition: p.in.Condition, ConditionScheme: p.in.ConditionScheme, Memo: p.in.Memo}, nil
}
