package session

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/route"
)

// ErrForbidden marks a dial that failed for our own configuration, and so would fail again.
var ErrForbidden = errors.New("refused by this node's configuration")

// forbidden marks err, unless that is nil.
func forbidden(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrForbidden, err)
}

// Admission is missive.Config's Gate and Token, and a Policy. Each may be nil.
type Admission struct {
	Gate   func(Identity) error
	Token  func(peer.ID) string
	Policy atomic.Pointer[Policy]
}

// CheckGate says why a session may not begin.
func (a *Admission) CheckGate(id Identity) error {
	if a.Gate == nil {
		return nil
	}
	return a.Gate(id)
}

// CheckDialled is CheckGate for a chain that we have dialled, before anything is sent on it.
func (a *Admission) CheckDialled(chain *route.Chain) error {
	return forbidden(a.CheckGate(IdentityOf(chain)))
}

// TokenFor returns what to present to a peer, or "".
func (a *Admission) TokenFor(id peer.ID) (string, error) {
	if a.Token == nil {
		return "", nil
	}
	token := a.Token(id)
	if err := wire.CheckToken(token); err != nil {
		return "", forbidden(err)
	}
	return token, nil
}

// AllowsZeroRTT reports whether data may leave in a handshake's first packet. That comes before the
// gate is asked, and is no place for a token, because it can be replayed.
func (a *Admission) AllowsZeroRTT() bool { return a.Gate == nil && a.Token == nil && a.gater() == nil }
