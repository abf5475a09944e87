package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/ilqp"
	"github.com/missive/missive/ilp/internal/jsonx"
	"github.com/missive/missive/ilp/internal/money"
)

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
			quote, err := ilqp.Ask(ctx, c.Carrier().Request, connector, question, 0)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				refusals = append(refusals, fmt.Errorf("no quote from %s: %w", connector, err))
			} else {
				quotes = append(quotes, quote)
			}
		})
	}
	if asking.Wait(); len(quotes) == 0 {
		return ilp.Quote{}, errors.Join(refusals...)
	}
	return slices.MinFunc(quotes, func(a, b ilp.Quote) int {
		dearer, _ := a.SourceAmount.Compare(b.SourceAmount) // Ask has checked the amounts
		poorer, _ := b.DestinationAmount.Compare(a.DestinationAmount)
		return cmp.Or(dearer, poorer)
	}), nil
}

// A Payment is a quote to be paid.
type Payment struct {
	ID        string      // of the first transfer; random if empty. Repeating a payment under its ID pays once.
	To        ilp.Address // the final payee
	Quote     ilp.Quote
	Condition ilp.Condition // whose fulfillment the payee knows
}

// Pay prepares a payment's first transfer and waits until that is final. The error is
// nil only if it was executed; its Fulfillment is then the payee's receipt.
func (c *Client) Pay(ctx context.Context, payment Payment) (ilp.Transfer, error) {
	if payment.Condition == (ilp.Condition{}) {
		return ilp.Transfer{}, ilp.ErrInvalidBody.Errorf("a payment needs a condition from its payee")
	}
	hold, err := ilqp.Duration(payment.Quote.SourceExpiryDuration)
	if err != nil {
		return ilp.Transfer{}, err
	}
	events, err := c.Subscribe(ctx)
	if err != nil {
		return ilp.Transfer{}, err
	}
	t, err := c.Prepare(ctx, ilp.Transfer{
		ID: payment.ID, To: payment.Quote.Connector, Amount: payment.Quote.SourceAmount,
		Condition: payment.Condition, ExpiresAt: time.Now().Add(hold),
		Memo: ilqp.Header{Account: payment.To, Amount: payment.Quote.DestinationAmount}.Memo(),
	})
	if errors.Is(err, ilp.ErrConflict) { // a repeat has a later deadline, and perhaps another quote
		if first, lookErr := c.Transfer(ctx, t.ID); lookErr == nil && first.From == t.From && first.Condition == t.Condition {
			t, err = first, nil
		}
	}
	if err != nil {
		return t, err
	}
	if t.State == ilp.Prepared {
		for event := range events {
			if err = event.Err; event.Transfer.ID == t.ID && event.Transfer.State != ilp.Prepared {
				t = event.Transfer
				break
			}
		}
	}
	switch {
	case t.State == ilp.Executed:
		return t, nil
	case t.State == ilp.Expired:
		return t, ilp.ErrExpired.Errorf("nobody fulfilled the payment in time")
	case t.Rejection != nil:
		return t, fmt.Errorf("%s rejected the payment: %q (%q)", t.Rejection.TriggeredBy, t.Rejection.Message, t.Rejection.Code+" "+t.Rejection.Name)
	default:
		return t, fmt.Errorf("%w: the transfer %s is still open: %w", ilp.ErrUnavailable, t.ID, cmp.Or(ctx.Err(), err))
	}
}
