package session

// Sessions that outlive their connections.

import (
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/layer/bond"
	"github.com/missive/missive/route"
)

// Why a peer does not resume a session.
var (
	ErrForgotten = fmt.Errorf("%w: it has ended the session", route.ErrPeerClosed)
	// ErrRestarted may also mean that a second process has the peer's key.
	ErrRestarted = fmt.Errorf("%w: it has restarted", route.ErrPeerClosed)
)

// A RefusalError is the peer's answer that it does not resume a session, with ErrForgotten, ErrRestarted, a kick or a code.
// Those alone say nothing of the peer: a dial also fails with them if its relay has restarted.
type RefusalError struct{ Cause error }

func (r RefusalError) Error() string { return r.Cause.Error() }

func (r RefusalError) Unwrap() error { return r.Cause }

// A Mobile is a session that can have more than one connection, if its peer's can too.
type Mobile interface {
	Session
	// ID names the session to its peer, or is zero if that cannot resume it. It never blocks.
	ID() uint64
	// Resume negotiates on a secured chain, under its lock, to make it a path of the session. Unless
	// it fails, done follows. Done may follow an error too.
	Resume(chain *route.Chain, done func(error)) error
	// Abandon ends the session at once.
	Abandon(cause error)
	// HostChanged says that our own addresses or routes are different, so any path may have stopped.
	HostChanged()
}

// A PathHost is what a Mobile needs of its Host.
type PathHost interface {
	// Resumable returns the peer's session with this id. If there is none but has been lately,
	// ended is a KickedError, a fault.ClosedError or ErrForgotten.
	Resumable(from peer.ID, id uint64) (s Mobile, ended error)
	// AwaitsResponse reports whether we have dialled the peer, and have yet to learn that session's id.
	AwaitsResponse(from peer.ID) bool
	// Moved says that a session which was opened has taken another path into use, or lost its last.
	// Before is its identity until now, and cause is nil unless that path has failed.
	Moved(s Session, before Identity, cause error)
	// Seek, Failed and Failures are those of bond.Owner.
	Seek(Mobile, bond.Want) bool
	Failed(peer.ID, bond.Info)
	Failures(peer.ID, bond.Info) int
}
