package wire

import (
	"time"

	"github.com/missive/missive/ilp"
)

const ledger = "/ilp/ledger/1/"

// The operations of a ledger. All but Info and Login need a token.
const (
	Info       Op[Nothing, ilp.Info]                   = ledger + "info"
	Login      Op[Credentials, Session]                = ledger + "login"
	Account    Op[string, ilp.Account]                 = ledger + "account" // by name
	Accounts   Op[Nothing, []ilp.Account]              = ledger + "accounts"
	PutAccount Op[ilp.AccountChange, ilp.Account]      = ledger + "put-account"
	Prepare    Op[ilp.Transfer, ilp.Transfer]          = ledger + "prepare"
	Fulfill    Op[Fulfilling, ilp.Transfer]            = ledger + "fulfill"
	Reject     Op[Rejecting, ilp.Transfer]             = ledger + "reject"
	Transfer   Op[string, ilp.Transfer]                = ledger + "transfer" // by id
	Pending    Op[string, []ilp.Transfer]              = ledger + "pending"  // the page behind this id
	Transfers  Op[ilp.TransferQuery, ilp.TransferPage] = ledger + "transfers"
	Cursor     Op[Nothing, int64]                      = ledger + "cursor"
	Events     Op[Poll, Page]                          = ledger + "events"
)

// PollWait is how long a ledger keeps a Poll open when it has no events.
const PollWait = time.Second

// Credentials open a Session.
type Credentials struct {
	Name     string `json:"name"`
	Password string `json:"password"`
}

// A Session is what a client learns by logging in.
type Session struct {
	Token   string      `json:"token"`
	Address ilp.Address `json:"address"`
	Info    ilp.Info    `json:"info"`
	Secret  []byte      `json:"secret"` // the account's, which never changes
}

// Fulfilling asks to execute a transfer.
type Fulfilling struct {
	ID          string          `json:"id"`
	Fulfillment ilp.Fulfillment `json:"fulfillment"`
	Data        []byte          `json:"data,omitempty"`
}

// Rejecting asks to reject a transfer.
type Rejecting struct {
	ID     string        `json:"id"`
	Reason ilp.Rejection `json:"reason"`
}

// A Poll asks for the caller's events behind a cursor.
type Poll struct {
	After     int64 `json:"after"`
	Immediate bool  `json:"immediate,omitempty"` // answer even if there are none yet
}

// A Page answers a Poll.
type Page struct {
	Events []Event `json:"events,omitempty"`
	Next   int64   `json:"next"`
}

// An Event is a transfer as one of its changes left it.
type Event struct {
	Cursor   int64        `json:"cursor"`
	Transfer ilp.Transfer `json:"transfer"`
}
