package interledger

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/missive/missive/cmd/missive/internal/terminal"
	"github.com/missive/missive/internal/base/pasted"
)

// textFlag adds a flag whose value may have been pasted, from a bill or a message. It
// can be given only once, so that a bill cannot override the payer's --max or --ledger.
func textFlag[T ~string](cmd *cobra.Command, value *T, name string, preset T, usage string) {
	*value = preset
	cmd.Flags().Var(&pastedText[T]{value: value}, name, usage)
}

type pastedText[T ~string] struct {
	value *T
	given bool
}

func (p *pastedText[T]) String() string { return string(*p.value) }
func (p *pastedText[T]) Type() string   { return "string" }

func (p *pastedText[T]) Set(text string) error {
	if p.given {
		return fmt.Errorf("it was already given, as %q", *p.value)
	}
	*p.value = T(pasted.Trim(text))
	p.given = true
	return nil
}

// printLine prints a line that may hold a peer's text.
func printLine(cmd *cobra.Command, format string, args ...any) error {
	_, err := fmt.Fprintln(cmd.OutOrStdout(), terminal.Printable(fmt.Sprintf(format, args...)))
	return err
}
