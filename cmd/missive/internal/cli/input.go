package cli

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
)

// OpenInput opens an optional FILE argument; none, or "-", is standard input.
// The size is -1 if it is not known.
func OpenInput(cmd *cobra.Command, args []string) (in io.ReadCloser, size int64, err error) {
	if len(args) == 0 || args[0] == "-" {
		return io.NopCloser(cmd.InOrStdin()), -1, nil
	}
	info, err := os.Stat(args[0])
	if err != nil {
		return nil, 0, err
	}
	if info.IsDir() {
		return nil, 0, fmt.Errorf("%s is a directory, not a file", args[0])
	}
	size = info.Size()
	if size == 0 {
		size = -1 // as pipes and devices say
	}
	in, err = os.Open(args[0])
	return in, size, err
}

// ReadInput reads the whole of an optional FILE argument, up to a limit that what names.
func ReadInput(cmd *cobra.Command, args []string, limit int64, what string) ([]byte, error) {
	in, size, err := OpenInput(cmd, args)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	tooLarge := fmt.Errorf("the input is over the %s that %s takes; \"missive send\" takes any size", FormatSize(limit), what)
	if size > limit {
		return nil, tooLarge
	}
	var data []byte
	err = Interruptibly(cmd.Context(), func() (err error) {
		data, err = io.ReadAll(io.LimitReader(in, limit+1))
		if int64(len(data)) > limit {
			return tooLarge
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return data, nil
}
