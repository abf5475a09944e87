package fault

import (
	"fmt"

	"github.com/missive/missive/route"
)

// Both match route.ErrPeerClosed and route.ErrLimit.
var (
	// ErrFull means that a listener has no room for another connection.
	ErrFull = fmt.Errorf("%w: it is %w of connections", route.ErrPeerClosed, route.ErrLimit)
	// ErrOverLimit means that the peer closed a connection that had passed one of its limits.
	ErrOverLimit = fmt.Errorf("%w: it was %w there", route.ErrPeerClosed, route.ErrLimit)
)

// peersLimit is in the text of each error from PeersLimit, and so of any that wraps one.
var peersLimit = route.ErrLimit.Error() + " of the peer's: "

// PeersLimit returns the error for a refusal by the peer, with the text that the peer sent.
func PeersLimit(detail string) error {
	return fmt.Errorf("%w of the peer's: %s", route.ErrLimit, Printable(detail))
}
