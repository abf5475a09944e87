package connector

// The life of an incoming transfer is the outgoing one's hold, and then the window:
//
//	prepared |------- hold -------|----------- window -----------| expires
//
// The connector stores no quotes, so it divides each life by its length alone. The
// window gets its minimum first, then the hold its share, and then the window the rest,
// up to its full length. A quote asks for a life that fills both.

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/internal/ilqp"
)

const (
	// defaultWindow is a restart of 30 s, and 10 s for logging in, a repeated call and
	// the difference between clocks.
	defaultWindow    = 40 * time.Second
	defaultMinWindow = time.Second
	defaultPayeeHold = 10 * time.Second
	// defaultConnectorHold covers a payee, and the windows of the longest path.
	defaultConnectorHold = 5 * time.Minute

	// maxHoldField is the extra field of a quote request by which a connector tells the
	// next how long it can hold its money, in seconds.
	maxHoldField = "max_hold"
	unlimited    = time.Duration(math.MaxInt64)
)

type timing struct {
	window, minWindow        time.Duration
	payeeHold, connectorHold time.Duration // the longest, by whom the outgoing transfer pays
	// holdShare is what the hold gets before the window grows past its minimum.
	holdShare time.Duration
}

// keepsShortWindow reports whether a connector is set up for long holds, and for no window. The full
// one would come out of the time that its payees, and the connectors before it, count on.
func (c Config) keepsShortWindow() bool {
	return c.MaxHold > defaultPayeeHold && c.Window == 0 && c.MinWindow == 0
}

func readTiming(config Config) (timing, error) {
	if config.keepsShortWindow() {
		config.Window = defaultMinWindow
	}
	t := timing{
		window:        cmp.Or(config.Window, max(defaultWindow, config.MinWindow)),
		minWindow:     cmp.Or(config.MinWindow, config.Window, defaultMinWindow),
		payeeHold:     cmp.Or(config.MaxHold, defaultPayeeHold),
		connectorHold: cmp.Or(config.MaxHold, defaultConnectorHold),
	}
	switch {
	case min(t.window, t.minWindow, t.payeeHold) < time.Millisecond:
		return t, errors.New("a connector's windows and longest hold must be at least a millisecond")
	case t.minWindow > t.window:
		return t, fmt.Errorf("a connector's least window, %v, is longer than its window, %v", t.minWindow, t.window)
	case t.minWindow < t.window:
		t.holdShare = min(t.payeeHold, defaultPayeeHold)
	}
	return t, nil
}

func (t timing) maxHold(h hop) time.Duration {
	if h.last {
		return t.payeeHold
	}
	return t.connectorHold
}

func (t timing) longestPayment() time.Duration { return t.connectorHold + t.window }

func (t timing) windowOf(life time.Duration) time.Duration {
	return min(max(life-t.holdShare, t.minWindow), t.window)
}

// outgoingExpiry goes by the life that the payer gave, not by what is left of it: a
// connector that comes late to a payment must not shorten the window to fit it in.
func (t timing) outgoingExpiry(in ilp.Transfer, h hop) time.Time {
	expiry := in.ExpiresAt.Add(-t.windowOf(in.ExpiresAt.Sub(in.PreparedAt)))
	if latest := time.Now().Add(t.maxHold(h)); latest.Before(expiry) {
		return latest
	}
	return expiry
}

// askersMaxHold returns the longest life that a quote request's sender can give. A
// connector that names none may hold for ten seconds only, and gets the least that will do.
func askersMaxHold(request envelope.Envelope) time.Duration {
	if _, fromConnector := request.Extra[ilqp.HopsField]; !fromConnector {
		return unlimited
	}
	var seconds string
	_ = json.Unmarshal(request.Extra[maxHoldField], &seconds) // anything else names none
	limit, _ := ilqp.Duration(seconds)
	return limit
}

// A holdPlan is the timing of one quote, before the rest of the path has answered.
type holdPlan struct {
	timing
	hop    hop
	given  time.Duration // the source's duration, if the request gave it
	budget time.Duration // the longest source duration that suits the asker
}

// planHolds sets the one duration that the rest of the path must keep to.
func (t timing) planHolds(h hop, question ilp.QuoteRequest, askersHold time.Duration, onward *ilp.QuoteRequest) (p holdPlan, err error) {
	p = holdPlan{timing: t, hop: h, budget: askersHold}
	if question.SourceExpiryDuration != "" {
		p.given, err = ilqp.Duration(question.SourceExpiryDuration)
		if err != nil {
			return p, err
		}
		if p.given <= t.minWindow {
			return p, ilp.ErrUnacceptableExpiry.Errorf("the source expiry must exceed the connector's window of %v", t.minWindow)
		}
		p.budget = p.given
	}
	if p.given != 0 && question.DestinationExpiryDuration == "" {
		onward.SourceExpiryDuration = ilqp.Seconds(p.given - t.windowOf(p.given))
	} else {
		onward.DestinationExpiryDuration = cmp.Or(question.DestinationExpiryDuration, ilqp.Seconds(ilqp.DefaultHold))
	}
	return p, nil
}

// announce makes request tell the next connector how long a hold it may ask for.
func (p holdPlan) announce(request ilqp.Requester) ilqp.Requester {
	limit := min(p.maxHold(p.hop), p.budget-p.window)
	if limit <= 0 {
		return request
	}
	return func(ctx context.Context, e envelope.Envelope) (envelope.Envelope, error) {
		extra := map[string]json.RawMessage{maxHoldField: json.RawMessage(`"` + ilqp.Seconds(limit) + `"`)}
		maps.Copy(extra, e.Extra)
		e.Extra = extra
		return request(ctx, e)
	}
}

// source returns the source's duration, given what the rest of the path needs.
func (p holdPlan) source(rest ilp.Quote) (time.Duration, error) {
	hold, err := ilqp.Duration(rest.SourceExpiryDuration)
	switch {
	case err != nil:
		return 0, err
	case hold > p.maxHold(p.hop):
		return 0, ilp.ErrUnacceptableExpiry.Errorf("the connector holds money for at most %v, not %v", p.maxHold(p.hop), hold)
	case p.given != 0 && p.given < hold+p.minWindow:
		return 0, ilp.ErrUnacceptableExpiry.Errorf("the source expiry must be at least %v", hold+p.minWindow)
	}
	full := max(hold, p.holdShare) + p.window
	if hold > p.holdShare || full <= p.budget { // a longer hold comes only with the full window
		return max(p.given, full), nil
	}
	return max(p.given, hold+p.minWindow), nil
}
