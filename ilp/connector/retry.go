package connector

import (
	"context"
	"errors"
	"time"

	"github.com/missive/missive/ilp"
)

const (
	retryPause  = 50 * time.Millisecond
	callTimeout = 2 * time.Second
)

// retry repeats an idempotent call until the ledger answers, ctx ends, or the deadline
// has passed. A zero deadline never does.
func retry[T any](ctx context.Context, deadline time.Time, call func(context.Context) (T, error)) (T, error) {
	for {
		attempt, cancel := context.WithTimeout(ctx, callTimeout)
		result, err := call(attempt)
		cancel()
		if !isTemporary(err) || !deadline.IsZero() && time.Now().After(deadline) {
			return result, err
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return result, err
		}
	}
}

// isTemporary includes the limit on wrong passwords, which a renewed login can hit
// because of other sources.
func isTemporary(err error) bool {
	return errors.Is(err, ilp.ErrUnavailable) || errors.Is(err, ilp.ErrTooManyRequests)
}
