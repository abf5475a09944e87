package bond

// Building a channel's base, and the headers that tell the peer of the channel.
//
// On the path where it is opened, a channel is on the wire what it would be with no bond. So it
// can be opened before it is known whether the peer has bonds. On a byte stream that leaves no room
// for the numbers that resending needs. They are kept all the same, and each end counts them.

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/layer/channel/order"
	"github.com/missive/missive/internal/layer/channel/retransmit"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/protocolid"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const sequence = message.Reliable | message.Ordered

var channelSpec = route.Spec{Name: "channel"}

// Terms are what the base of a channel must know of it.
type Terms struct {
	Require  message.Props
	Priority int8
	// Sequenced says that its layers may rely on the byte stream that it is opened on.
	Sequenced bool
}

// Open makes a channel: one of ours, or the one whose header the owner is handling. Its chain is
// the caller's to extend, and the channel ends when that is closed.
func (b *Bond) Open(id multiplex.ID, terms Terms) (*Channel, error) {
	b.Refuse(id) // never to be opened again
	c := &Channel{bond: b, id: id, terms: terms, origin: pb.StreamHeader_BYTES, mtu: minMTU}
	c.hop = b.hop.Branch(&channelSpec, c, c.wake)
	b.channels[id] = c
	var first *leg
	var err error
	switch a := b.arrival; {
	case a != nil && !b.isOurs(id):
		a.taken = true
		first, err = c.takeArrival(a)
	case b.current != nil:
		first, err = c.newOriginLeg(b.current, id)
	}
	if err == nil {
		err = c.plan(first)
	}
	if err != nil {
		c.hop.Chain().Close(err)
		return nil, err
	}
	return c, nil
}

func (c *Channel) takeArrival(a *arrival) (l *leg, err error) {
	if a.header.Resumes == nil {
		l, err = c.newOriginLeg(a.path, a.legID)
	} else {
		c.origin = a.header.GetOrigin()
		l, err = c.newLeg(a.path, a.legID, c.resends())
	}
	if err == nil {
		l.owesAnswer = true
	}
	return l, err
}

// newOriginLeg makes the leg that has the channel's own id, and learns the channel's origin from it.
func (c *Channel) newOriginLeg(p *Path, id multiplex.ID) (*leg, error) {
	c.origin = pb.StreamHeader_DATAGRAMS
	if p.lossy {
		c.origin = pb.StreamHeader_PACKETS
	}
	l, err := c.newLeg(p, id, c.terms.Require.Has(message.Reliable))
	if err == nil && l.hop.Context().Provided().Has(message.Reliable) {
		c.origin = pb.StreamHeader_BYTES
		l.bare = true
	}
	return l, err
}

// resends reports whether a lost frame of the channel is sent again.
func (c *Channel) resends() bool {
	return c.terms.Require.Has(message.Reliable) || c.terms.Sequenced && c.origin == pb.StreamHeader_BYTES
}

// plan says what the base provides. In place of a byte stream's guarantees it adds the layers that
// give them on any path, as far as the channel needs them. First is the channel's leg, or nil.
func (c *Channel) plan(first *leg) error {
	ctx := c.hop.Context()
	if first != nil && first.id == c.id {
		ctx.SetProvided(first.hop.Context().Provided())
	} else {
		ctx.SetProvided(ctx.Provided()&^(sequence|message.FlowControl|message.MergeSplit) | message.Acknowledged)
	}
	if c.origin != pb.StreamHeader_BYTES || c.bond.mobility == fixed {
		return nil
	}
	ctx.SetProvided(ctx.Provided() &^ sequence)
	c.numbering = c.terms.Require & sequence
	if c.terms.Sequenced {
		c.numbering = sequence
	}
	var via []string
	if c.numbering.Has(message.Reliable) {
		via = append(via, retransmit.Layer{}.Spec().Name)
		c.elided += uint8(retransmit.Layer{}.Spec().Overhead)
	}
	if c.numbering.Has(message.Ordered) {
		via = append(via, order.Layer{}.Spec().Name)
		c.elided += uint8(order.Layer{}.Spec().Overhead)
	}
	c.hidden = uint8(len(via))
	return c.hop.Chain().Extend(route.Need{Props: c.numbering, Via: via}, nil)
}

// Chain returns the channel's chain.
func (c *Channel) Chain() *route.Chain { return c.hop.Chain() }

// Origin says what the channel was opened on.
func (c *Channel) Origin() pb.StreamHeader_Origin { return c.origin }

// legSteps returns the layers of the leg that the channel was opened on, while it has that.
func (c *Channel) legSteps() []route.Step {
	if i := slices.IndexFunc(c.legs, func(l *leg) bool { return l.id == c.id }); i >= 0 {
		return c.legs[i].hop.Chain().Steps()[1:]
	}
	return nil
}

// Steps returns the layers that a new channel has on the wire, lowest first.
func (c *Channel) Steps() []route.Step {
	return slices.Concat(c.legSteps(), c.hop.Chain().Steps()[1+c.hidden:])
}

// OwnLayers takes the layers that a new channel's header names, and returns those that are not
// its leg's.
func (c *Channel) OwnLayers(named []string) []string {
	return slices.DeleteFunc(slices.Clone(named), func(name string) bool {
		return slices.ContainsFunc(c.legSteps(), func(step route.Step) bool { return step.Name == name })
	})
}

// errMoved ends a channel that stays.
var errMoved = fmt.Errorf("%w: %v", fault.ErrGuarantees, message.Ordered)

// Stay ends the channel if either end moves it to another path. It is for one that relies on more than
// its terms give.
func (c *Channel) Stay() { c.stays = true }

// Propose sends the header that opens a channel of ours, unless it was sent with the connection
// request. After one with a payload or alternatives, nothing follows until the peer has accepted.
func (c *Channel) Propose(header *pb.StreamHeader, sent bool) error {
	if c.terms.Sequenced && c.numbering != 0 {
		header.Sequenced = new(true)
	}
	c.proposal = header
	c.ownLayers = c.OwnLayers(header.GetLayers())
	c.bond.unanswered++
	c.bond.onTraffic()
	if len(c.legs) == 0 {
		return nil
	}
	return c.legs[0].propose(header, sent)
}

// Accept answers the peer's header. An answer that is a choice among alternatives is overtaken by
// nothing, for the peer cannot infer it.
func (c *Channel) Accept(protocol *pb.ProtocolId, isChoice bool) error {
	c.answer, c.isChoice = protocol, isChoice
	var errs []error
	for _, l := range c.legs {
		errs = append(errs, l.answerIfOwed())
	}
	if c.wantsPull || c.legOn(c.bond.current) == nil { // the answer must reach a peer that has moved
		c.wake()
	}
	return errors.Join(errs...)
}

// onAnswer takes the peer's answer to one of the channel's legs.
func (c *Channel) onAnswer(answer *pb.StreamHeader) error {
	if c.proposal == nil {
		return nil
	}
	c.endProposal()
	return c.bond.owner.Header(c.id, answer)
}

func (c *Channel) endProposal() {
	if c.proposal != nil {
		c.proposal, c.ownLayers = nil, nil
		c.bond.unanswered--
	}
}

// resumption returns the header of a further leg. It says all that the peer may have missed.
func (c *Channel) resumption() *pb.StreamHeader {
	header := &pb.StreamHeader{Protocol: c.protocolID()}
	if c.proposal != nil {
		header = proto.CloneOf(c.proposal)
		header.Channel, header.Layers, header.Origin = nil, c.ownLayers, new(c.origin)
	}
	header.Resumes = new(uint64(c.id))
	return header
}

// protocolID returns our answer. Where the peer has no use for one, any id will do.
func (c *Channel) protocolID() *pb.ProtocolId {
	if c.answer != nil {
		return c.answer
	}
	return protocolid.Of(protocolid.Control)
}

// acceptLeg takes a leg that the peer has opened for a channel that exists.
func (c *Channel) acceptLeg(p *Path, id multiplex.ID, header *pb.StreamHeader) error {
	isOrigin := id == c.id // late, after the leg that took its place
	duplicate := func(l *leg) bool { return l.path == p && !c.bond.isOurs(l.id) && (l.id == c.id) == isOrigin }
	switch {
	case slices.ContainsFunc(c.legs, duplicate):
		return fmt.Errorf("%w: it resumes a channel twice on one path", route.ErrMalformed)
	case c.stays:
		c.hop.Chain().Close(errMoved)
	}
	if c.hop.Chain().Err() != nil {
		p.muxer.Refuse(id)
		return nil
	}
	l, err := c.newLeg(p, id, c.resends() && (!isOrigin || c.terms.Require.Has(message.Reliable)))
	if err != nil {
		return err
	}
	l.bare = isOrigin && c.origin == pb.StreamHeader_BYTES
	l.stale = l.bare
	l.owesAnswer = true
	if err := l.answerIfOwed(); err != nil {
		return err
	}
	if c.wantsPull {
		c.wake()
	}
	return c.onAnswer(&pb.StreamHeader{Protocol: header.GetProtocol(), IsResponse: new(true)})
}
