package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// signalContext returns the context of every command. The first Ctrl-C or
// SIGTERM cancels it, and a second ends the process at once.
func signalContext() context.Context {
	// A closed pipe is to be an error that is reported, not a silent death.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx
}

// Interruptibly runs work that may block on a file, where no context reaches. If
// ctx ends first, the work is left behind for the process's exit to end.
func Interruptibly(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
