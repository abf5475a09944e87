package session

import (
	"context"
	"errors"
	"time"

	"github.com/missive/missive/internal/wire/fault"
)

var (
	// NoWait is the context of a call that fails with fault.ErrWouldBlock wherever it would wait. A dial
	// that it needs goes on in the background.
	NoWait = ended()
	// NoDial is NoWait for a call that starts no dial.
	NoDial = ended()
)

func ended() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(fault.ErrWouldBlock)
	return ctx
}

// DeadlineOf returns when ctx will end, or zero. One that can never end has no deadline, whatever it inherits.
func DeadlineOf(ctx context.Context) time.Time {
	if deadline, ok := ctx.Deadline(); ok && ctx.Done() != nil {
		return deadline
	}
	return time.Time{}
}

// NotRun marks the error of a call that has sent nothing. The cause of its ctx stays as it is,
// for callers compare that.
func NotRun(ctx context.Context, err error) error {
	if err == nil || err == context.Cause(ctx) { //nolint:errorlint // one that wraps it is ours
		return err
	}
	return fault.NotRun(err)
}

// OwnOutcome returns a call's error without an ErrNotRun that it has from the cause of ctx. That is
// about another call, as when one of an errgroup fails.
func OwnOutcome(ctx context.Context, err error) error {
	if err != nil && errors.Is(context.Cause(ctx), fault.ErrNotRun) {
		return fault.MayHaveRun(err)
	}
	return err
}
