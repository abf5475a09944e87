// Package ilp is the vocabulary of ledger-based Interledger: addresses, amounts,
// conditional transfers, quotes and their errors. It is not ILPv4.
//
// The packages below it do the work: ledger keeps accounts, client talks to a
// ledger and to other clients, connector joins ledgers, envelope is the message
// format, and fivebells serves a ledger to existing HTTP clients.
package ilp

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/missive/missive/ilp/internal/decimal"
)

// An Address names an account, such as "example.red.alice": a ledger's prefix, the
// account's name, and optionally further segments that are the receiver's own.
type Address string

const maxAddress = 1023

var addressSyntax = regexp.MustCompile(`^(g|private|example|peer|self|test[1-3]?|local)(\.[a-zA-Z0-9_~-]+)+$`)

// Validate returns an [ErrInvalidBody] unless a is well formed.
func (a Address) Validate() error {
	if len(a) > maxAddress {
		return ErrInvalidBody.Errorf("an ILP address has at most %d characters, not %d", maxAddress, len(a))
	}
	if !addressSyntax.MatchString(string(a)) {
		return ErrInvalidBody.Errorf("%q is not an ILP address such as example.red.alice", a)
	}
	return nil
}

// An Amount is an exact decimal number of whole currency units, such as "10.50" or
// "1e-9". A ledger refuses one that is finer than its scale; it never rounds.
type Amount string

// Compare returns -1, 0 or +1 as a is less than, equal to or more than b, or an
// [ErrInvalidBody] if either is not a number.
func (a Amount) Compare(b Amount) (int, error) {
	x, errA := decimal.Parse(string(a))
	y, errB := decimal.Parse(string(b))
	if err := cmp.Or(errA, errB); err != nil {
		return 0, ErrInvalidBody.Errorf("%v", err)
	}
	return x.Cmp(y), nil
}

// Info describes a ledger.
type Info struct {
	Prefix     string    `json:"prefix"` // begins every account's address, and ends in a dot
	Currency   string    `json:"currency"`
	Scale      int       `json:"scale"` // decimal places
	Connectors []Address `json:"connectors"`
}

// Account returns the account on this ledger that to belongs to, if there is one.
func (i Info) Account(to Address) (Address, bool) {
	rest, ok := strings.CutPrefix(string(to), i.Prefix)
	name, _, _ := strings.Cut(rest, ".")
	if !ok || name == "" {
		return "", false
	}
	return Address(i.Prefix + strings.ToLower(name)), true
}

// Unlimited is the minimum balance of an account that issues money.
const Unlimited Amount = "-infinity"

// An Account is what its owner and the admin see of it.
type Account struct {
	Name     string `json:"name"`
	Balance  Amount `json:"balance"` // leaves out what is held
	Held     Amount `json:"held"`    // set aside for the account's prepared transfers
	Minimum  Amount `json:"minimum"`
	Admin    bool   `json:"admin,omitempty"`
	Disabled bool   `json:"disabled,omitempty"`
}

// An AccountChange creates or changes an account. A zero field changes nothing.
// An owner may change the password; all else is the admin's.
type AccountChange struct {
	Name      string `json:"name"` // 2 to 20 of a-z, 0-9 and single inner hyphens
	Password  string `json:"password,omitempty"`
	Balance   Amount `json:"balance,omitempty"` // setting it mints or destroys money
	Minimum   Amount `json:"minimum,omitempty"`
	Admin     *bool  `json:"admin,omitempty"`
	Disabled  *bool  `json:"disabled,omitempty"`
	MustBeNew bool   `json:"must_be_new,omitempty"` // refuse to touch an account that exists
}
