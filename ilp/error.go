package ilp

import "fmt"

// A Code is a kind of error, named as in the Five Bells API. Test for one with
// [errors.Is].
type Code string //nolint:errname // a kind of error, like syscall.Errno

// Errors of ledgers and carriers. A call that ends in any of them but
// ErrUnavailable has changed nothing.
const (
	ErrUnauthorized      Code = "UnauthorizedError"           // wrong name, password or token
	ErrTooManyRequests   Code = "TooManyRequestsError"        // too many guesses, or a limit is reached
	ErrForbidden         Code = "ForbiddenError"              // another's money, transfer or account
	ErrInvalidBody       Code = "InvalidBodyError"            // malformed input, or a false from
	ErrTooLarge          Code = "RequestTooLargeError"        // more than 64 KiB
	ErrNotFound          Code = "NotFoundError"               // no such transfer or account
	ErrConflict          Code = "InvalidModificationError"    // the ID is taken, or the transfer is final
	ErrInsufficientFunds Code = "InsufficientFundsError"      // the balance would fall below its minimum
	ErrUnprocessable     Code = "UnprocessableEntityError"    // an amount or account that the ledger cannot use
	ErrExpired           Code = "ExpiredTransferError"        // the transfer's time has run out
	ErrUnmetCondition    Code = "UnmetConditionError"         // the wrong fulfillment
	ErrNotConditional    Code = "TransferNotConditionalError" // nothing to fulfil or reject
	ErrNoListener        Code = "NoSubscriptionsError"        // the recipient is not listening
	// ErrUnavailable means that the peer, or its database, gave no answer. The call
	// may have taken effect: repeat it with the same ID to find out.
	ErrUnavailable Code = "UnavailableError"
)

// Errors of quotes.
const (
	ErrNoAmount           Code = "NoAmountSpecifiedError"
	ErrInvalidAmount      Code = "InvalidAmountSpecifiedError" // not a positive number that the ledger can hold
	ErrNoRoute            Code = "AssetsNotTradedError"
	ErrUnacceptableAmount Code = "UnacceptableAmountError" // rounds to zero, or is too large
	ErrUnacceptableExpiry Code = "UnacceptableExpiryError" // too long a hold, or too small a window
	ErrLedgerNotConnected Code = "LedgerNotConnectedError"
)

func (c Code) Error() string { return string(c) }

// Errorf returns an [*Error] of this kind.
func (c Code) Errorf(format string, args ...any) error {
	return &Error{Code: c, Message: fmt.Sprintf(format, args...)}
}

// An Error is a refusal that can cross the network.
type Error struct {
	Code    Code   `json:"id"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message + " (" + string(e.Code) + ")" }

// Unwrap returns the error's Code.
func (e *Error) Unwrap() error { return e.Code }
