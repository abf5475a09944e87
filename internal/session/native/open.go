package native

// Building channels, and opening ours.

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/layer/channel/pack"
	"github.com/missive/missive/internal/layer/channel/repeat"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

func nextID(numbers *[2]uint64, side multiplex.ID, kind pb.StreamHeader_Kind) multiplex.ID {
	if kind == pb.StreamHeader_MESSAGES || kind == pb.StreamHeader_CONTROL {
		numbers[0]++
		return multiplex.NewID(numbers[0], side)
	}
	numbers[1]++
	return multiplex.NewID(numbers[1], side|multiplex.Transient)
}

// custom reports whether terms may call for layers that the peer cannot infer.
func custom(terms session.Terms) bool { return (terms.Require|terms.Prefer)&^session.Default != 0 }

func (t *table) header(kind pb.StreamHeader_Kind, offer session.Offer, terms session.Terms) *pb.StreamHeader {
	header := &pb.StreamHeader{
		Protocol: t.name(offer.Protocol), Kind: optional(kind), Waived: optional(uint32(session.Waivable &^ terms.Require)),
		Priority: optional(int32(terms.Priority)), ReplaySafe: optional(terms.ReplaySafe), Expiring: optional(terms.Expiring),
	}
	if len(offer.Payload) > 0 {
		header.InitialPayload = offer.Payload
	}
	for _, o := range offer.Alternatives {
		header.Alternatives = append(header.Alternatives, t.header(0, o, session.Terms{Require: session.Default}))
	}
	return header
}

// build makes a channel's chain: with the named layers, or the cheapest for terms.
func (s *Session) build(id multiplex.ID, terms session.Terms, layers []string) (multiplex.Channel, error) {
	foot := s.muxer.Open(id, int(terms.Priority), terms.Require.Has(message.Reliable))
	chain := foot.Chain()
	need := route.Need{Props: terms.Require | terms.Prefer | pack.Packed, Via: layers}
	if chain.Context().Provided().Has(message.Reliable) {
		need.Props &^= repeat.Redundant
	}
	if s.hop.Context().Provided().Has(message.Reliable) {
		// No packet can be refused here, so credit alone bounds the backlog.
		need.Props |= message.FlowControl
	}
	if layers == nil {
		need.Avoid = s.lacking
	}
	err := chain.Extend(need, nil)
	if plan, ok := errors.AsType[*route.PlanError](err); ok && plan.Missing&terms.Prefer&^terms.Require != 0 {
		need.Props &^= plan.Missing & terms.Prefer &^ terms.Require
		err = chain.Extend(need, nil)
	}
	if err == nil && layers != nil && !slices.Equal(layers, layerNames(chain)) {
		err = errors.New("the layers do not give the guarantees")
	}
	if err != nil {
		chain.Close(err)
		return nil, err
	}
	return foot, nil
}

func layerNames(chain *route.Chain) []string {
	var names []string
	for _, step := range chain.Steps()[1:] {
		names = append(names, step.Name)
	}
	return names
}

// open gives e a new channel of ours. It is announced unless the connection request has done that.
func (s *Session) open(e endpoint, kind pb.StreamHeader_Kind, offer session.Offer, terms session.Terms, requested bool) error {
	if !requested && kind != pb.StreamHeader_CONTROL && s.table.rulesOut(offer) {
		return fmt.Errorf("%w: %s", fault.ErrUnsupported, offer.Protocol)
	}
	id := nextID(&s.numbers, s.side, kind)
	foot, err := s.build(id, terms, nil)
	if err != nil {
		return err
	}
	c := e.base()
	c.kind, c.ours = kind, true
	s.attach(e, foot, id, offer.Protocol, terms)
	if requested {
		return nil
	}
	header := s.table.header(kind, offer, terms)
	if custom(terms) {
		header.Layers = layerNames(foot.Chain())
		c.provisional = terms.Prefer != 0
	}
	return foot.Announce(header)
}

type endpoint interface {
	end
	route.Endpoint
}

func (s *Session) attach(e endpoint, foot multiplex.Channel, id multiplex.ID, protocol string, terms session.Terms) {
	c := e.base()
	c.s, c.self, c.id, c.protocol, c.terms = s, e, id, protocol, terms
	provided := s.effective(foot.Chain(), terms)
	c.hop = foot.Chain().Attach(e)
	c.hop.Context().SetProvided(provided)
	c.hop.Context().SetMTU(terms.MaxSize())
	s.ends[id] = e
	c.intake, _ = budget.IntakeKey.Get(c.hop.Context())
	if c.ours {
		c.intake.Kind = budget.Reply
	}
	if screen, ok := e.(budget.Screen); ok && !transforms(foot.Chain()) {
		c.intake.Screen = screen
	}
}

// transforms reports whether a layer of the user's sees a channel's whole records.
func transforms(chain *route.Chain) bool {
	steps := chain.Steps()
	return !steps[len(steps)-1].Adds.Has(pack.Packed)
}

// openIn is open for a channel that has taken a place.
func (s *Session) openIn(place *session.Quota, e endpoint, kind pb.StreamHeader_Kind, offer session.Offer, terms session.Terms, requested bool) error {
	c := e.base()
	c.place = place
	err := s.open(e, kind, offer, terms, requested)
	if c.s == nil { // it was never attached, so it will never be released
		place.Free()
	}
	return err
}

// adopt makes the channel that a first message or offer has asked for.
func (s *Session) adopt(f *session.EarlyData) error {
	place := s.opened.Join(f.Key.Protocol)
	defer place.Leave()
	place.Force()
	if f.IsStream {
		st := &stream{offer: f.Offer, saidFin: f.Offer.OneWay, closed: f.Offer.OneWay}
		st.led = f.Offer.OneWay || len(f.Offer.Payload) > 0
		f.Stream = streamConn{st}
		return s.openIn(place, st, pb.StreamHeader_STREAM, f.Offer, f.Key.Terms, true)
	}
	c := new(sender)
	if err := s.openIn(place, c, pb.StreamHeader_MESSAGES, f.Offer, f.Key.Terms, true); err != nil {
		return err
	}
	s.senders[f.Key], f.Sender = c, senderHandle{c}
	c.led = !f.IsRequest
	if f.IsRequest {
		c.countCall(nil, 1)
		pending := c.newCall(nil)
		f.Await = func(ctx context.Context) ([]byte, error) { return c.awaitReply(ctx, pending) }
	}
	return nil
}

// Sender implements session.Session.
func (s *Session) Sender(ctx context.Context, key session.Key) (session.Sender, error) {
	s.conn.Lock()
	defer s.conn.Unlock()
	giveUp := func() error {
		if s.gone() == nil && (s.senders[key] != nil || s.awaitsEviction(key)) {
			return errChanged
		}
		return s.gone()
	}
	for s.gone() == nil {
		if c := s.senders[key]; c != nil {
			return senderHandle{c}, nil
		}
		if s.awaitsEviction(key) {
			if err := s.control.await(ctx, s.evicted[key].resetMark); err != nil {
				return nil, err
			}
			continue
		}
		c, err := s.openSender(ctx, key, pb.StreamHeader_MESSAGES, giveUp)
		if err == nil {
			s.senders[key] = c
			c.place.Wake() // others may wait to open the same
		} else if !errors.Is(err, errChanged) {
			return nil, err
		}
	}
	return nil, session.ErrGone
}

var errChanged = errors.New("somebody else has opened the channel")

// awaitsEviction reports whether the peer may not know that key's last channel has ended.
// It would then handle the next one's messages beside that one's, and not after them.
func (s *Session) awaitsEviction(key session.Key) bool {
	old := s.evicted[key]
	return old != nil && s.control.err == nil && s.control.settled < old.resetMark
}

// Private implements session.Session.
func (s *Session) Private(ctx context.Context, key session.Key) (session.Sender, error) {
	s.conn.Lock()
	defer s.conn.Unlock()
	c, err := s.openSender(ctx, key, pb.StreamHeader_PRIVATE_MESSAGES, s.gone)
	if err != nil {
		return nil, err
	}
	return senderHandle{c}, nil
}

func (s *Session) openSender(ctx context.Context, key session.Key, kind pb.StreamHeader_Kind, giveUp func() error) (*sender, error) {
	place, err := s.takePlace(ctx, key.Protocol, giveUp)
	if err != nil {
		return nil, err
	}
	c := new(sender)
	return c, s.openIn(place, c, kind, session.Offer{Protocol: key.Protocol}, key.Terms, false)
}

// OpenStream implements session.Session.
func (s *Session) OpenStream(ctx context.Context, offer session.Offer, terms session.Terms) (session.Stream, error) {
	s.conn.Lock()
	defer s.conn.Unlock()
	place, err := s.takePlace(ctx, offer.Protocol, s.gone)
	if err != nil {
		return nil, err
	}
	st := &stream{offer: offer}
	if err := s.openIn(place, st, pb.StreamHeader_STREAM, offer, terms, false); err != nil {
		return nil, err
	}
	st.led = offer.OneWay || len(offer.Payload) > 0
	return streamConn{st}, nil
}
