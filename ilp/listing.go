package ilp

import "time"

// MaxPage is the most transfers that a page holds.
const MaxPage = 100

// A TransferQuery asks for a page of an account's transfers, newest first. A zero field
// selects all.
//
// A transfer keeps its place in that order for ever. So a walk through the pages shows
// none twice, and skips none that matched from its start to its end. State is judged
// as each page is read.
type TransferQuery struct {
	Account   string    `json:"account,omitempty"` // a name; empty is the caller's own
	State     State     `json:"state,omitempty"`
	Direction Direction `json:"direction,omitempty"`
	Since     time.Time `json:"since,omitzero"`  // prepared at this time or later
	Until     time.Time `json:"until,omitzero"`  // prepared before this time
	Limit     int       `json:"limit,omitempty"` // zero, or more than MaxPage, means MaxPage
	After     string    `json:"after,omitempty"` // a transfer's ID, such as the last page's Next
}

// A Direction is the way that a transfer's money goes, seen from an account.
type Direction string

// The directions of a transfer. One from an account to itself has both.
const (
	Incoming Direction = "incoming" // the account is its payee
	Outgoing Direction = "outgoing" // the account is its payer
)

// A TransferPage answers a [TransferQuery].
type TransferPage struct {
	Transfers []Transfer `json:"transfers"`
	Next      string     `json:"next,omitempty"` // the After of the next page; empty on the last
}
