package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
)

// A timeoutValue is the --timeout flag.
type timeoutValue time.Duration

func (v *timeoutValue) add(cmd *cobra.Command, preset time.Duration) {
	*v = timeoutValue(preset)
	cmd.Flags().Var(v, "timeout", "give up on an answer that takes longer")
}

func (v *timeoutValue) String() string { return time.Duration(*v).String() }
func (v *timeoutValue) Type() string   { return "duration" }

func (v *timeoutValue) Set(text string) error {
	d, err := time.ParseDuration(unwrap(text))
	if err != nil || d <= 0 {
		return errors.New("not a duration above zero, such as 500ms, 30s or 2m")
	}
	*v = timeoutValue(d)
	return nil
}

// within gives a step the time that the flag allows.
func (v *timeoutValue) within(cmd *cobra.Command, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(cmd.Context(), time.Duration(*v))
	defer cancel()
	err := step(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("no answer within %v (see --timeout): %w", v, err)
	}
	return err
}
