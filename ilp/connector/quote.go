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
	"github.com/missive/missive/ilp/internal/money"
)

const (
	defaultSlippage = "0.001"
	maxHops         = 8 // ends a request that routes lead in a circle
)

// An inquiry is a request for a quote, in either encoding, with the hop that it would take.
type inquiry struct {
	*Connector
	hop
	from       *ledger
	hops       int           // connectors that it has passed
	askersHold time.Duration // the longest source duration that suits the asker
}

// addressee returns the ledger on which e reached the connector.
func (c *Connector) addressee(e envelope.Envelope) (*ledger, error) {
	l := c.ledgerOf(e.To)
	if l == nil || !l.owns(e.To) {
		return nil, ilp.ErrNoRoute.Errorf("%s is not one of the connector's accounts", e.To)
	}
	return l, nil
}

// inquire routes the request e.
func (c *Connector) inquire(e envelope.Envelope, payee ilp.Address) (in inquiry, err error) {
	in = inquiry{Connector: c, askersHold: askersMaxHold(e)}
	in.from, err = c.addressee(e)
	if err != nil {
		return in, err
	}
	if text, ok := e.Extra[ilqp.HopsField]; ok && (json.Unmarshal(text, &in.hops) != nil || in.hops < 0 || in.hops >= maxHops) {
		return in, ilp.ErrNoRoute.Errorf("no route to %.100q within %d connectors", payee, maxHops)
	}
	in.hop, err = c.route(in.from, payee)
	switch {
	case err != nil:
		return in, err
	case !in.last && in.to == e.From: // other programs do not count hops
		return in, ilp.ErrNoRoute.Errorf("the route to %s leads back to %s, who asked", payee, e.From)
	case !in.ledger.connected.Load():
		return in, ilp.ErrLedgerNotConnected.Errorf("the connector has lost the ledger %s", in.ledger.info.Prefix)
	}
	return in, nil
}

func (c *Connector) answerJSON(ctx context.Context, e envelope.Envelope) (json.RawMessage, error) {
	question, err := ilqp.ReadRequest(e.Data)
	if err != nil {
		return nil, err
	}
	if _, err := ilqp.Fixed(question); err != nil {
		return nil, err
	}
	in, err := c.inquire(e, question.DestinationAddress)
	if err != nil {
		return nil, err
	}
	if c.ledgerOf(question.SourceAddress) != in.from {
		return nil, ilp.ErrNoRoute.Errorf("%s is not on the ledger %s, where it was asked", question.SourceAddress, in.from.info.Prefix)
	}
	if in.from.owns(question.SourceAddress) { // so ask the connectors of 2016, which name no longest hold
		in.askersHold = 0
	}
	quote, err := in.quote(ctx, question)
	if err != nil {
		return nil, err
	}
	quote.ID = cmp.Or(question.ID, e.ID)
	return jsonx.Marshal(quote)
}

// quote prices the connector's own hop on top of the rest of the path. Rounding favours
// the connector, and only the first connector allows for slippage.
func (in inquiry) quote(ctx context.Context, question ilp.QuoteRequest) (quote ilp.Quote, err error) {
	unslipped, err := complement(cmp.Or(question.Slippage, defaultSlippage))
	if err != nil {
		return quote, err
	}
	onward := ilp.QuoteRequest{
		SourceAddress: in.ledger.Address(), DestinationAddress: question.DestinationAddress,
		DestinationAmount: question.DestinationAmount, Slippage: "0",
	}
	if question.SourceAmount != "" {
		onward.SourceAmount, err = in.buys(question.SourceAmount, unslipped)
		if err != nil {
			return quote, err
		}
	}
	holds, err := in.planHolds(in.hop, question, in.askersHold, &onward)
	if err != nil {
		return quote, err
	}
	quote, err = in.rest(ctx, holds.announce(in.ledger.Carrier().Request), onward)
	if err != nil {
		return quote, err
	}
	sourceHold, err := holds.source(quote)
	if err != nil {
		return quote, err
	}
	quote.Connector, quote.SourceLedger = in.from.Address(), in.from.info.Prefix
	quote.SourceExpiryDuration = ilqp.Seconds(sourceHold)
	if question.SourceAmount == "" {
		quote.SourceAmount, err = in.costs(quote.SourceAmount, unslipped)
	} else {
		quote.SourceAmount = in.from.amount(in.from.units(question.SourceAmount)) // without trailing zeros
	}
	return quote, err
}

// buys returns the outgoing amount for an incoming one.
func (in inquiry) buys(incoming ilp.Amount, unslipped *big.Rat) (ilp.Amount, error) {
	if err := in.from.checkAmount(incoming, ilp.ErrInvalidAmount); err != nil {
		return "", err
	}
	paid, _ := money.Parse(incoming) // checked
	outgoing := in.ledger.scale.Floor(product(paid, in.rate, unslipped))
	return outgoing, in.ledger.checkAmount(outgoing, ilp.ErrUnacceptableAmount)
}

// costs returns the incoming amount for an outgoing one.
func (in inquiry) costs(outgoing ilp.Amount, unslipped *big.Rat) (ilp.Amount, error) {
	needed, err := ilqp.Positive(outgoing)
	if err != nil {
		return "", err
	}
	slipped := new(big.Rat).Sub(big.NewRat(2, 1), unslipped)
	incoming := in.from.scale.Ceil(product(needed, new(big.Rat).Inv(in.rate), slipped))
	return incoming, in.from.checkAmount(incoming, ilp.ErrUnacceptableAmount)
}

// rest quotes the path from the outgoing transfer on: at par if that reaches the payee,
// and otherwise by asking the next connector.
func (in inquiry) rest(ctx context.Context, request ilqp.Requester, onward ilp.QuoteRequest) (ilp.Quote, error) {
	if !in.last {
		return ilqp.Ask(ctx, request, in.to, onward, in.hops+1)
	}
	amount := cmp.Or(onward.SourceAmount, onward.DestinationAmount)
	if err := in.ledger.checkAmount(amount, ilp.ErrInvalidAmount); err != nil {
		return ilp.Quote{}, err
	}
	hold := cmp.Or(onward.SourceExpiryDuration, onward.DestinationExpiryDuration)
	return ilp.Quote{
		SourceAmount: amount, SourceExpiryDuration: hold,
		DestinationLedger: in.ledger.info.Prefix, DestinationAmount: amount, DestinationExpiryDuration: hold,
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

// amount converts units, which may be more than l can hold.
func (l *ledger) amount(units uint64) ilp.Amount { return l.scale.Unsigned(units) }

// units converts an amount that checkAmount has passed.
func (l *ledger) units(amount ilp.Amount) uint64 {
	units, _ := l.scale.Units(amount)
	return uint64(units) //nolint:gosec // above zero
}

func product(factors ...*big.Rat) *big.Rat {
	result := big.NewRat(1, 1)
	for _, factor := range factors {
		result.Mul(result, factor)
	}
	return result
}
