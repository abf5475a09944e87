package keys

import (
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A MismatchError says who has answered in place of the peer that was dialled.
type MismatchError struct{ Dialled, Reached peer.ID }

func (e MismatchError) Error() string {
	return fmt.Sprintf("dialled %s, reached %s", e.Dialled, e.Reached)
}
