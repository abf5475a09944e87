// Package ilqp holds what payers and connectors must agree on: how to ask for a
// quote, and how a transfer's memo names the final payee.
package ilqp

import (
	"context"
	"encoding/json"
	"math/big"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/internal/money"
)

const (
	// DefaultHold is how long the last transfer stays open if a request does not say.
	DefaultHold = 5 * time.Second
	// HopsField is the envelope's extra field that counts the connectors a request has passed.
	HopsField = "hops"
	// AwaitsReplyField is the extra field by which a ledger marks a Five Bells client's
	// request, if its type would make it a notification.
	AwaitsReplyField = "awaits_reply"
	// TypeUntyped is the type of a Five Bells message that names no method. Its data is the message's.
	TypeUntyped = "message"

	milliseconds money.Scale = 3
	maxDuration              = 365 * 24 * time.Hour
)

// Requester is a carrier's Request method.
type Requester func(context.Context, envelope.Envelope) (envelope.Envelope, error)

// Ask gets a quote from one connector, and checks that it answers the question.
func Ask(ctx context.Context, request Requester, connector ilp.Address, question ilp.QuoteRequest, hops int) (quote ilp.Quote, err error) {
	if question.ID == "" {
		question.ID = uuid.NewString()
	}
	e, err := newRequest(connector, ilp.TypeQuoteRequest, question, hops)
	if err != nil {
		return quote, err
	}
	e, err = request(ctx, e)
	if err != nil {
		return quote, err
	}
	quote, err = readExactly[ilp.Quote](e.Data)
	if err != nil {
		return quote, err
	}
	_, sourceErr := Duration(quote.SourceExpiryDuration)
	_, destinationErr := Duration(quote.DestinationExpiryDuration)
	if sourceErr != nil || destinationErr != nil || quote.Connector != connector ||
		!keeps(question.SourceAmount, quote.SourceAmount) || !keeps(question.DestinationAmount, quote.DestinationAmount) {
		return quote, ilp.ErrInvalidBody.Errorf("the quote of %s does not answer the request", connector)
	}
	return quote, nil
}

func newRequest[T any](connector ilp.Address, typ string, data T, hops int) (envelope.Envelope, error) {
	e, err := envelope.New(connector, typ, data)
	if hops > 0 {
		e.Extra = map[string]json.RawMessage{HopsField: json.RawMessage(strconv.Itoa(hops))}
	}
	return e, err
}

// keeps reports whether quoted is a positive amount, and the one asked for if any was.
func keeps(asked, quoted ilp.Amount) bool {
	got, err := Positive(quoted)
	if err != nil || asked == "" {
		return err == nil
	}
	want, err := Positive(asked)
	return err == nil && want.Cmp(got) == 0
}

// Positive reads an amount of a quote.
func Positive(amount ilp.Amount) (*big.Rat, error) {
	number, err := money.Parse(amount)
	if err != nil || number.Sign() <= 0 {
		return nil, ilp.ErrInvalidAmount.Errorf("the amount %.64q is not a positive number such as 10.50", amount)
	}
	return number, nil
}

// Fixed returns the one amount that a request gives, and checks its addresses.
func Fixed(question ilp.QuoteRequest) (*big.Rat, error) {
	for _, address := range []ilp.Address{question.SourceAddress, question.DestinationAddress} {
		if err := address.Validate(); err != nil {
			return nil, err
		}
	}
	switch source, destination := question.SourceAmount, question.DestinationAmount; {
	case source == "" && destination == "":
		return nil, ilp.ErrNoAmount.Errorf("give a source amount or a destination amount")
	case source != "" && destination != "":
		return nil, ilp.ErrInvalidBody.Errorf("give a source amount or a destination amount, not both")
	default:
		return Positive(source + destination)
	}
}

// Duration reads decimal seconds, to the nearest millisecond: JavaScript clients subtract
// in floats, and send 1.2999999999999998 for 2.3 - 1.
func Duration(seconds string) (time.Duration, error) {
	var units int64
	exact, err := money.Parse(seconds)
	if err == nil {
		units, err = milliseconds.Units(ilp.Amount(exact.FloatString(int(milliseconds))))
	}
	if err != nil || units <= 0 || units > maxDuration.Milliseconds() {
		return 0, ilp.ErrUnacceptableExpiry.Errorf("the duration %.64q is not a number of seconds from 0.001 to a year", seconds)
	}
	return time.Duration(units) * time.Millisecond, nil
}

// Seconds formats a duration as decimal seconds.
func Seconds(d time.Duration) string { return string(milliseconds.Amount(d.Milliseconds())) }
