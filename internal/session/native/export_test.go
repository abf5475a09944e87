package native

import (
	"github.com/missive/missive/internal/wire/pb"
)

// ChannelStates returns the states of the session's channels, but for its control channels,
// and how many of them count against the peer's limit.
func (s *Session) ChannelStates() (states []string, incoming int) {
	s.Conn.Lock()
	defer s.Conn.Unlock()
	for _, e := range s.channels {
		if c := e.base(); c.kind != pb.StreamHeader_CONTROL {
			states = append(states, []string{"open", "flushing", "ended", "resetSent", "released"}[c.state])
		}
	}
	return states, s.Incoming
}
