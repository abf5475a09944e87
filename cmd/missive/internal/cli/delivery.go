package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
)

// DeliveryFlags are the guarantees that a user may give up.
type DeliveryFlags struct{ Unreliable, Unordered bool }

// Add declares --unreliable and --unordered.
func (f *DeliveryFlags) Add(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.Unreliable, "unreliable", false, "do not resend what is lost")
	cmd.Flags().BoolVar(&f.Unordered, "unordered", false, "deliver each message as soon as it arrives")
}

func (f *DeliveryFlags) String() string {
	not := map[bool]string{true: "un"}
	return fmt.Sprintf("%sreliable, %sordered", not[f.Unreliable], not[f.Unordered])
}

// Options returns what the flags ask for.
func (f *DeliveryFlags) Options() []missive.Option {
	var options []missive.Option
	if f.Unreliable {
		options = append(options, missive.Unreliable)
	}
	if f.Unordered {
		options = append(options, missive.Unordered)
	}
	return options
}
