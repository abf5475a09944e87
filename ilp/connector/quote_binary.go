package connector

// Binary quotes count in the smallest units of the first and the last ledger. Only the last
// connector knows the last ledger's scale, so they are asked onward in binary too.

import (
	"context"
	"encoding/json"
	"math/big"
	"time"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/internal/ilqp"
	"github.com/missive/missive/ilp/internal/jsonx"
	"github.com/missive/missive/ilp/internal/money"
)

// curveLifetime is how long an asker may keep a curve.
const curveLifetime = 45 * time.Second

func (c *Connector) answerBinary(ctx context.Context, e envelope.Envelope, question ilqp.Question) (json.RawMessage, error) {
	in, err := c.inquire(e, question.Destination)
	if err != nil {
		return nil, err
	}
	if question.Kind == ilqp.Liquidity && in.hops == 0 { // so ask the connectors of 2017, which name no longest hold
		in.askersHold = 0
	}
	answer, err := in.quoteBinary(ctx, question)
	if err != nil {
		return nil, err
	}
	return jsonx.Marshal(ilqp.Carried{ID: e.ID, Packet: question.AnswerPacket(answer)})
}

// quoteBinary is [inquiry.quote] for a binary question.
func (in inquiry) quoteBinary(ctx context.Context, question ilqp.Question) (answer ilqp.Answer, err error) {
	unslipped := big.NewRat(1, 1)
	if in.hops == 0 {
		unslipped, _ = complement(defaultSlippage) // a valid fraction
	}
	onward := question
	if question.Kind == ilqp.BySource {
		outgoing, err := in.buys(in.from.amount(question.Amount), unslipped)
		if err != nil {
			return answer, err
		}
		onward.Amount = in.ledger.units(outgoing)
	}
	holds := holdPlan{timing: in.timing, hop: in.hop, budget: in.askersHold}
	answer, err = in.restBinary(ctx, holds.announce(in.ledger.Carrier().Request), onward)
	if err != nil {
		return answer, err
	}
	answer.Hold, err = holds.source(ilp.Quote{SourceExpiryDuration: ilqp.Seconds(answer.Hold)})
	if err != nil {
		return answer, err
	}
	if answer.Hold > ilqp.MaxHold {
		return answer, ilp.ErrUnacceptableExpiry.Errorf("a packet cannot state a hold of %v", answer.Hold)
	}
	switch question.Kind {
	case ilqp.ByDestination:
		source, err := in.costs(in.ledger.amount(answer.Amount), unslipped)
		answer.Amount = in.from.units(source)
		return answer, err
	case ilqp.Liquidity:
		return in.extendCurve(answer, question.Destination, unslipped), nil
	default:
		return answer, nil
	}
}

// restBinary is [inquiry.rest] for a binary question.
func (in inquiry) restBinary(ctx context.Context, request ilqp.Requester, onward ilqp.Question) (ilqp.Answer, error) {
	switch {
	case !in.last:
		return onward.Ask(ctx, request, in.to, in.hops+1)
	case onward.Kind == ilqp.Liquidity:
		return ilqp.Answer{Hold: onward.Hold, Curve: ilqp.Par(), Prefix: in.ledger.info.Prefix}, nil
	default:
		return ilqp.Answer{Hold: onward.Hold, Amount: onward.Amount}, in.ledger.checkAmount(in.ledger.amount(onward.Amount), ilp.ErrInvalidAmount)
	}
}

// extendCurve puts the connector's own hop before the liquidity of the rest of the path.
func (in inquiry) extendCurve(rest ilqp.Answer, payee ilp.Address, unslipped *big.Rat) ilqp.Answer {
	margin := uint64(1) // the outgoing amount is rounded down before the next connector converts it
	if in.last {
		margin = 0
	}
	rest.Curve = rest.Curve.After(product(in.unitRate(in.from), unslipped), margin)
	rest.Prefix = in.sameRoute(payee, rest.Prefix)
	if latest := time.Now().Add(curveLifetime); in.last || latest.Before(rest.ExpiresAt) {
		rest.ExpiresAt = latest
	}
	return rest
}

// unitRate is how many units on the hop's ledger one unit on from buys.
func (h hop) unitRate(from *ledger) *big.Rat {
	in, _ := money.Parse(from.amount(1)) // a ledger's unit is a number
	out, _ := money.Parse(h.ledger.amount(1))
	return product(in, h.rate, out.Inv(out))
}
