package native

// Accepting or refusing the channels that the peer opens.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/protocolid"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// An option is one protocol that a header offers.
type option struct {
	*pb.StreamHeader
	protocol string
}

// answer returns how to name o, one of options, in accepting it.
func (o option) answer(options []option) *pb.ProtocolId {
	if len(options) > 1 {
		return protocolid.Of(o.protocol)
	}
	return o.GetProtocol()
}

// offers validates a header, and returns what it offers, the most preferred first.
func (s *Session) offers(header *pb.StreamHeader) ([]option, error) {
	if len(header.GetAlternatives()) > session.MaxAlternatives {
		return nil, fmt.Errorf("more than %d alternatives", session.MaxAlternatives)
	}
	var options []option
	size := 0
	for i, h := range append([]*pb.StreamHeader{header}, header.GetAlternatives()...) {
		if i > 0 && len(h.GetAlternatives()) > 0 {
			return nil, errors.New("nested alternatives")
		}
		protocol, err := s.resolve(h.GetProtocol())
		if err != nil {
			return nil, err
		}
		size += len(h.GetInitialPayload())
		if size > session.MaxOffer {
			return nil, fmt.Errorf("initial payloads of more than %d bytes", session.MaxOffer)
		}
		options = append(options, option{h, protocol})
	}
	return options, nil
}

// Header implements multiplex.Owner.
func (s *Session) Header(id multiplex.ID, header *pb.StreamHeader) error {
	ours := s.isOurs(id)
	switch e := s.channels[id]; {
	case ours && e != nil:
		e.base().onHeader(header)
	case !ours && e == nil && s.Err() == nil:
		if reason, err := s.serve(id, header); err != nil {
			s.paths.Refuse(id)
			s.hop.Drop(refusalDrop(reason))
			refusal := newReset(reason, fault.Clip(err, 256))
			refusal.NotRun = new(true)
			s.sendReset(id, refusal)
		}
	}
	return nil
}

func refusalDrop(reason pb.Reset_Reason) string {
	if reason == pb.Reset_LIMIT {
		return drop.StreamLimit
	}
	return drop.NoHandler
}

// serve opens a channel that the peer has asked for, or says why not.
func (s *Session) serve(id multiplex.ID, header *pb.StreamHeader) (pb.Reset_Reason, error) {
	options, err := s.offers(header)
	if err != nil {
		return pb.Reset_INVALID, err
	}
	kind := header.GetKind()
	terms := session.Terms{
		Require:  session.Default &^ (message.Props(header.GetWaived()) & session.Waivable),
		Priority: int8(cmp.Compare(header.GetPriority(), 0)), ReplaySafe: header.GetReplaySafe(), Expiring: header.GetExpiring(),
	}
	terms.Latest = header.GetLatest() && terms.Require&(message.Reliable|message.Ordered) == message.Ordered
	e, chosen, handler, reason, err := s.choose(kind, options)
	if err != nil {
		return reason, err
	}
	if i := slices.IndexFunc(header.GetLayers(), s.Env.Stack.OwnsConnection); i >= 0 {
		return pb.Reset_INVALID, fmt.Errorf("layer %s is not for channels", header.GetLayers()[i])
	}
	bottom, err := s.build(id, terms, header.GetLayers(), header.GetSequenced())
	if plan, ok := errors.AsType[*route.PlanError](err); ok && plan.Layer != "" {
		return pb.Reset_LAYER, errors.New(plan.Layer)
	} else if err != nil {
		return pb.Reset_INVALID, err
	}
	provided := effective(bottom, terms)
	if borrowed := handler.Demand & borrowedOrder(bottom) &^ provided; borrowed != 0 && header.Resumes == nil {
		provided |= borrowed
		bottom.Stay()
	}
	if missing := handler.Demand &^ provided; missing != 0 {
		bottom.Chain().Close(fault.ErrGuarantees)
		return pb.Reset_GUARANTEES, errors.New(missing.String())
	}
	s.attach(e, bottom.Chain(), provided, id, kind, session.Key{Protocol: chosen.protocol, Terms: terms})
	e.base().accepted = true
	if kind != pb.StreamHeader_CONTROL {
		s.Incoming++
	}
	answer := func() {
		if err := bottom.Accept(chosen.answer(options), len(options) > 1); err != nil {
			s.hop.Fail(err)
		}
	}
	if in, ok := e.(*inbox); ok {
		in.sendAccept = answer
	} else if !header.GetOneWay() || kind != pb.StreamHeader_STREAM {
		answer()
	}
	e.start(header, chosen.InitialPayload)
	return 0, nil
}

// An acceptor is the end of a channel that the peer opened.
type acceptor interface {
	endpoint
	// start begins serving; payload is nil if the header had none.
	start(header *pb.StreamHeader, payload []byte)
}

// choose picks the most preferred option that is served, and makes the end for it.
func (s *Session) choose(kind pb.StreamHeader_Kind, options []option) (acceptor, option, session.Handler, pb.Reset_Reason, error) {
	refuse := func(reason pb.Reset_Reason, why string) (acceptor, option, session.Handler, pb.Reset_Reason, error) {
		return nil, option{}, session.Handler{}, reason, errors.New(why)
	}
	const streamDemand = message.Reliable | message.Ordered | message.FlowControl
	switch {
	case kind == pb.StreamHeader_CONTROL && !s.peerHasControl:
		s.peerHasControl = true
		return new(control), options[0], session.Handler{Demand: message.Reliable | message.Ordered}, 0, nil
	case s.State() >= session.Closing:
		return refuse(pb.Reset_CLOSING, "")
	case s.IncomingIsFull():
		return refuse(pb.Reset_LIMIT, fmt.Sprintf("%d channels", s.Env.Channels))
	}
	why := ""
	for _, o := range options {
		entry := s.Env.Handlers.Named(o.protocol)
		switch h := entry.Handler(); {
		case h == nil:
		case kind == pb.StreamHeader_STREAM && h.Stream != nil:
			st := s.newStream(session.Offer{})
			st.handler, st.lasting = h, h.Lasting
			return st, o, session.Handler{Demand: h.Demand | streamDemand}, 0, nil
		case (kind == pb.StreamHeader_MESSAGES || kind == pb.StreamHeader_PRIVATE_MESSAGES) && h.Message != nil:
			return &inbox{entry: entry}, o, *h, 0, nil
		case h.Stream != nil:
			why = "it takes streams, not messages"
		default:
			why = "it takes messages, not streams"
		}
	}
	return refuse(pb.Reset_UNSUPPORTED, why)
}
