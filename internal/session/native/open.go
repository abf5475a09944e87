package native

// Building channels, and opening ours.

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/layer/bond"
	"github.com/missive/missive/internal/layer/channel/pack"
	"github.com/missive/missive/internal/layer/channel/repeat"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/protocolid"
	"github.com/missive/missive/internal/wire/record"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// channelIDs holds the numbers of the last channels that one end has opened.
type channelIDs struct{ lasting, transient uint64 }

func (ids *channelIDs) next(side multiplex.ID, kind pb.StreamHeader_Kind) multiplex.ID {
	if kind == pb.StreamHeader_MESSAGES || kind == pb.StreamHeader_CONTROL {
		ids.lasting++
		return multiplex.NewID(ids.lasting, side)
	}
	ids.transient++
	return multiplex.NewID(ids.transient, side|multiplex.Transient)
}

func (s *Session) isOurs(id multiplex.ID) bool { return id&multiplex.ByResponder == s.side }

// hasCustomLayers reports whether terms may call for layers that the peer cannot infer.
func hasCustomLayers(terms session.Terms) bool {
	return (terms.Require|terms.Prefer)&^session.Default != 0
}

// isSequenced reports whether terms may call for a user's layer, which may rely on the carrier.
func isSequenced(terms session.Terms) bool {
	return (terms.Require|terms.Prefer)&^session.Default&^repeat.Redundant != 0
}

func newHeader(table protocolid.Table, kind pb.StreamHeader_Kind, offer session.Offer, terms session.Terms) *pb.StreamHeader {
	header := &pb.StreamHeader{
		Protocol: table.ID(offer.Protocol), Kind: optional(kind), Waived: optional(uint32(session.Waivable &^ terms.Require)),
		Priority: optional(int32(terms.Priority)), ReplaySafe: optional(terms.ReplaySafe), Expiring: optional(terms.Expiring),
	}
	if len(offer.Payload) > 0 {
		header.InitialPayload = offer.Payload
	}
	for _, o := range offer.Alternatives {
		header.Alternatives = append(header.Alternatives, newHeader(table, 0, o, session.Terms{Require: session.Default}))
	}
	return header
}

// build makes a channel's chain: with the named layers, or the cheapest for terms.
func (s *Session) build(id multiplex.ID, terms session.Terms, layers []string, sequenced bool) (*bond.Channel, error) {
	bottom, err := s.paths.Open(id, bond.Terms{Require: terms.Require, Priority: terms.Priority, Sequenced: sequenced})
	if err != nil {
		return nil, err
	}
	chain := bottom.Chain()
	need := route.Need{Props: terms.Require | terms.Prefer | pack.Packed, Via: bottom.OwnLayers(layers)}
	if bottom.Origin() == pb.StreamHeader_BYTES {
		need.Props &^= repeat.Redundant
	}
	if bottom.Origin() != pb.StreamHeader_PACKETS {
		// No packet can be refused here, so credit alone bounds the backlog.
		need.Props |= message.FlowControl
	}
	if layers == nil {
		need.Avoid = s.lacking
	}
	err = chain.Extend(need, nil)
	if plan, ok := errors.AsType[*route.PlanError](err); ok && plan.Missing&terms.Prefer&^terms.Require != 0 {
		need.Props &^= plan.Missing & terms.Prefer &^ terms.Require
		err = chain.Extend(need, nil)
	}
	if err == nil && layers != nil && !slices.Equal(layers, layerNames(bottom.Steps())) {
		err = errors.New("the layers do not give the guarantees")
	}
	if err != nil {
		chain.Close(err)
		return nil, err
	}
	return bottom, nil
}

func layerNames(steps []route.Step) []string {
	var names []string
	for _, step := range steps {
		names = append(names, step.Name)
	}
	return names
}

// attach makes e the endpoint of a channel's chain.
func (s *Session) attach(e endpoint, chain *route.Chain, provided message.Props, id multiplex.ID, kind pb.StreamHeader_Kind, key session.Key) {
	c := e.base()
	c.s, c.self = s, e
	c.id, c.kind, c.ours = id, kind, s.isOurs(id)
	c.protocol, c.terms = key.Protocol, key.Terms
	_, c.onPacker = chain.Top().(pack.Stage)
	c.hop = chain.Attach(e)
	c.hop.Context().SetProvided(provided)
	c.hop.Context().SetMTU(c.terms.MaxSize())
	s.channels[id] = e
	c.packer, _ = pack.Key.Get(c.hop.Context())
	if c.ours {
		c.packer.Intake().Kind = budget.Reply
	}
	// Under a layer of the user's, the first bytes of what pack reassembles are not a record's.
	if screen, ok := e.(budget.Screen); ok && c.onPacker {
		c.packer.Intake().Screen = screen
	}
}

// create gives e a new channel of ours, and sends nothing.
func (s *Session) create(e endpoint, kind pb.StreamHeader_Kind, key session.Key) (*bond.Channel, error) {
	id := s.lastIDs.next(s.side, kind)
	bottom, err := s.build(id, key.Terms, nil, isSequenced(key.Terms))
	if err == nil {
		s.attach(e, bottom.Chain(), effective(bottom, key.Terms), id, kind, key)
	}
	return bottom, err
}

// open gives e a new channel of ours, and sends its header.
func (s *Session) open(e endpoint, kind pb.StreamHeader_Kind, offer session.Offer, terms session.Terms) error {
	mayServe := func(o session.Offer) bool { return !s.peerTable.RulesOut(o.Protocol) }
	if !mayServe(offer) && !slices.ContainsFunc(offer.Alternatives, mayServe) {
		return fmt.Errorf("%w: %s", fault.ErrUnsupported, offer.Protocol)
	}
	bottom, err := s.create(e, kind, session.Key{Protocol: offer.Protocol, Terms: terms})
	if err != nil {
		return err
	}
	header := newHeader(s.peerTable, kind, offer, terms)
	if c, ok := e.(*sender); ok {
		header.Timeout = optional(record.Micros(timeUntil(c.headerDeadline)))
	}
	header.Latest = optional(terms.Latest && s.has(featureServing))
	if hasCustomLayers(terms) {
		header.Layers = layerNames(bottom.Steps())
	}
	if c := e.base(); terms.Prefer != 0 && c.replay == nil {
		c.replay = new(replayLog)
	}
	return bottom.Propose(header, false)
}

// openWithSlot is open for a channel that counts against our limit. It waits for a slot, unless
// giveUp returns an error.
func (s *Session) openWithSlot(ctx context.Context, e endpoint, kind pb.StreamHeader_Kind, offer session.Offer, terms session.Terms, giveUp func() error) error {
	if terms.Datagrams {
		if err := s.awaitDatagrams(ctx); err != nil {
			return err
		}
	}
	if terms.Latest {
		if err := s.awaitEarlyFeatures(ctx); err != nil {
			return err
		}
	}
	c, slot := e.base(), s.Outgoing.Join(offer.Protocol)
	defer slot.Leave()
	if err := slot.Take(ctx, giveUp); err != nil {
		return err
	}
	c.slot = slot
	err := s.open(e, kind, offer, terms)
	if c.s == nil { // it was never attached, so it will never be released
		slot.Free()
	} else if err != nil { // the peer will never learn of it
		c.abandonFlush()
		c.end(err)
		c.release()
	}
	return err
}

// createEarly is create for a channel whose header was in the connection request.
func (s *Session) createEarly(e endpoint, header *pb.StreamHeader, key session.Key) error {
	bottom, err := s.create(e, header.GetKind(), key)
	if err != nil {
		return err
	}
	c := e.base()
	c.slot = s.Outgoing.Join(key.Protocol)
	c.slot.Force()
	c.slot.Leave()
	return bottom.Propose(header, true)
}

// adopt makes the channel that early data has asked for.
func (s *Session) adopt(f *session.EarlyData, header *pb.StreamHeader) (session.EarlyResult, error) {
	if f.IsStream {
		st := s.newStream(f.Offer)
		if err := s.createEarly(st, header, f.Key); err != nil {
			return session.EarlyResult{}, err
		}
		if f.Offer.OneWay {
			st.endWithHeader()
		}
		return session.EarlyResult{Stream: &st.conn}, nil
	}
	c := new(sender)
	if err := s.createEarly(c, header, f.Key); err != nil {
		return session.EarlyResult{}, err
	}
	s.senders[f.Key] = c
	result := session.EarlyResult{Sender: senderHandle{c}}
	c.sentEarly = !f.IsRequest
	if f.IsRequest {
		c.countCall(nil, 1)
		pending := c.newCall(nil, f.Deadline)
		result.Await = func(ctx context.Context) ([]byte, error) { return c.awaitReply(ctx, pending) }
	}
	return result, nil
}

var errChanged = errors.New("somebody else has opened the channel")

// Sender implements session.Session.
func (s *Session) Sender(ctx context.Context, key session.Key) (session.Sender, error) {
	s.Conn.Lock()
	defer s.Conn.Unlock()
	giveUp := func() error {
		err := s.CheckActive()
		if err == nil && (s.senders[key] != nil || s.evictionUnacked(key)) {
			return errChanged
		}
		return err
	}
	for s.CheckActive() == nil {
		if c := s.senders[key]; c != nil {
			return senderHandle{c}, nil
		}
		if s.evictionUnacked(key) {
			if err := s.control.awaitAcks(ctx, s.evicted[key].resetMark); err != nil {
				return nil, err
			}
			continue
		}
		c := new(sender)
		if !s.knowsEarlyFeatures {
			c.headerDeadline = session.DeadlineOf(ctx)
		}
		err := s.openWithSlot(ctx, c, pb.StreamHeader_MESSAGES, session.Offer{Protocol: key.Protocol}, key.Terms, giveUp)
		if err == nil {
			s.senders[key] = c
			c.slot.Wake() // others may wait to open the same
		} else if !errors.Is(err, errChanged) {
			return nil, err
		}
	}
	return nil, session.ErrGone
}

// Private implements session.Session.
func (s *Session) Private(ctx context.Context, key session.Key) (session.Sender, error) {
	s.Conn.Lock()
	defer s.Conn.Unlock()
	c := new(sender)
	if err := s.openWithSlot(ctx, c, pb.StreamHeader_PRIVATE_MESSAGES, session.Offer{Protocol: key.Protocol}, key.Terms, s.CheckActive); err != nil {
		return nil, err
	}
	return senderHandle{c}, nil
}

// OpenStream implements session.Session.
func (s *Session) OpenStream(ctx context.Context, offer session.Offer, terms session.Terms) (session.Stream, error) {
	s.Conn.Lock()
	defer s.Conn.Unlock()
	st := s.newStream(offer)
	if err := s.openWithSlot(ctx, st, pb.StreamHeader_STREAM, offer, terms, s.CheckActive); err != nil {
		return nil, err
	}
	return &st.conn, nil
}
