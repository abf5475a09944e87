package client

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/wire"
)

const (
	// pollTimeout is how long a ledger may be silent before it counts as gone.
	pollTimeout = wire.PollWait + 3*time.Second
	retryPause  = 100 * time.Millisecond
)

// An EventKind says what an Event reports.
type EventKind string

// The kinds of event.
const (
	Connected    EventKind = "connected"    // first, and after each Disconnected
	Disconnected EventKind = "disconnected" // Err says why; the client keeps trying
	Changed      EventKind = "transfer"     // Transfer was prepared or has become final
	Failed       EventKind = "error"        // the ledger refused with Err, or the node closed; nothing follows
)

// An Event reports a change of a transfer, or of the connection to the ledger.
type Event struct {
	Kind     EventKind
	Transfer ilp.Transfer // as this change left it
	Err      error
	Cursor   int64 // pass it to Resume for what follows this event
}

// Subscribe returns the account's events from now on, until ctx ends. Each change of
// a transfer comes once and in order, also those made while the client was
// disconnected, or slow to read.
func (c *Client) Subscribe(ctx context.Context) (iter.Seq[Event], error) {
	cursor, err := call(ctx, c.server, wire.Cursor, wire.Nothing{})
	if err != nil {
		return nil, err
	}
	return c.Resume(ctx, cursor), nil
}

// Resume is Subscribe from a cursor that was saved earlier. Zero gives the account's
// whole history.
func (c *Client) Resume(ctx context.Context, cursor int64) iter.Seq[Event] {
	return func(yield func(Event) bool) {
		var state EventKind
		setState := func(next EventKind, err error) (more bool) {
			changed := state != next
			state = next
			return !changed || yield(Event{Kind: next, Err: err, Cursor: cursor})
		}
		for {
			page, err := c.poll(ctx, wire.Poll{After: cursor, Immediate: state != Connected})
			switch {
			case ctx.Err() != nil:
				return
			case err == nil:
				if !setState(Connected, nil) {
					return
				}
				for _, event := range page.Events {
					cursor = event.Cursor
					if !yield(Event{Kind: Changed, Transfer: event.Transfer, Cursor: cursor}) {
						return
					}
				}
				cursor = page.Next
			case isTemporary(err):
				if !setState(Disconnected, err) || !pause(ctx, retryPause) {
					return
				}
			default:
				setState(Failed, err)
				return
			}
		}
	}
}

func (c *Client) poll(ctx context.Context, poll wire.Poll) (wire.Page, error) {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	return call(ctx, c.server, wire.Events, poll)
}

// isTemporary reports whether trying again can help.
func isTemporary(err error) bool {
	return errors.Is(err, ilp.ErrUnavailable) && !errors.Is(err, missive.ErrClosed) || errors.Is(err, ilp.ErrTooManyRequests)
}

func pause(ctx context.Context, d time.Duration) (alive bool) {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
