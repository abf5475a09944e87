package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/ilqp"
)

// A Payment is a quote to be paid.
type Payment struct {
	ID        string      // of the first transfer; random if empty. Repeating a payment under its ID pays once.
	To        ilp.Address // the final payee
	Quote     ilp.Quote
	Condition ilp.Condition // whose fulfillment the payee knows
}

// Pay prepares a payment's first transfer and waits until that is final. The error is
// nil only if it was executed; its Fulfillment is then the payee's receipt.
//
// If it expired, the payer has the money back. The payee may still have been paid, by a
// connector that came too late to collect.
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
		switch first, lookErr := c.Transfer(ctx, t.ID); {
		case lookErr == nil && first.From == t.From && first.Condition == t.Condition:
			t, err = first, nil
		case errors.Is(lookErr, ilp.ErrUnavailable): // the first attempt may be under way
			err = lookErr
		}
	}
	if err != nil {
		return t, err
	}
	if t.State == ilp.Prepared {
		for event := range events {
			err = event.Err
			if event.Transfer.ID == t.ID && event.Transfer.State != ilp.Prepared {
				t = event.Transfer
				break
			}
		}
	}
	switch {
	case t.State == ilp.Executed:
		return t, nil
	case t.State == ilp.Expired:
		return t, ilp.ErrExpired.Errorf("the transfer %s expired, and its money is back; ask the payee whether a connector paid it all the same", t.ID)
	case t.Rejection != nil:
		return t, fmt.Errorf("%s rejected the payment: %q (%q)", t.Rejection.TriggeredBy, t.Rejection.Message, t.Rejection.Code+" "+t.Rejection.Name)
	default:
		return t, fmt.Errorf("%w: the transfer %s is still open: %w", ilp.ErrUnavailable, t.ID, cmp.Or(ctx.Err(), err))
	}
}
