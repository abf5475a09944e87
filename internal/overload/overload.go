// Package overload has the errors for a peer that ends or refuses a connection at one of
// its own limits, which each carrier says in its own way.
package overload

import (
	"fmt"

	"github.com/missive/missive/route"
)

// Both match route.ErrPeerClosed and route.ErrLimit.
var (
	// ErrFull means that a listener has no room for another connection.
	ErrFull = fmt.Errorf("%w: it is %w of connections", route.ErrPeerClosed, route.ErrLimit)
	// ErrClosed means that an established connection passed a limit of the peer's.
	ErrClosed = fmt.Errorf("%w: it was %w there", route.ErrPeerClosed, route.ErrLimit)
)
