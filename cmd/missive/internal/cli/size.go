package cli

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
)

// FormatSize gives a size in bytes, or from 1 MiB up in MiB.
func FormatSize(size int64) string {
	if size < 1<<20 {
		return fmt.Sprintf("%d bytes", size)
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", float64(size)/(1<<20)), ".0") + " MiB"
}

// A Size is a flag that takes a number of bytes, with or without a unit.
type Size int64

// String gives zero as "0", which help knows not to print as a default.
func (v *Size) String() string {
	if *v == 0 {
		return "0"
	}
	return humanize.IBytes(uint64(*v))
}

// Type names the value in help.
func (v *Size) Type() string { return "size" }

// Set parses the flag.
func (v *Size) Set(text string) error {
	size, err := humanize.ParseBytes(text)
	if err != nil || size > math.MaxInt64 {
		return errors.New("not a size such as 4096, 100MB or 1GiB")
	}
	*v = Size(size)
	return nil
}
