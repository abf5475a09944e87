package cli

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/missive/missive/internal/base/pasted"
)

// trimFlagNames strips from each flag what a saved file or a web page puts around it, such
// as a byte order mark or a carriage return. Other arguments may be file names, and stay.
func trimFlagNames(args []string) []string {
	args = slices.Clone(args)
	for i, arg := range args {
		if arg == "--" {
			break
		}
		flag := strings.TrimLeftFunc(arg, isInvisible)
		if !strings.Contains(flag, "=") {
			flag = strings.TrimRightFunc(flag, isInvisible)
		}
		if strings.HasPrefix(flag, "--") {
			args[i] = flag
		}
	}
	return args
}

// isInvisible includes bytes that are not UTF-8, which is how a shell passes on the mark of UTF-16.
func isInvisible(r rune) bool {
	return r == utf8.RuneError || unicode.In(r, unicode.White_Space, unicode.Cf)
}

// trimFlagValues makes every flag that takes a number, a duration or a truth value take
// it as pasted. Text is left to each flag, since padding can be part of it.
func trimFlagValues(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if !strings.HasPrefix(flag.Value.Type(), "string") {
			flag.Value = trimmedValue{flag.Value}
		}
		if flag.DefValue == "0s" { // so that help still takes it for no default
			flag.DefValue = "0"
		}
	})
	for _, sub := range cmd.Commands() {
		trimFlagValues(sub)
	}
}

type trimmedValue struct{ pflag.Value }

func (v trimmedValue) Set(text string) error { return v.Value.Set(pasted.Trim(text)) }
