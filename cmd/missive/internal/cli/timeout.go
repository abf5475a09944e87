package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
)

// A Timeout is the --timeout flag.
type Timeout time.Duration

// Add declares the flag, with a default.
func (v *Timeout) Add(cmd *cobra.Command, preset time.Duration) {
	*v = Timeout(preset)
	cmd.Flags().Var(v, "timeout", "give up on an answer that takes longer")
}

func (v *Timeout) String() string { return time.Duration(*v).String() }

// Type names the value in help.
func (v *Timeout) Type() string { return "duration" }

// Set parses the flag.
func (v *Timeout) Set(text string) error {
	d, err := time.ParseDuration(text)
	if err != nil || d <= 0 {
		return errors.New("not a duration above zero, such as 500ms, 30s or 2m")
	}
	*v = Timeout(d)
	return nil
}

// Within gives a step the time that the flag allows.
func (v *Timeout) Within(cmd *cobra.Command, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(cmd.Context(), time.Duration(*v))
	defer cancel()
	err := step(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("no answer within %v (see --timeout): %w", v, err)
	}
	return err
}
