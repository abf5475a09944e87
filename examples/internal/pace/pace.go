// Package pace is an example of a layer that holds messages back, written against the
// public API alone. It spreads a burst evenly over the round trip. Add Layer to
// missive.Config.Layers at both ends, and send with missive.Require(pace.Paced).
//
// docs/extending.md explains it step by step.
package pace

import (
	"cmp"
	"fmt"
	"time"

	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// Paced is the property that the layer provides.
var Paced = message.NewProperty("paced")

// Layer sends a channel's messages at even intervals. On an unreliable channel it also
// spreads out those that the network has bunched together.
type Layer struct {
	// PerRoundTrip is how many messages may leave in one round trip.
	PerRoundTrip int
}

// Spec puts the layer at the top of a channel, where it sees whole messages.
func (Layer) Spec() route.Spec { return route.Spec{Name: "pace", Provides: Paced} }

// Open makes the layer's stage for one channel.
func (l Layer) Open(h *route.Hop) (route.Stage, error) {
	if l.PerRoundTrip < 1 {
		return nil, fmt.Errorf("PerRoundTrip is %d, and must be at least 1", l.PerRoundTrip)
	}
	if path, ok := route.PathKey.Get(h.Context()); ok && h.RTT() == 0 {
		path.Probe(0) // over TCP, nothing has been timed yet
	}
	return &stage{hop: h, perRoundTrip: l.PerRoundTrip}, nil
}

type stage struct {
	hop          *route.Hop
	perRoundTrip int
	out, in      queue
	overBudget   bool // the connection or the node has too much waiting to be sent
}

// A queue is the messages that wait in one direction.
type queue struct {
	messages []*message.Message
	next     time.Time // when the first may go on
}

func (q *queue) due(now time.Time) bool { return len(q.messages) > 0 && !now.Before(q.next) }

func (q *queue) pop() *message.Message {
	m := q.messages[0]
	q.messages[0] = nil
	q.messages = q.messages[1:]
	return m
}

// cost is the memory that a kept message takes, so that empty ones count too.
func cost(m *message.Message) int { return m.Len() + 256 }

// initialRTT stands for the round trip until that is measured.
const initialRTT = 100 * time.Millisecond

func (s *stage) interval() time.Duration {
	return cmp.Or(s.hop.RTT(), initialRTT) / time.Duration(s.perRoundTrip)
}

// Down queues a copy of m, which is only lent.
func (s *stage) Down(m *message.Message) error {
	kept := m.Clone() // with its expiry and typed keys
	kept.Receipt = m.Receipt
	s.out.messages = append(s.out.messages, kept)
	s.overBudget = !s.hop.Queue(cost(kept))
	s.hop.Wake()
	return nil
}

// Pull sends what is due, and then lets the stages above refill the queue.
func (s *stage) Pull() {
	now := s.hop.Now()
	for s.out.due(now) && s.hop.Room(s.hop.Need().Props) {
		m := s.out.pop()
		s.overBudget = !s.hop.Queue(-cost(m))
		if m.Expires.IsZero() || now.Before(m.Expires) { // an expired one is dropped below
			s.out.next = now.Add(s.interval())
		}
		if err := s.hop.Down(m); err != nil {
			s.hop.Fail(err)
			return
		}
	}
	s.schedule()
	s.hop.Pull()
}

// Room makes senders wait while a round trip's worth is queued, or memory is short.
func (s *stage) Room(message.Props) bool {
	queued := len(s.out.messages)
	return queued == 0 || queued < s.perRoundTrip && !s.overBudget
}

// schedule asks for a Tick when the next message is due.
func (s *stage) schedule() {
	var deadline time.Time
	for _, q := range []*queue{&s.out, &s.in} {
		waits := len(q.messages) > 0 && q.next.After(s.hop.Now())
		if waits && (deadline.IsZero() || q.next.Before(deadline)) {
			deadline = q.next
		}
	}
	s.hop.SetDeadline(deadline)
}

// Tick passes on what is due, in both directions.
func (s *stage) Tick() {
	if err := s.deliver(); err != nil {
		s.hop.Fail(err)
	}
	s.hop.Wake()
}

// Up passes a reliable message on at once, because its sender has been told that it arrived.
// An unreliable one waits for its time.
func (s *stage) Up(m *message.Message) error {
	if s.hop.Need().Props.Has(message.Reliable) {
		return s.hop.Up(m)
	}
	s.in.messages = append(s.in.messages, m.Clone())
	s.hop.Hold(cost(m))
	return s.deliver()
}

// deliver passes up what is due, and whatever there is no room to keep.
func (s *stage) deliver() error {
	now := s.hop.Now()
	for s.in.due(now) || s.crowded() {
		m := s.in.pop()
		s.hop.Hold(-cost(m))
		s.in.next = now.Add(s.interval())
		if err := s.hop.Up(m); err != nil {
			return err
		}
	}
	s.schedule()
	return nil
}

// crowded reports whether over a round trip's worth is held, or memory is short.
func (s *stage) crowded() bool {
	held := len(s.in.messages)
	return held > s.perRoundTrip || held > 0 && !s.hop.Fits(cost(s.in.messages[0]))
}

// Close counts the received messages that end with the channel.
func (s *stage) Close(error) {
	for range s.in.messages {
		s.hop.Drop("pace_closed")
	}
}
