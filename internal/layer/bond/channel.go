package bond

// The way of a channel's frames. Going down they take the leg of the path in use, which is
// opened when it is first needed. Coming up they may arrive on any.

import (
	"slices"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// minMTU is the size of a frame until a leg has said better. Any path takes it.
const minMTU = 600

// A Channel is the lowest stage of a branch of the bond.
type Channel struct {
	bond   *Bond
	hop    *route.Hop
	id     multiplex.ID
	terms  Terms
	origin pb.StreamHeader_Origin
	// numbering is what the hidden layers, which lie directly on this stage, provide. Their
	// headers come to elided bytes.
	numbering      message.Props
	hidden, elided uint8
	stays          bool

	proposal  *pb.StreamHeader // our header, until the peer has accepted it
	ownLayers []string         // that it names
	answer    *pb.ProtocolId   // ours, to the peer's header
	isChoice  bool

	legs      []*leg
	out       *leg // that frames leave by; nil until it is looked for
	wantsPull bool
	mtu       int
	// unsent is the receipts of frames that came down while there was no leg.
	unsent []message.Receipt
}

// legOn returns a leg of the path that may be sent on, or nil.
func (c *Channel) legOn(p *Path) *leg {
	for _, l := range c.legs {
		if l.path == p && !l.stale {
			return l
		}
	}
	return nil
}

// ensureLeg is legOn, but opens a leg if need be. It still returns nil if there is no path, or the
// peer cannot be told of the channel yet.
func (c *Channel) ensureLeg(p *Path) *leg {
	if l := c.legOn(p); l != nil {
		return l
	}
	b := c.bond
	if p == nil || p.hop.Chain().Err() != nil || c.hop.Chain().Err() != nil || b.mobility != mobile || !b.isOurs(c.id) && c.answer == nil {
		return nil
	}
	if c.stays {
		c.hop.Chain().Close(errMoved)
		return nil
	}
	id := b.config.NextID()
	b.Refuse(id)
	l, err := c.newLeg(p, id, c.resends())
	if err == nil {
		err = l.propose(c.resumption(), false)
	}
	if err != nil {
		p.hop.Fail(err)
		return nil
	}
	return l
}

// sendLeg returns the leg that frames leave by, or nil.
func (c *Channel) sendLeg() *leg {
	if c.out == nil {
		c.findLeg()
	}
	return c.out
}

func (c *Channel) findLeg() {
	c.out = c.ensureLeg(c.bond.current)
	if c.out == nil {
		return
	}
	c.leaveBareLeg(c.out.path)
	unsent := c.unsent
	c.unsent = nil
	for _, receipt := range unsent {
		receipt.Settle(false)
	}
}

// leaveBareLeg stops the use of a bare leg, unless it is on the given path. The peer counts its
// frames, so it may miss none.
func (c *Channel) leaveBareLeg(unlessOn *Path) {
	for _, l := range c.legs {
		l.stale = l.stale || l.bare && l.path != unlessOn
	}
}

// onMove follows a change of the path in use. What was sent on a path that has failed counts as lost.
func (c *Channel) onMove(failed *Path) {
	c.out = nil
	c.leaveBareLeg(c.bond.current)
	c.abandon(failed)
	if c.wantsPull || c.proposal != nil || len(c.unsent) > 0 {
		c.wake()
	}
}

// abandon counts as lost what the channel has under way on a path.
func (c *Channel) abandon(p *Path) {
	for _, l := range slices.Clone(c.legs) {
		if l.path == p {
			l.abandon()
		}
	}
}

func (c *Channel) wake() {
	c.wantsPull = true
	if l := c.sendLeg(); l != nil {
		l.hop.Wake()
	}
}

// pull has the channel send by l, if it may.
func (c *Channel) pull(l *leg) {
	usual := c.sendLeg()
	if l != usual && (usual == nil || l.stale || l.path != c.bond.previous || !c.wantsPull || !c.resends()) {
		return
	}
	c.wantsPull = false
	c.out = l
	next := l.nextToken()
	c.hop.Pull()
	if l != usual && c.out == l {
		c.out = usual
		if c.wantsPull && l.nextToken() != next { // or two legs that have no room would wake each other for ever
			usual.hop.Wake()
		}
	}
}

// Room implements route.Gate. While a new path gathers speed, the former takes what that has no room for.
func (c *Channel) Room(need message.Props) bool {
	l := c.sendLeg()
	if l != nil && l.throttle.hasRoom() && l.hop.Room(need|c.pacing()) {
		return true
	}
	c.wantsPull = true
	if previous := c.bond.previous; previous != nil && l != nil && l.path != previous && c.resends() {
		if spill := c.ensureLeg(previous); spill != nil {
			spill.hop.Wake()
		}
	}
	return false
}

// pacing returns CongestionControl, unless the channel's sender has given that up on a path
// where it could.
func (c *Channel) pacing() message.Props {
	if c.origin == pb.StreamHeader_PACKETS {
		return c.terms.Require & message.CongestionControl
	}
	return message.CongestionControl
}

// MTU returns the size of the largest frame. A channel that was made for datagrams keeps to
// their size, for it may come back to them.
func (c *Channel) MTU() int {
	l := c.sendLeg()
	if l != nil && l.path == c.bond.current && (c.origin == pb.StreamHeader_BYTES || l.lossy) {
		c.mtu = l.hop.MTU()
		if l.path.packets != nil && c.resends() {
			return c.mtu + l.path.packets.RunGain()
		}
		return l.throttle.frameSize(c.mtu)
	}
	return c.mtu
}

// Down implements route.Stage.
func (c *Channel) Down(m *message.Message) error {
	if l := c.sendLeg(); l != nil {
		return l.send(m)
	}
	c.leaveBareLeg(nil)
	if m.Receipt.To != nil {
		c.unsent = append(c.unsent, m.Receipt)
	} else {
		c.hop.Drop(drop.NoPath)
	}
	return nil
}

// Up implements route.Stage. Legs pass their frames straight to the stage above.
func (c *Channel) Up(m *message.Message) error { return c.hop.Up(m) }

// Close implements route.Closer.
func (c *Channel) Close(cause error) {
	c.endProposal()
	if c.bond.channels[c.id] == c {
		delete(c.bond.channels, c.id)
	}
	for _, l := range c.legs {
		l.hop.Chain().Close(cause)
	}
}
