package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
)

// deliveryFlags are the guarantees that a user may give up.
type deliveryFlags struct{ unreliable, unordered bool }

func (f *deliveryFlags) add(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.unreliable, "unreliable", false, "do not resend what is lost")
	cmd.Flags().BoolVar(&f.unordered, "unordered", false, "deliver each message as soon as it arrives")
}

func (f *deliveryFlags) String() string {
	not := map[bool]string{true: "un"}
	return fmt.Sprintf("%sreliable, %sordered", not[f.unreliable], not[f.unordered])
}

func (f *deliveryFlags) options() []missive.Option {
	var options []missive.Option
	if f.unreliable {
		options = append(options, missive.Unreliable)
	}
	if f.unordered {
		options = append(options, missive.Unordered)
	}
	return options
}
