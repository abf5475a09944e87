package native

// An inbox joins its lane behind the one before it. But a header may be late: its sender
// may have given up that connection, reported the loss, and gone on with another. So where
// the lane is in use on another connection, the inbox first waits for a round trip on its
// own, which shows that the sender is still there.

import (
	"fmt"
	"slices"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/layer/channel/pack"
	"github.com/missive/missive/internal/layer/channel/repeat"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// laneOf leaves out the built-in layers, for they depend on the path that a channel is opened on.
func (in *inbox) laneOf(header *pb.StreamHeader) session.Lane {
	builtIn := session.Default | message.Acknowledged | message.MergeSplit | pack.Packed | repeat.Redundant
	custom := slices.DeleteFunc(slices.Clone(in.hop.Chain().Steps()), func(step route.Step) bool {
		return step.Adds&^builtIn == 0 || !slices.Contains(header.GetLayers(), step.Name)
	})
	options := fmt.Sprint(in.terms, len(header.GetLayers()) > 0, layerNames(custom))
	return session.Lane{Peer: in.s.Identity().Peer, Protocol: in.protocol, Options: options}
}

func (in *inbox) onProven() {
	if !in.private() && in.mayBeLate() {
		in.joinLaneAfterRoundTrip()
	} else {
		in.joinLane()
	}
}

func (in *inbox) mayBeLate() bool {
	latest, ok := in.s.Env.Lanes.Latest(in.lane).(*inbox)
	if !ok || latest.s == in.s || !latest.s.mayBeWith(in.s.Instance()) {
		return false
	}
	return latest.s.serial > in.s.serial || latest.s.State() < session.Retiring
}

// mayBeWith reports whether the peer may be the given instance. A dialer does not know which it is
// until the response comes, and on QUIC a channel can overtake that.
func (s *Session) mayBeWith(instance uint64) bool {
	return instance == s.Instance() || instance == 0 || s.Instance() == 0
}

func (in *inbox) joinLaneAfterRoundTrip() {
	s := in.s
	s.sendControl(&pb.Control{Kind: &pb.Control_Cancel{Cancel: new(pb.Cancel)}}) // of nothing
	s.StartTask()
	go func() {
		s.Conn.Lock()
		defer s.Conn.Unlock()
		if s.control != nil { // the wait ends with the connection, and the inbox then too
			err := s.control.awaitAcks(s.Env.Context, s.control.sent)
			if err == nil && in.err == nil {
				in.joinLane()
			}
		}
		s.EndTask()
		s.signal()
	}()
}

// joinLane accepts the channel, and makes the inbox its lane's latest.
func (in *inbox) joinLane() {
	in.sendAccept()
	in.sendAccept = nil
	if !in.private() {
		in.previous = in.s.Env.Lanes.Join(in.lane, in)
		// One that is open on this connection has options that only look like ours.
		if other, ok := in.previous.(*inbox); ok && other.s == in.s && other.err == nil {
			in.previous = other.previous
		}
	}
	if in.previous != nil || !in.records.Empty() {
		in.dispatch()
	}
}

// awaitPrevious waits for the lane's previous inbox, with the lock released.
func (in *inbox) awaitPrevious() {
	if previous := in.previous; previous != nil {
		in.s.Conn.Unlock()
		previous.Drain(in.s.Instance())
		in.s.Conn.Lock()
		in.previous = nil
		in.progress.Broadcast()
	}
}

// endIfSuperseded ends an inbox that has a successor, once its requests have their replies.
func (in *inbox) endIfSuperseded() {
	if in.superseded && in.dispatcher != dispatcherRunning && !in.busy() {
		in.reset(pb.Reset_ABORTED, "", route.ErrClosed)
	}
}

func (in *inbox) onAllAcked() { in.endIfSuperseded() }

// refuseLate drops a record that its successors may have overtaken. The sender of a reliable one
// must hear of that, if it is still there.
func (in *inbox) refuseLate() {
	in.hop.Drop(drop.Stale)
	if in.reliable() {
		in.reset(pb.Reset_CLOSING, "", route.ErrClosed)
	}
}

// Drain implements session.Inbox.
func (in *inbox) Drain(instance uint64) {
	s := in.s
	s.Conn.Lock()
	defer s.Conn.Unlock()
	if s.mayBeWith(instance) {
		in.superseded = true
		in.endIfSuperseded()
	}
	if q := in.quota; q != nil {
		q.Successors++
		defer func() { q.Successors-- }()
	}
	mark := in.received
	_ = in.progress.Until(s.Env.Context, s.Conn, func() bool { return in.handled >= mark && in.previous == nil }) // or the node has closed
}
