package missive

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/peers"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
)

// lastHandshakes is how long a closing server waits to refuse those who are dialling it.
const lastHandshakes = time.Second

// Disconnect does for one peer what Close does for all. A later call dials it again.
func (n *Node) Disconnect(id peer.ID) error { return n.peers.Disconnect(id) }

// Kick drops a peer at once: it cancels the peer's handlers, waits for nothing, and reports what was not
// delivered. The peer's calls and events have a [*KickError] with up to 256 bytes of the reason, if it
// can be reached within [Limits.PeerTimeout]. Only [Config.Gate] or [Config.Admit] keeps it from coming back.
func (n *Node) Kick(id peer.ID, reason string) error {
	return n.peers.Kick(id, fault.ClipText(reason, wire.MaxReason))
}

// Close refuses new work, and gives messages time to arrive and handlers time to
// return, up to [Limits.CloseTimeout]. A stream's Read that would wait fails. Then it cancels what
// is left, releases everything, and reports what was not delivered. Closing again does nothing,
// except that it cuts short a Shutdown that is under way.
func (n *Node) Close() error {
	defer n.hurry()
	ctx, cancel := peers.WithTimeLimit(n.closeTimeout)
	defer cancel()
	_, err := n.close(ctx, false)
	return err
}

// Shutdown is Close with ctx for its time limit. It also lets the streams that are being served go
// on until they end, so close idle ones first. If ctx ends first, the error matches its cause.
func (n *Node) Shutdown(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(n.hurried, cancel)()
	late, err := n.close(ctx, true)
	if late != nil {
		return errors.Join(fmt.Errorf("the shutdown was cut short: %w", late), err)
	}
	return err
}

// close returns ctx's cause as late, if that ended before the work under way.
func (n *Node) close(ctx context.Context, graceful bool) (late, err error) {
	wasClosed := n.closed.Swap(true)
	if wasClosed {
		return nil, nil
	}
	close(n.closing)
	n.env.Graceful.Store(graceful)
	undelivered := n.peers.Close(ctx)
	late = context.Cause(ctx)
	unsaved := n.presence.Close(ctx)
	n.refuseLastDialers(ctx)
	err = errors.Join(undelivered, unsaved, n.env.Router.Close())
	n.stopWatchingHost()
	n.listeners.renewal.stop()
	n.cancel()
	n.nat.wait()
	n.env.Workers.Close()
	n.events.close()
	return late, err
}

// refuseLastDialers lets those whose requests travel with their handshakes learn that none has run.
func (n *Node) refuseLastDialers(ctx context.Context) {
	if !n.env.Handlers.HasServed() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lastHandshakes)
	defer cancel()
	_ = n.env.Router.Drain(ctx) // the rest see only their connections end
}
