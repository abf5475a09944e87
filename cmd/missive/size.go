package main

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
)

func formatSize(size int64) string {
	if size < 1<<20 {
		return fmt.Sprintf("%d bytes", size)
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", float64(size)/(1<<20)), ".0") + " MiB"
}

// A sizeValue is a flag that takes a number of bytes, with or without a unit.
type sizeValue int64

// String gives zero as "0", which help knows not to print as a default.
func (v *sizeValue) String() string {
	if *v == 0 {
		return "0"
	}
	return humanize.IBytes(uint64(*v))
}

func (v *sizeValue) Type() string { return "size" }

func (v *sizeValue) Set(text string) error {
	size, err := humanize.ParseBytes(unwrap(text))
	if err != nil || size > math.MaxInt64 {
		return errors.New("not a size such as 4096, 100MB or 1GiB")
	}
	*v = sizeValue(size)
	return nil
}
