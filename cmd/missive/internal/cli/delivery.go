package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
)

// DeliveryFlags are the guarantees that a user may give up, and the path that one may demand.
type DeliveryFlags struct{ Unreliable, Unordered, Datagrams bool }

// Add declares --unreliable, --unordered and --datagrams.
func (f *DeliveryFlags) Add(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.Unreliable, "unreliable", false, "do not resend what is lost")
	cmd.Flags().BoolVar(&f.Unordered, "unordered", false, "deliver each message as soon as it arrives")
	cmd.Flags().BoolVar(&f.Datagrams, "datagrams", false, "fail unless the path is UDP or QUIC, where a loss holds up nothing else")
}

func (f *DeliveryFlags) String() string {
	not := map[bool]string{true: "un"}
	text := fmt.Sprintf("%sreliable, %sordered", not[f.Unreliable], not[f.Unordered])
	if f.Datagrams {
		text += ", in datagrams"
	}
	return text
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
	if f.Datagrams {
		options = append(options, missive.Datagrams)
	}
	return options
}
