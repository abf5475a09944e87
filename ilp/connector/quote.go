package connector

import (
	"cmp"
	"context"
	"encoding/json"
	"math/big"
	"time"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/internal/ilqp"
	"github.com/missive/missive/ilp/internal/jsonx"
)

const (
	defaultSlippage = "0.001"
	maxHops         = 8 // ends a request that routes lead in a circle
)

func (c *Connector) answer(ctx context.Context, e envelope.Envelope) (json.RawMessage, error) {
	if e.Type != ilp.TypeQuoteRequest {
		return nil, ilp.ErrInvalidBody.Errorf("a connector answers %s, not %q", ilp.TypeQuoteRequest, e.Type)
	}
	from := c.ledgerOf(e.To)
	if from == nil || !from.owns(e.To) {
		return nil, ilp.ErrNoRoute.Errorf("%s is not one of the connector's accounts", e.To)
	}
	var question ilp.QuoteRequest
	if err := jsonx.Unmarshal(e.Data, &question); err != nil {
		return nil, err
	}
	var hops uint8
	if text, ok := e.Extra[ilqp.HopsField]; ok && (json.Unmarshal(text, &hops) != nil || hops >= maxHops) {
		return nil, ilp.ErrNoRoute.Errorf("no route to %.100q within %d connectors", question.DestinationAddress, maxHops)
	}
	quote, err := c.quote(ctx, from, question, int(hops), askersMaxHold(e))
	if err != nil {
		return nil, err
	}
	quote.ID = cmp.Or(question.ID, e.ID)
	return jsonx.Marshal(quote)
}

// quote prices the connector's own hop on top of the rest of the path. Rounding favours
// the connector, and only the first connector allows for slippage.
func (c *Connector) quote(ctx context.Context, from *ledger, question ilp.QuoteRequest, hops int, askersHold time.Duration) (quote ilp.Quote, err error) {
	fixed, err := ilqp.Fixed(question)
	if err != nil {
		return quote, err
	}
	unslipped, err := complement(cmp.Or(question.Slippage, defaultSlippage))
	if err != nil {
		return quote, err
	}
	if c.ledgerOf(question.SourceAddress) != from {
		return quote, ilp.ErrNoRoute.Errorf("%s is not on the ledger %s, where it was asked", question.SourceAddress, from.info.Prefix)
	}
	h, err := c.route(from, question.DestinationAddress)
	if err != nil {
		return quote, err
	}
	if !h.ledger.connected.Load() {
		return quote, ilp.ErrLedgerNotConnected.Errorf("the connector has lost the ledger %s", h.ledger.info.Prefix)
	}

	onward := ilp.QuoteRequest{
		SourceAddress: h.ledger.Address(), DestinationAddress: question.DestinationAddress,
		DestinationAmount: question.DestinationAmount, Slippage: "0",
	}
	if question.SourceAmount != "" {
		if err := from.checkAmount(question.SourceAmount, ilp.ErrInvalidAmount); err != nil {
			return quote, err
		}
		onward.SourceAmount = h.ledger.scale.Floor(product(fixed, h.rate, unslipped))
		if err := h.ledger.checkAmount(onward.SourceAmount, ilp.ErrUnacceptableAmount); err != nil {
			return quote, err
		}
	}
	holds, err := c.planHolds(h, question, askersHold, &onward)
	if err != nil {
		return quote, err
	}
	quote, err = h.rest(ctx, holds.announce(h.ledger.Carrier().Request), onward, hops)
	if err != nil {
		return quote, err
	}
	sourceHold, err := holds.source(quote)
	if err != nil {
		return quote, err
	}

	source := fixed
	if question.SourceAmount == "" {
		needed, _ := ilqp.Positive(quote.SourceAmount) // checked by rest
		slipped := new(big.Rat).Sub(big.NewRat(2, 1), unslipped)
		source = product(needed, new(big.Rat).Inv(h.rate), slipped)
	}
	quote.Connector, quote.SourceLedger = from.Address(), from.info.Prefix
	quote.SourceAmount, quote.SourceExpiryDuration = from.scale.Ceil(source), ilqp.Seconds(sourceHold)
	return quote, from.checkAmount(quote.SourceAmount, ilp.ErrUnacceptableAmount)
}

// rest quotes the path from the outgoing transfer on: at par if that reaches the payee,
// and otherwise by asking the next connector.
func (h hop) rest(ctx context.Context, request ilqp.Requester, onward ilp.QuoteRequest, hops int) (ilp.Quote, error) {
	if !h.last {
		return ilqp.Ask(ctx, request, h.to, onward, hops+1)
	}
	amount := cmp.Or(onward.SourceAmount, onward.DestinationAmount)
	if err := h.ledger.checkAmount(amount, ilp.ErrInvalidAmount); err != nil {
		return ilp.Quote{}, err
	}
	hold := cmp.Or(onward.SourceExpiryDuration, onward.DestinationExpiryDuration)
	return ilp.Quote{
		SourceAmount: amount, SourceExpiryDuration: hold,
		DestinationLedger: h.ledger.info.Prefix, DestinationAmount: amount, DestinationExpiryDuration: hold,
	}, nil
}

// checkAmount returns an error of the kind code for an amount that no transfer on l could carry.
func (l *ledger) checkAmount(amount ilp.Amount, code ilp.Code) error {
	units, err := l.scale.Units(amount)
	if err != nil {
		return code.Errorf("on %s, %s", l.info.Prefix, jsonx.Refusal(err).Message)
	}
	if units <= 0 {
		return code.Errorf("on %s, the amount comes to nothing", l.info.Prefix)
	}
	return nil
}

func product(factors ...*big.Rat) *big.Rat {
	result := big.NewRat(1, 1)
	for _, factor := range factors {
		result.Mul(result, factor)
	}
	return result
}
