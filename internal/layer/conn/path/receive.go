package path

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/ranges"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

func (s *stage) Up(m *message.Message) error {
	header, ok := m.Pop(numberSize)
	if !ok {
		s.hop.Drop(drop.Malformed)
		return nil
	}
	number := ranges.Expand(binary.BigEndian.Uint32(header), s.acks.nextExpected)
	if s.recovery.sentPackets.Len() > s.recovery.maxOutstanding()+minOutstanding {
		return fmt.Errorf("%w: the peer acknowledges nothing", route.ErrLimit)
	}
	if s.recovery.trace != nil {
		s.recovery.trace.packetReceived(number, numberSize+m.Len())
	}
	s.onPeerActive()
	s.confirmEstablished()
	s.checkSource(m, number >= s.acks.nextExpected)
	urgency, err := s.readFrames(m)
	if errors.Is(err, errGivenUp) {
		s.hop.Drop(drop.Incomplete)
		return nil
	}
	if err != nil { // after ErrBusy the packet goes unacknowledged, so the peer counts it as lost
		return err
	}
	var timerChanged bool
	if urgency == lazy {
		timerChanged = s.acks.onLazyPacket(s.hop.Now(), number)
	} else {
		timerChanged = s.acks.onPacketReceived(s.hop.Now(), number, urgency == prompt)
	}
	if timerChanged {
		s.setTimer()
	}
	if s.acks.due {
		s.hop.Wake()
	}
	return nil
}

// readFrames returns ErrBusy, after reading them all, if any was refused.
func (s *stage) readFrames(m *message.Message) (most urgency, busy error) {
	values := m.Context().Values()
	rest := m.Data()
	size, hasData := numberSize+len(rest), false
	for len(rest) > 0 && rest[0] != paddingFrame {
		if len(rest) < frameHeader || len(rest)-frameHeader < int(binary.BigEndian.Uint16(rest[1:])) {
			return notAckEliciting, fmt.Errorf("%w: a frame runs past its packet", route.ErrMalformed)
		}
		kind, end := rest[0], frameHeader+int(binary.BigEndian.Uint16(rest[1:]))
		body := rest[frameHeader:end:end]
		rest = rest[end:]
		most = max(most, urgencyOf(kind))
		var err error
		switch kind {
		case dataFrame, lazyFrame:
			hasData = true
			m.SetData(body)
			err = s.hop.Up(m)
			m.Context().SetValues(values) // what a stage above set was for that message alone
		case pieceFrame:
			hasData = true
			err = s.onPiece(m, body)
			m.Context().SetValues(values)
		case ackFrame:
			err = s.onAck(body)
		case controlFrame:
			err = s.onControl(body)
		case goodbyeFrame:
			err = goodbyeCause(body)
		case pingFrame:
			s.acks.due = true
		default:
			s.hop.Drop(drop.UnknownFrame)
		}
		if err != nil {
			if !errors.Is(err, route.ErrBusy) {
				return notAckEliciting, err
			}
			busy = err
		}
	}
	if hasData {
		s.onDataPacket(size)
		s.acks.due = s.acks.due || size >= jumboPacket
	}
	return most, busy
}

func (s *stage) onAck(body []byte) error {
	var room [maxRanges]ranges.Range
	acked, ackDelay, ok := parseAck(body, room[:0])
	if !ok || acked.End() > s.recovery.nextNumber() || s.recovery.skips.anyIn(acked) {
		return fmt.Errorf("%w: an acknowledgement of what was not sent", route.ErrMalformed)
	}
	sizes := s.recovery.onAckReceived(s.hop.Now(), acked, ackDelay)
	s.onAckedOrLost(sizes)
	s.setTimer()
	return nil
}

func goodbyeCause(body []byte) error {
	if len(body) > 0 && body[0] == overLimit {
		return fault.ErrOverLimit
	}
	return route.ErrPeerClosed
}
