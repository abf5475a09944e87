package libp2p

// Early streams are those that reach a peer along with the end of the handshake, before it has
// set the connection up. Js-libp2p 3's yamux keeps them for later, with two faults. It ends the
// connection at the eleventh. And it resets one that has both data and its end, after accepting
// the protocol, so that nothing shows whether the handler ran. Nothing in the handshake tells
// js-libp2p from other peers, so all are treated alike until they have shown that they are ready.

import "context"

const maxEarlyStreams = 10

// early is a session's state until its peer has answered a proposal, or made one.
type early struct {
	active  bool
	streams int // that wait for an answer
}

// awaitEarlyPlace releases the lock while there are too many early streams. If it succeeds,
// leaveEarlyPlace must follow.
func (s *Session) awaitEarlyPlace(ctx context.Context) error {
	hasPlace := func() bool { return !s.early.active || s.early.streams < maxEarlyStreams || s.Err() != nil }
	if err := s.Await(ctx, hasPlace); err != nil {
		return err
	}
	s.early.streams++
	return nil
}

func (s *Session) leaveEarlyPlace() {
	s.early.streams--
	if s.early.active {
		s.Changed.Broadcast()
	}
}

// onPeerReady follows a sign that the peer serves streams.
func (s *Session) onPeerReady() {
	if s.early.active {
		s.early.active = false
		s.Changed.Broadcast()
	}
}

// holdEarlyEnd makes the end of an early stream wait for the peer to accept the protocol.
func (st *substream) holdEarlyEnd() {
	if st.s.early.active && st.negotiation == proposed {
		st.advance(holding)
	}
}
