package retransmit

import (
	"encoding/binary"
	"fmt"
	"time"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// An ackState is how far a sent message has come.
//
//	pending ---------------------------------> acked
//	   | due for a resend, but too late          ^
//	   +--------------> expired -----------------+
type ackState uint8

const (
	pending ackState = iota
	expired          // reported as not arrived; its headers are resent until they do
	acked
)

// A sentMessage is what it takes to send a message again.
type sentMessage struct {
	body         []byte
	receipt      message.Receipt
	expires      time.Time
	values       message.Values
	headers      [31]byte // that the layers above pushed
	headersLen   uint8
	unackedParts uint8
	copied       bool // body is ours to free
	state        ackState
}

func (s *stage) free(sent *sentMessage) {
	if sent.copied {
		s.hop.Queue(-len(sent.body))
		pool.Put(sent.body)
	}
	sent.body = nil
	sent.copied = false
}

// A token is a message's number, and in its low byte 0 for the whole or a part's index plus 1.
type token uint64

func (t token) number() uint64 { return uint64(t >> 8) }

// part returns the part's index, or -1 for the whole message.
func (t token) part() int { return int(t&0xff) - 1 }

func (t token) whole() token { return t &^ 0xff }

func (s *stage) Down(m *message.Message) error {
	if s.unacked.Len() == 2*window {
		return fmt.Errorf("%w: the peer acknowledges nothing", route.ErrLimit)
	}
	number := s.firstNumber + uint64(s.unacked.Len())
	sent := s.unacked.Add()
	sent.receipt = m.Receipt
	sent.expires = m.Expires
	sent.values = m.Context().Values()
	if len(m.Headers()) > len(sent.headers) {
		m.Data()                   // joins the headers to the body
		sent.expires = time.Time{} // what must be resent can no longer be told from the rest
	}
	sent.body = m.Body()
	sent.headersLen = uint8(copy(sent.headers[:], m.Headers()))
	sent.copied = !m.Stable()
	if sent.copied {
		sent.body = append(pool.Get(len(sent.body))[:0], sent.body...)
		s.hop.Queue(len(sent.body))
	}
	return s.send(m, sent, token(number<<8))
}

// send sends m, which holds all of sent, or only the part of it that t names. A whole message
// that does not fit the MTU is queued as parts instead.
func (s *stage) send(m *message.Message, sent *sentMessage, t token) error {
	count := (m.Len() + partSize - 1) / partSize
	switch part := t.part(); {
	case part >= 0:
		m.SetData(m.Data()[part*partSize : min(m.Len(), (part+1)*partSize)])
		m.Push(1)[0] = byte(part)
	case count > 1 && m.Len()+headerSize > s.hop.MTU():
		sent.unackedParts = uint8(count)
		for part := range count {
			s.resends.Push(t + token(part) + 1)
		}
		s.hop.Wake()
		return nil
	default:
		count = 0
	}
	header := m.Push(headerSize)
	binary.BigEndian.PutUint32(header, uint32(t.number()))
	header[4] = byte(count)
	m.Receipt = message.Receipt{To: s, Token: uint64(t)}
	return s.hop.Down(m)
}

// find returns the message that a token is about, or nil if that no longer matters.
func (s *stage) find(t token) *sentMessage {
	if t.number() < s.firstNumber || s.unacked.Len() == 0 {
		return nil
	}
	if sent := s.unacked.At(int(t.number() - s.firstNumber)); sent.state == pending || sent.state == expired && t.part() < 0 {
		return sent
	}
	return nil
}

// Settle takes the path's report on one frame.
func (s *stage) Settle(frame uint64, arrived bool) {
	t := token(frame)
	sent := s.find(t)
	switch {
	case sent == nil:
		return
	case !arrived:
		s.resends.Push(t)
		s.hop.Wake()
		return
	case t.part() >= 0:
		sent.unackedParts--
		if sent.unackedParts > 0 {
			return
		}
	}
	s.onAcked(sent)
}

// onAcked reports a message as arrived only once all before it are acknowledged too. Until then the
// peer may hold it back, even behind one that its sender knows nothing of, such as a grant of credit.
func (s *stage) onAcked(sent *sentMessage) {
	s.free(sent)
	sent.state = acked
	for s.unacked.Len() > 0 && s.unacked.At(0).state == acked {
		receipt := s.unacked.At(0).receipt
		s.unacked.Drop()
		s.firstNumber++
		receipt.Settle(true)
	}
	if s.blocked {
		s.blocked = false
		s.hop.Wake()
	}
}

func (s *stage) Room(need message.Props) bool {
	s.blocked = s.unacked.Len() >= window
	return !s.blocked && s.hop.Room(need) && s.resends.Len() == 0
}

func (s *stage) Pull() {
	for s.resends.Len() > 0 && s.hop.Room(s.hop.Need().Props) {
		t := s.resends.Pop()
		sent := s.find(t)
		if sent == nil {
			continue
		}
		if sent.state == pending && !sent.expires.IsZero() && !s.hop.Now().Before(sent.expires) {
			// Only the headers go again, so that the layers above see no gap.
			receipt := sent.receipt
			s.free(sent)
			sent.receipt = message.Receipt{}
			sent.state = expired
			t = t.whole()
			receipt.Settle(false)
		}
		m := message.New(sent.body)
		m.Context().SetValues(sent.values)
		copy(m.Push(int(sent.headersLen)), sent.headers[:])
		if err := s.send(m, sent, t); err != nil {
			s.hop.Fail(err)
		}
		m.Release()
	}
	s.hop.Pull()
}

func (s *stage) Close(error) {
	for s.unacked.Len() > 0 {
		s.free(s.unacked.At(0))
		s.unacked.Drop()
	}
}
