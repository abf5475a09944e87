package connector

// Each payment has one goroutine: it prepares the outgoing transfer, waits until that
// is final, and gives the incoming one the same outcome. Two rules keep the money safe.
// The outgoing id is derived from the incoming one, so no repeat or restart pays twice.
// And the incoming transfer is rejected only when the outgoing one is known not to
// exist, or can no longer be executed.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/ilqp"
	"github.com/missive/missive/ilp/internal/jsonx"
)

const maxPayments = 4096 // in flight; more are rejected

// A refusal is the connector's own reason to reject a payment.
type refusal struct{ code, name string }

var (
	badRequest     = refusal{"F00", "Bad Request"}
	unreachable    = refusal{"F02", "Unreachable"}
	tooLittleMoney = refusal{"R01", "Insufficient Source Amount"}
	tooLittleTime  = refusal{"R02", "Insufficient Timeout"}
	timedOut       = refusal{"R00", "Transfer Timed Out"}
	busy           = refusal{"T03", "Connector Busy"}
	noLiquidity    = refusal{"T04", "Insufficient Liquidity"}
)

func (r refusal) because(message string) *ilp.Rejection {
	return &ilp.Rejection{Code: r.code, Name: r.name, Message: message, TriggeredAt: time.Now().UTC()}
}

// A payment is an incoming transfer on its way.
type payment struct {
	*Connector
	from  *ledger
	in    ilp.Transfer
	outID string
	final chan struct{}
	// inDoubt means that an outgoing transfer may have been sent, with no answer seen.
	inDoubt bool
}

// startPayment starts forwarding an incoming transfer, unless it is for the connector itself or already
// under way. An inherited one was prepared before this run began.
func (c *Connector) startPayment(from *ledger, in ilp.Transfer, inherited bool) {
	header, headerErr := ilqp.ReadHeader(in.Memo)
	if headerErr == nil && (header == nil || from.owns(header.Account)) {
		return
	}
	if in.State != ilp.Prepared {
		c.log.Warn("kept a transfer that has no condition, and so cannot be forwarded", "from", in.From, "id", in.ID, "amount", in.Amount)
		return
	}
	p := &payment{Connector: c, from: from, in: in, outID: from.DeriveID("forward " + in.ID), final: make(chan struct{}, 1), inDoubt: inherited}
	c.mu.Lock()
	skip := c.payments[p.outID] != nil || c.draining // the next run will find it
	full := len(c.payments) >= maxPayments && !inherited
	if !skip && !full {
		c.payments[p.outID] = p.final
		c.inFlight.Add(1)
	}
	c.mu.Unlock()
	if skip {
		return
	}
	if full {
		// One short try, since events wait behind it. Failing that, the transfer expires.
		ctx, cancel := context.WithTimeout(c.lifetime, retryPause)
		defer cancel()
		if _, err := from.Reject(ctx, in.ID, *busy.because("too many payments at once")); err != nil {
			c.log.Warn("too busy for a payment", "id", in.ID, "error", err)
		}
		return
	}
	c.workers.Go(func() {
		defer c.inFlight.Done()
		if err := p.forward(header, headerErr); err != nil && c.lifetime.Err() == nil {
			c.log.Error("could not settle a payment", "ledger", from.info.Prefix, "id", in.ID, "outgoing", p.outID, "error", err)
			if isTemporary(err) {
				c.reconcileAgain()
			}
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.payments, p.outID)
	})
}

// wake tells the payment whose outgoing transfer has this id to look at it.
func (c *Connector) wake(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case c.payments[id] <- struct{}{}:
	default:
	}
}

func (p *payment) forward(header *ilqp.Header, headerErr error) error {
	if !p.inDoubt { // the event may be old, or the repeat of one that has been dealt with
		if now, err := p.lookUp(p.from, p.in.ID); err != nil || now.State != ilp.Prepared {
			return err
		}
	}
	h, out, reason := p.plan(header, headerErr)
	if p.inDoubt { // an earlier run may have forwarded it, under other rates and routes
		for _, l := range slices.Concat([]*ledger{h.ledger}, p.ledgers) {
			if l == nil {
				continue
			}
			switch out, err := p.lookUp(l, p.outID); {
			case err == nil && out.From == l.Address():
				return p.conclude(l, out)
			case err != nil && !errors.Is(err, ilp.ErrNotFound):
				return err
			}
		}
		if reason != nil && reason.Code == unreachable.code {
			p.log.Warn("an earlier run may have paid this on a ledger that is now left out; if so, it is lost",
				"to", header.Account, "outgoing", p.outID, "due", p.amountOf(p.in), "from", p.in.From, "incoming", p.in.ID)
		}
	}
	if reason != nil {
		return p.reject(reason)
	}
	out, err := p.send(h.ledger, out)
	switch {
	case err == nil:
		return p.conclude(h.ledger, out)
	case errors.Is(err, ilp.ErrExpired):
		return p.reject(tooLittleTime.because("the payment expires too soon to be forwarded"))
	case errors.Is(err, ilp.ErrUnavailable):
		return err
	case errors.Is(err, ilp.ErrInsufficientFunds):
		return p.reject(noLiquidity.because("the connector has too little money on " + h.ledger.info.Prefix))
	default:
		return p.reject(unreachable.because(jsonx.Refusal(err).Message))
	}
}

// plan works out the outgoing transfer, or why there can be none.
func (p *payment) plan(header *ilqp.Header, headerErr error) (h hop, out ilp.Transfer, reason *ilp.Rejection) {
	if headerErr != nil {
		return h, out, badRequest.because(headerErr.Error())
	}
	if p.in.ExpiresAt.IsZero() {
		return h, out, badRequest.because("a payment needs an expiry")
	}
	h, out, reason = p.next(header)
	if reason != nil {
		return h, out, reason
	}
	out.ID, out.ExpiresAt = p.outID, p.outgoingExpiry(p.in, h)
	out.Note, _ = jsonx.Marshal(source{p.from.info.Prefix, p.in.ID}) // strings always encode
	return h, out, nil
}

// send prepares out. While an earlier attempt is in doubt a refusal proves nothing, since
// that attempt may yet arrive and succeed; only expiry rules it out.
func (p *payment) send(to *ledger, out ilp.Transfer) (ilp.Transfer, error) {
	return p.retry(func(ctx context.Context) (ilp.Transfer, error) {
		sent, err := to.Prepare(ctx, out)
		p.inDoubt = p.inDoubt || errors.Is(err, ilp.ErrUnavailable) || errors.Is(err, ilp.ErrConflict)
		if errors.Is(err, ilp.ErrConflict) { // an earlier run's attempt, with its own deadline
			sent, err = to.Transfer(ctx, out.ID)
			if err == nil && sent.From != to.Address() {
				return sent, ilp.ErrConflict.Errorf("the outgoing id is taken")
			}
		}
		if p.inDoubt && err != nil && !errors.Is(err, ilp.ErrExpired) {
			err = fmt.Errorf("%w: %w", ilp.ErrUnavailable, err)
		}
		return sent, err
	})
}

// conclude waits until out is final, and passes its outcome back.
func (p *payment) conclude(to *ledger, out ilp.Transfer) (err error) {
	for out.State == ilp.Prepared {
		select {
		case <-p.final:
		case <-time.After(max(time.Until(out.ExpiresAt), retryPause)): // in case events are slow
		case <-p.lifetime.Done():
			return nil
		}
		out, err = p.lookUp(to, out.ID)
		if err != nil {
			return err
		}
	}
	switch {
	case out.Fulfillment != nil:
		return p.collect(out)
	case out.Rejection != nil:
		out.Rejection.ForwardedBy = p.from.Address()
		return p.reject(out.Rejection)
	default:
		return p.reject(timedOut.because("the next transfer expired"))
	}
}

// collect fulfils the incoming transfer with the secret that executed out.
func (p *payment) collect(out ilp.Transfer) error {
	_, err := p.retry(func(ctx context.Context) (ilp.Transfer, error) {
		return p.from.Fulfill(ctx, p.in.ID, *out.Fulfillment, out.FulfillmentData)
	})
	switch {
	case err == nil:
		p.log.Debug("forwarded a payment", "from", p.in.From, "received", p.in.Amount, "to", out.To, "paid", out.Amount)
	case errors.Is(err, ilp.ErrExpired), errors.Is(err, ilp.ErrConflict), errors.Is(err, ilp.ErrNotFound):
		p.reportLoss(p.in, out)
	default:
		return fmt.Errorf("paid %s to %s, and may not get %s from %s: %w", p.amountOf(out), out.To, p.amountOf(p.in), p.in.From, err)
	}
	return nil
}

func (p *payment) reject(reason *ilp.Rejection) error {
	p.log.Debug("rejected a payment", "from", p.in.From, "id", p.in.ID, "code", reason.Code, "reason", reason.Message)
	_, err := p.retry(func(ctx context.Context) (ilp.Transfer, error) { return p.from.Reject(ctx, p.in.ID, *reason) })
	if errors.Is(err, ilp.ErrExpired) { // the payer has the money back either way
		return nil
	}
	return err
}

func (p *payment) lookUp(l *ledger, id string) (ilp.Transfer, error) {
	return p.retry(func(ctx context.Context) (ilp.Transfer, error) { return l.Transfer(ctx, id) })
}

// retry gives up a window after the incoming transfer has expired, when no answer could help.
func (p *payment) retry(call func(context.Context) (ilp.Transfer, error)) (ilp.Transfer, error) {
	var deadline time.Time
	if !p.in.ExpiresAt.IsZero() {
		deadline = p.in.ExpiresAt.Add(p.windowOf(p.in.ExpiresAt.Sub(p.in.PreparedAt)))
	}
	return retry(p.lifetime, deadline, call)
}
