// Package decimal reads decimal text into exact fractions.
package decimal

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
)

const (
	maxText     = 64
	maxExponent = 64
)

// ErrRange marks a number that is well formed, but has a huge exponent.
var ErrRange = errors.New("out of range")

var syntax = regexp.MustCompile(`^[-+]?[0-9]*\.?[0-9]+(?:[eE]([-+]?[0-9]+))?$`)

// Parse reads a decimal number. It bounds the exponent before expanding it.
func Parse(text string) (*big.Rat, error) {
	if len(text) > maxText {
		return nil, fmt.Errorf("a number has at most %d characters, not %d", maxText, len(text))
	}
	match := syntax.FindStringSubmatch(text)
	if match == nil {
		return nil, fmt.Errorf("%q is not a decimal number such as 10.50", text)
	}
	if match[1] != "" {
		if exponent, err := strconv.Atoi(match[1]); err != nil || exponent > maxExponent || exponent < -maxExponent {
			return nil, fmt.Errorf("the exponent of %s is %w", text, ErrRange)
		}
	}
	number, _ := new(big.Rat).SetString(text) // the syntax is a subset of Rat's
	return number, nil
}
