package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/ilqp"
	"github.com/missive/missive/ilp/internal/jsonx"
	"github.com/missive/missive/ilp/internal/money"
)

// RequestQuote asks one connector, over any carrier that it listens on, and checks that
// the quote answers the question.
func RequestQuote(ctx context.Context, carrier Carrier, connector ilp.Address, question ilp.QuoteRequest) (ilp.Quote, error) {
	return ilqp.Ask(ctx, carrier.Request, connector, question, 0)
}

// Quote asks all the ledger's connectors, and returns the best answer. An empty
// SourceAddress means the client's own. A payee on the same ledger needs no connector,
// and is quoted at par.
func (c *Client) Quote(ctx context.Context, question ilp.QuoteRequest) (ilp.Quote, error) {
	question.SourceAddress = cmp.Or(question.SourceAddress, c.Address())
	if _, err := ilqp.Fixed(question); err != nil {
		return ilp.Quote{}, err
	}
	info := c.session.Info
	if payee, local := info.Account(question.DestinationAddress); local {
		amount := cmp.Or(question.SourceAmount, question.DestinationAmount)
		if _, err := money.Scale(info.Scale).Units(amount); err != nil {
			return ilp.Quote{}, ilp.ErrInvalidAmount.Errorf("%s", jsonx.Refusal(err).Message)
		}
		hold := cmp.Or(question.DestinationExpiryDuration, question.SourceExpiryDuration, ilqp.Seconds(ilqp.DefaultHold))
		return ilp.Quote{
			ID: question.ID, Connector: payee,
			SourceLedger: info.Prefix, SourceAmount: amount, SourceExpiryDuration: hold,
			DestinationLedger: info.Prefix, DestinationAmount: amount, DestinationExpiryDuration: hold,
		}, nil
	}
	connectors, err := c.Connectors(ctx)
	if err != nil {
		return ilp.Quote{}, err
	}
	if len(connectors) == 0 {
		return ilp.Quote{}, ilp.ErrNoRoute.Errorf("the ledger %s lists no connectors", info.Prefix)
	}
	var (
		asking   sync.WaitGroup
		mu       sync.Mutex
		quotes   []ilp.Quote
		refusals []error
	)
	for _, connector := range connectors {
		asking.Go(func() {
			quote, err := RequestQuote(ctx, c.Carrier(), connector, question)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				refusals = append(refusals, fmt.Errorf("no quote from %s: %w", connector, err))
			} else {
				quotes = append(quotes, quote)
			}
		})
	}
	asking.Wait()
	if len(quotes) == 0 {
		return ilp.Quote{}, errors.Join(refusals...)
	}
	return slices.MinFunc(quotes, func(a, b ilp.Quote) int {
		byCost, _ := a.SourceAmount.Compare(b.SourceAmount) // RequestQuote has checked the amounts
		byDelivered, _ := b.DestinationAmount.Compare(a.DestinationAmount)
		return cmp.Or(byCost, byDelivered)
	}), nil
}
