package native

// An inbox joins its lane behind the one before it. But a header may be late: its sender
// may have given up that connection, reported the loss, and gone on with another. So where
// the lane is in use on another connection, the inbox first waits for a round trip on its
// own, which shows that the sender is still there.

import (
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/route"
)

// confirm follows the proof that the connection is no replay.
func (in *inbox) confirm() {
	if in.kind == pb.StreamHeader_MESSAGES && in.mayBeLate() {
		in.s.challenge(in)
	} else {
		in.join()
	}
}

func (in *inbox) mayBeLate() bool {
	latest, ok := in.s.env.Lanes.Latest(in.lane).(*inbox)
	if !ok || latest.s == in.s || latest.s.instance.Load() != in.s.instance.Load() {
		return false
	}
	return latest.s.serial > in.s.serial || !latest.s.superseded.Load()
}

// challenge has the inbox join its lane once the peer acknowledges a control message.
func (s *Session) challenge(in *inbox) {
	s.tell(&pb.Control{Kind: &pb.Control_Cancel{Cancel: new(pb.Cancel)}}) // of nothing
	s.working++
	go func() {
		s.conn.Lock()
		defer s.conn.Unlock()
		// This ends with the connection, and the inbox then too.
		if s.control != nil && s.control.await(s.env.Context, s.control.sent) == nil && s.err == nil && in.err == nil {
			in.join()
		}
		s.working--
		s.stir()
	}()
}

// join accepts the channel, and takes the inbox's place in its lane.
func (in *inbox) join() {
	in.answer()
	in.answer = nil
	if in.kind == pb.StreamHeader_MESSAGES {
		in.before = in.s.env.Lanes.Join(in.lane, in)
		// One that is open on this connection has options that only look like ours.
		if other, ok := in.before.(*inbox); ok && other.s == in.s && other.err == nil {
			in.before = other.before
		}
	}
	if in.before != nil || !in.records.Empty() {
		in.dispatch()
	}
}

// follow waits for the lane's previous inbox, with the lock let go.
func (in *inbox) follow() {
	if before := in.before; before != nil {
		in.s.conn.Unlock()
		before.Drain(in.s.instance.Load())
		in.s.conn.Lock()
		in.before = nil
		in.changed.Broadcast()
	}
}

// Drain implements session.Inbox.
func (in *inbox) Drain(instance uint64) {
	s := in.s
	s.conn.Lock()
	defer s.conn.Unlock()
	if instance == s.instance.Load() {
		in.quit(pb.Reset_ABORTED, "", route.ErrClosed)
	}
	for mark := in.received; in.handled < mark || in.before != nil; {
		if in.changed.Wait(s.env.Context, s.conn) != nil {
			return
		}
	}
}
