package udpsock

import (
	"errors"
	"slices"
)

// SourceLost reports whether err is what sending from an address that the host no longer has gives.
func SourceLost(err error) bool { return isAny(err, sourceErrors) }

// QueueFull reports whether err says that the host had no room for a datagram just now.
func QueueFull(err error) bool { return isAny(err, queueErrors) }

func isAny(err error, targets []error) bool {
	return err != nil && slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}
