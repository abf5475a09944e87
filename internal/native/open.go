package native

// Building channels, and opening ours.

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/missive/missive/internal/mux"
	"github.com/missive/missive/internal/pb"
	"github.com/missive/missive/internal/prop"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

func nextID(numbers *[2]uint64, side mux.ID, kind pb.StreamHeader_Kind) mux.ID {
	if kind == pb.StreamHeader_MESSAGES || kind == pb.StreamHeader_CONTROL {
		numbers[0]++
		return mux.NewID(numbers[0], side)
	}
	numbers[1]++
	return mux.NewID(numbers[1], side|mux.Transient)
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
func (s *Session) build(id mux.ID, terms session.Terms, layers []string) (mux.Channel, error) {
	foot := s.muxer.Open(id, int(terms.Priority), terms.Require.Has(message.Reliable))
	chain := foot.Chain()
	need := route.Need{Props: terms.Require | terms.Prefer | prop.Packed, Via: layers}
	if chain.Context().Provided().Has(message.Reliable) {
		need.Props &^= prop.Redundant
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
		return fmt.Errorf("%w: %s", session.ErrUnsupported, offer.Protocol)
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

func (s *Session) attach(e endpoint, foot mux.Channel, id mux.ID, protocol string, terms session.Terms) {
	c := e.base()
	c.s, c.self, c.id, c.protocol, c.terms = s, e, id, protocol, terms
	provided := s.effective(foot.Chain(), terms)
	c.hop = foot.Chain().Attach(e)
	c.hop.Context().SetProvided(provided)
	c.hop.Context().SetMTU(terms.MaxSize())
	s.ends[id] = e
	s.count(c, 1)
}

func (s *Session) count(c *channel, n int) {
	switch {
	case c.kind == pb.StreamHeader_CONTROL:
	case c.ours:
		s.opened += n
	default:
		s.accepted += n
	}
}

// adopt makes the channel that a first message or offer has asked for.
func (s *Session) adopt(f *session.First) error {
	if f.IsStream {
		st := &stream{offer: f.Offer, saidFin: f.Offer.OneWay, closed: f.Offer.OneWay}
		st.led = f.Offer.OneWay || len(f.Offer.Payload) > 0
		f.Stream = streamConn{st}
		return s.open(st, pb.StreamHeader_STREAM, f.Offer, f.Key.Terms, true)
	}
	c := new(sender)
	if err := s.open(c, pb.StreamHeader_MESSAGES, f.Offer, f.Key.Terms, true); err != nil {
		return err
	}
	s.senders[f.Key], f.Sender = c, senderHandle{c}
	if c.led = !f.IsRequest; f.IsRequest {
		pending := c.newCall()
		f.Await = func(ctx context.Context) ([]byte, error) { return c.awaitReply(ctx, pending) }
	}
	return nil
}

// Sender implements session.Session.
func (s *Session) Sender(ctx context.Context, key session.Key) (session.Sender, error) {
	return s.openSender(ctx, key, pb.StreamHeader_MESSAGES)
}

// Private implements session.Session.
func (s *Session) Private(ctx context.Context, key session.Key) (session.Sender, error) {
	return s.openSender(ctx, key, pb.StreamHeader_PRIVATE_MESSAGES)
}

func (s *Session) openSender(ctx context.Context, key session.Key, kind pb.StreamHeader_Kind) (session.Sender, error) {
	s.conn.Lock()
	defer s.conn.Unlock()
	shared := kind == pb.StreamHeader_MESSAGES
	if !shared || s.senders[key] == nil || s.retiring {
		if err := s.room(ctx); err != nil {
			return nil, err
		}
	}
	if c := s.senders[key]; shared && c != nil {
		return senderHandle{c}, nil
	}
	c := new(sender)
	if err := s.open(c, kind, session.Offer{Protocol: key.Protocol}, key.Terms, false); err != nil {
		return nil, err
	}
	if shared {
		s.senders[key] = c
	}
	return senderHandle{c}, nil
}

// OpenStream implements session.Session.
func (s *Session) OpenStream(ctx context.Context, offer session.Offer, terms session.Terms) (session.Stream, error) {
	s.conn.Lock()
	defer s.conn.Unlock()
	if err := s.room(ctx); err != nil {
		return nil, err
	}
	st := &stream{offer: offer}
	if err := s.open(st, pb.StreamHeader_STREAM, offer, terms, false); err != nil {
		return nil, err
	}
	st.led = offer.OneWay || len(offer.Payload) > 0
	return streamConn{st}, nil
}
