package fault

import (
	"fmt"
	"strings"

	"github.com/missive/missive/route"
)

// Both match route.ErrPeerClosed and route.ErrLimit.
var (
	// ErrFull means that a listener has no room for another connection.
	ErrFull = fmt.Errorf("%w: it is %w of connections", route.ErrPeerClosed, route.ErrLimit)
	// ErrOverLimit means that the peer closed a connection that had passed one of its limits.
	ErrOverLimit = fmt.Errorf("%w: it was %w there", route.ErrPeerClosed, route.ErrLimit)
)

// RefusalPrefix begins the failure text of a request that a limit kept from its handler.
const RefusalPrefix = "refused for a limit: "

// peersLimit is in the text of each error from PeersLimit, and so of any that wraps one.
var peersLimit = route.ErrLimit.Error() + " of the peer's: "

// PeersLimit returns the error for a refusal by the peer, with the text that the peer sent.
func PeersLimit(detail string) error {
	return fmt.Errorf("%w of the peer's: %s", route.ErrLimit, Printable(detail))
}

// Failure returns the error for a request that the peer answered with text.
func Failure(text string) error {
	if detail, refused := strings.CutPrefix(text, RefusalPrefix); refused {
		return PeersLimit(detail)
	}
	return &RemoteError{Message: text}
}

// Is matches ErrPanicked, if that is what the peer reported, and route.ErrLimit if its
// handler passed on a refusal of its own call.
func (e *RemoteError) Is(target error) bool {
	return target == ErrPanicked && e.Message == ErrPanicked.Error() ||
		target == route.ErrLimit && strings.Contains(e.Message, peersLimit)
}
