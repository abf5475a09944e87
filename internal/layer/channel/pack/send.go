package pack

// Pull sends chunks while there is room below. When a chunk is acknowledged or given up,
// its messages' receipts are settled, in the order in which they were sent.

import (
	"errors"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/message"
)

// maxLentSlack is the most of a buffer that may lie unused until its chunk is acknowledged.
const maxLentSlack = 2 << 10

// An ackState is what is known of a chunk that has left the queue.
//
//	unacked ──► acked   it arrived, or is unreliable and was sent
//	   └──────► lost    it expired or was dropped
type ackState uint8

const (
	unacked ackState = iota
	acked
	lost
)

// A sentChunk is a chunk that has left the queue, and whose messages are not yet settled.
type sentChunk struct {
	receipts
	lent  []byte // its buffer, while a layer below may resend from that
	size  int    // that lent counts for, or the copy which a layer below keeps
	state ackState
}

func (s *stage) Pull() {
	for s.chunks.Len() > 0 {
		expires := s.chunks.At(0).expires
		if !s.reliable && !s.midMessage && expires.IsZero() {
			expires = s.chunks.At(0).staleAt
		}
		expired := !expires.IsZero() && !s.hop.Now().Before(expires)
		if expired && (!s.midMessage || !s.reliable) {
			s.discard(drop.Expired)
			continue
		}
		if !s.hop.Room(s.hop.Need().Props) {
			if !expires.IsZero() && !expired {
				s.expireAt = expires
				s.schedule()
			}
			break
		}
		s.send(expired)
	}
	s.hop.Pull()
}

// send sends the first chunk. Of an expired one it sends only the fragment header, so that the
// peer gives up the message that it has begun to reassemble.
func (s *stage) send(expired bool) {
	c, m := s.chunks.At(0), &s.out
	data, size := c.data, c.size
	sent, token := s.track(c)
	// A layer below keeps a reliable chunk for resending. It had better copy one that is mostly empty.
	lend := s.reliable && !expired && size-len(data) <= maxLentSlack
	switch {
	case lend:
		m.SetStable(data[c.header:])
		sent.lent, sent.size = data, size
	case expired:
		m.SetData(nil)
	default:
		m.SetData(data[c.header:])
		sent.size = len(data)
	}
	s.kept += sent.size
	if c.header > 0 {
		copy(m.Push(c.header), data)
	}
	m.Expires = c.expires
	m.Context().SetValues(c.values)
	m.Receipt = message.Receipt{}
	if s.reliable && !expired {
		m.Receipt = message.Receipt{To: s, Token: token}
	}
	s.midMessage = c.unfinished
	s.pop()

	err := s.hop.Down(m)
	m.SetData(nil)
	m.Context().SetValues(message.Values{})
	if !lend {
		s.recycle(data, size)
	}
	if err != nil {
		if _, mtuShrank := errors.AsType[*message.TooLargeError](err); s.reliable || !mtuShrank {
			s.hop.Fail(err)
			return
		}
		s.hop.Drop(drop.TooLarge)
	}
	if !s.reliable || expired {
		s.Settle(token, err == nil && !expired)
	}
}

// discard drops the first chunk.
func (s *stage) discard(reason string) {
	c := s.chunks.At(0)
	s.recycle(c.data, c.size)
	if !s.reliable { // settleMessages counts the reliable ones
		for range c.count {
			s.hop.Drop(reason)
		}
		s.midMessage = false
	}
	_, token := s.track(c)
	s.pop()
	s.Settle(token, false)
}

// track records that c is leaving the queue, and returns the token to settle it with.
func (s *stage) track(c *chunk) (sent *sentChunk, token uint64) {
	sent = s.sent.Add()
	sent.receipts = c.receipts
	return sent, s.firstToken + uint64(s.sent.Len()) - 1
}

// Settle records whether a chunk arrived. An unreliable one counts as arrived once it is sent.
func (s *stage) Settle(token uint64, arrived bool) {
	if s.hop.Chain().Err() != nil { // the senders have been told that the channel ended
		return
	}
	c := s.sent.At(int(token - s.firstToken))
	c.state = lost
	if arrived {
		c.state = acked
	}
	s.kept -= c.size
	if s.overBudget && s.reliable { // a sender may wait for this
		s.overBudget = !s.hop.Queue(0)
		s.hop.Wake()
	}
	if c.lent != nil {
		s.recycle(c.lent, c.size)
	}
	for s.sent.Len() > 0 && s.sent.At(0).state != unacked {
		r, state := s.sent.At(0).receipts, s.sent.At(0).state
		s.sent.Drop()
		s.firstToken++
		s.settleMessages(r, state == acked)
	}
	if s.sent.Len() == 0 && s.chunks.Len() == 0 {
		s.releaseBuffers()
	}
}

// settleMessages settles the messages that end in one chunk. Each that is lost is reported by
// itself; of those that arrived only the last is, as [message.Tracker] allows.
func (s *stage) settleMessages(r receipts, arrived bool) {
	s.partLost = s.partLost || !arrived
	for i := uint64(0); i < r.count; i++ {
		if !s.partLost {
			i = r.count - 1
		} else if s.reliable {
			s.hop.Drop(drop.Expired)
		}
		message.Receipt{To: r.first.To, Token: r.first.Token + i}.Settle(!s.partLost)
		s.partLost = !arrived && i+1 < r.count
	}
}
