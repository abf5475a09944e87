package native

// Resets, which end or refuse a channel. They travel on the control channel.

import (
	"fmt"

	"github.com/missive/missive/internal/layer/channel/order"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/route"
)

func newReset(reason pb.Reset_Reason, detail string) *pb.Reset {
	return &pb.Reset{Reason: &reason, Detail: optional(detail)}
}

func (s *Session) sendReset(id multiplex.ID, reset *pb.Reset) {
	reset.Channel = new(uint64(id))
	if reset.StreamCode != nil && !s.agreed.Load() {
		s.heldResets = append(s.heldResets, reset)
		return
	}
	if !s.has(featureCodes) {
		reset.StreamCode = nil
	}
	if !s.has(featureServing) {
		reset.Code, reset.NotRun = nil, nil
	}
	s.sendControl(&pb.Control{Kind: &pb.Control_ResetChannel{ResetChannel: reset}})
}

// sendHeldResets follows the peer's response, which says whether it takes their codes.
func (s *Session) sendHeldResets() {
	for _, reset := range s.heldResets {
		s.sendReset(multiplex.ID(reset.GetChannel()), reset)
	}
	s.heldResets = nil
}

func (s *Session) onReset(r *pb.Reset) {
	id := multiplex.ID(r.GetChannel())
	if e := s.channels[id]; e != nil {
		if r.GetReason() == pb.Reset_DONE {
			e.base().takeHeldBack()
		}
		e.onReset(r)
	} else if !s.isOurs(id) && r.GetReason() != pb.Reset_DONE {
		// It may have overtaken the channel's header, and its sender waits for ours.
		s.paths.Refuse(id)
		s.sendReset(id, newReset(pb.Reset_ABORTED, ""))
	}
}

// takeHeldBack takes the records that wait behind a lost frame, once the peer has said that all of
// its records were acknowledged. The first release says so while a grant of credit is still missing.
func (c *channel) takeHeldBack() {
	if c.err != nil {
		return
	}
	if err := order.SkipGaps(c.hop.Context()); err != nil {
		c.hop.Fail(err)
	}
}

// resetError turns the peer's reset into an error.
func (c *channel) resetError(r *pb.Reset) error {
	if r.GetNotRun() {
		return fault.NotRun(c.resetCause(r))
	}
	return c.resetCause(r)
}

func (c *channel) resetCause(r *pb.Reset) error {
	detail := fault.Printable(r.GetDetail())
	switch r.GetReason() {
	case pb.Reset_UNSUPPORTED:
		if detail != "" {
			return fmt.Errorf("%w: %s: %s", fault.ErrUnsupported, c.protocol, detail)
		}
		return fmt.Errorf("%w: %s", fault.ErrUnsupported, c.protocol)
	case pb.Reset_LAYER:
		return fmt.Errorf("%w: it lacks the layer %s", fault.ErrGuarantees, detail)
	case pb.Reset_GUARANTEES:
		return fmt.Errorf("%w: %s demands %s", fault.ErrGuarantees, c.protocol, detail)
	case pb.Reset_LIMIT:
		return fault.AsReset(fault.PeersLimit(r.GetDetail()), fault.StreamLimit)
	case pb.Reset_CLOSING:
		return route.ErrPeerClosed
	case pb.Reset_INVALID:
		return fmt.Errorf("%w: %s", fault.ErrInvalidRequest, detail)
	case pb.Reset_FAILED:
		return fault.AsReset(fmt.Errorf("%w: %w", fault.ErrReset, fault.Remote(r.GetDetail(), fault.Code(r.GetCode()))), 0)
	}
	return fault.PeerReset(uint64(r.GetStreamCode()))
}
