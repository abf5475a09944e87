package libp2p

import "github.com/missive/missive/internal/session"

const MaxHeld, QueryDelay, MaxEarlyStreams = maxHeld, queryDelay, maxEarlyStreams

// SenderState names a sender's state.
func SenderState(s session.Sender) (name string) {
	c := s.(*sender)
	c.s.locked(func() { name = []string{"idle", "writing", "draining", "finished"}[c.state] })
	return name
}

// Negotiation names the state of a stream's negotiation.
func Negotiation(s session.Stream) (name string) {
	st := s.(*substream)
	st.s.locked(func() { name = []string{"proposed", "holding", "releasing", "agreed"}[st.negotiation] })
	return name
}

// Query names the state of a stream's query for what has arrived.
func Query(s session.Stream) (name string) {
	st := s.(*substream)
	st.s.locked(func() { name = []string{"none", "later", "now"}[st.query] })
	return name
}

// Open counts the streams and senders that the session has not forgotten.
func (s *Session) Open() (n int) {
	s.locked(func() { n = len(s.streams) + len(s.senders) })
	return n
}
