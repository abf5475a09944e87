package path

// Validation of a peer's new address (RFC 9000, 8.2 and 9). Nothing but challenges and
// responses goes there until a challenge of full size has been answered. If the peer's packet
// was too small to pay for one, a bare challenge first proves that the peer is there.
//
// Both ends then start afresh on the new path: one when its challenge is answered, and the other,
// which may have no other way to learn that its address has changed, when it answers.

import (
	"crypto/rand"
	"encoding/binary"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
)

// amplification is how many times a packet's size may go to an address that is not proven.
const amplification = 3

// maxBareChallenge is the size up to which a packet with a challenge is taken to have no padding.
const maxBareChallenge = 64

type validation struct {
	canMigrate bool         // the peer's address can change
	source     ma.Multiaddr // as the transport last spelled the peer's address
	candidate  candidate
	answered   uint64 // the last challenge that showed our own address to have changed

	// Of the packet that is being read: where it came from, if that is not the peer's
	// address, its size, and how many bytes may yet be sent in answer.
	from      ma.Multiaddr
	size      int
	allowance int
}

// A candidateState is how far the validation of an address has come. A packet from yet another
// address starts over at unproven.
//
//	            packet from            response to
//	            a new address          a bare challenge
//	noCandidate ------------> unproven ---------------> reachable
//	     ^                       |                          |
//	     +-----------------------+--------------------------+
//	       response to a padded challenge: the connection migrates
type candidateState uint8

const (
	noCandidate candidateState = iota
	unproven                   // the amplification limit applies
	reachable                  // the peer is there, but full packets may not get through
)

// A candidate is an address that the peer may have moved to.
type candidate struct {
	state        candidateState
	addr         ma.Multiaddr
	challenge    uint64
	padded       bool // whether that challenge was
	challengedAt time.Time
}

// checkSource notes where a packet is from; newest says that none has overtaken it.
func (s *stage) checkSource(m *message.Message, newest bool) {
	s.from = nil
	s.size = m.Len()
	s.allowance = baseMTU
	source := m.Context().Source()
	if !s.canMigrate || len(source) == 0 || len(s.source) > 0 && &source[0] == &s.source[0] {
		return
	}
	if source.Equal(s.hop.Conn().Remote()) {
		s.source = source
		return
	}
	s.from = source
	s.allowance = amplification * (s.mtu.overhead + numberSize + m.Len())
	if !newest || s.hop.Now().Sub(s.candidate.challengedAt) < s.recovery.rtt.smoothed {
		return
	}
	if s.candidate.state == noCandidate || !source.Equal(s.candidate.addr) {
		s.candidate = candidate{state: unproven, addr: source}
	}
	s.sendChallenge()
}

func (s *stage) sendChallenge() {
	c := &s.candidate
	if c.state == reachable {
		s.allowance = max(s.allowance, baseMTU)
	}
	// Each size has its own number, so that a response says which arrived.
	if padded := s.allowance >= baseMTU; c.challengedAt.IsZero() || padded != c.padded {
		var random [8]byte
		rand.Read(random[:])
		c.challenge = binary.BigEndian.Uint64(random[:])
		c.padded = padded
	}
	c.challengedAt = s.hop.Now()
	s.sendWithinAllowance(c.addr, &pb.TransportControl{PathChallenge: &c.challenge})
}

// onChallenge responds on the path that the challenge came by. If that is lost, the peer
// challenges again.
func (s *stage) onChallenge(number uint64) {
	s.sendWithinAllowance(s.from, &pb.TransportControl{PathResponse: &number})
	if s.from == nil && s.size > maxBareChallenge && number != s.answered {
		s.answered = number
		s.onNewPath()
	}
}

func (s *stage) onResponse(number uint64) {
	c := &s.candidate
	switch {
	case c.state == noCandidate || number != c.challenge:
	case c.padded:
		s.migrate()
	default:
		c.state = reachable
		s.sendChallenge()
	}
}

// sendWithinAllowance sends c to an address, or to the peer's if that is nil. It is padded to
// what every path must carry, if the allowance covers that.
func (s *stage) sendWithinAllowance(to ma.Multiaddr, c *pb.TransportControl) {
	body := encode(c)
	size := s.mtu.overhead + numberSize + frameHeader + len(body)
	if s.allowance >= baseMTU {
		size = min(baseMTU, s.mtu.ceiling)
	}
	if size > s.allowance {
		s.hop.Drop(drop.Unproven)
		return
	}
	s.allowance -= size
	m := message.New(nil)
	m.Context().SetDestination(to)
	s.sendAlone(m, body, size-s.mtu.overhead)
}

func (s *stage) migrate() {
	conn, addr := s.hop.Conn(), s.candidate.addr
	if !addr[0].Equal(&conn.Remote()[0]) { // more than a NAT's new port
		s.onNewPath()
	}
	conn.Redirect(addr)
	s.source = nil
	s.candidate.state = noCandidate
	s.acks.due = true // the latest went to the old address
	s.Probe(0)
}

// onNewPath forgets the window, the round trip and the MTU (RFC 9000, 9.4 and 14.2). The answer
// to its ping settles the packets that are still in flight.
func (s *stage) onNewPath() {
	s.flush()
	s.recovery.reset(s.hop.Now(), s.layer.Congestion(), 0)
	s.mtu.restart(s.hop.Now())
	s.chooseRuns()
	s.Probe(0)
}
