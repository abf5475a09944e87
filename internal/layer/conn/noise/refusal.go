package noise

// A refusal answers a hello for which the listener will keep nothing. It is not signed, for
// that is what would cost. It repeats the dialer's random id, which only somebody on the path
// has seen, and it counts only until the welcome has come.

import (
	"fmt"
	"slices"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/wire/fault"
)

// refusalFixed is a refusal's type, id and reason.
const refusalFixed = 1 + idSize + 1

// The reasons for a refusal.
const (
	listenerFull = iota + 1
	otherVersion // followed by the versions that the listener speaks, a byte each
)

// maxVersions is how many of a listener's versions an error names.
const maxVersions = 16

// refuse returns the refusal of a hello, which in every version has its id in the same place.
func refuse(hello []byte, reason ...byte) []byte {
	return slices.Concat([]byte{refusal}, hello[2:helloCookie], reason)
}

func (d *datagram) onRefusal(data []byte) error {
	if !d.dialing() || d.out.key != nil {
		return d.discard(drop.Replayed)
	}
	switch reason, rest := data[refusalFixed-1], data[refusalFixed:]; {
	case reason == listenerFull:
		return fault.ErrFull
	// A list with our own version answers a hello that was damaged on the way (RFC 9000, 6.2).
	case reason == otherVersion && len(rest) > 0 && !slices.Contains(rest, version):
		return fmt.Errorf("no version in common: we speak version %d of the datagram protocol, and the peer %d", version, rest[:min(len(rest), maxVersions)])
	}
	return d.discard(drop.Malformed)
}
