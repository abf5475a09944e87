package native

import (
	"cmp"
	"time"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/layer/channel/pack"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/record"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// A channelState only moves forward, and may skip:
//
//	open ──▶ flushing ──▶ ended ──▶ resetSent ──▶ released
//
// Each end sends one Reset. The acceptor releases its channel as it does so, and the opener when
// that Reset arrives. So the opener never has more channels than the acceptor allows.
type channelState uint8

const (
	open      channelState = iota
	flushing               // its user has closed it; it is reset once all is acknowledged
	ended                  // by the peer's Reset or the connection's end
	resetSent              // by us
	released               // its id and its slot are given up
)

// An endpoint is this side of a channel: a sender, an inbox, a byteStream or a control. Each
// embeds a channel, which does nothing at the events that most ignore.
type endpoint interface {
	route.Endpoint
	base() *channel
	// busy reports whether closing the connection now would cut something short.
	busy() bool
	// wake has all who wait on the channel look at it again.
	wake()

	onProven()                   // the connection is no replay
	onAccepted(*pb.StreamHeader) // the peer has accepted a channel of ours
	onExpired(token uint64)      // that record will never arrive
	onAllAcked()                 // nothing that was sent is under way
	onReset(*pb.Reset)           // the peer has ended the channel
	onEnded()                    // for any cause
}

// A channel is what all endpoints share: it sends records, and knows which have arrived.
type channel struct {
	s        *Session
	self     endpoint
	hop      *route.Hop
	id       multiplex.ID
	kind     pb.StreamHeader_Kind
	state    channelState
	ours     bool
	protocol string
	terms    session.Terms
	slot     *session.Quota // if the channel is ours, and counts against our limit
	packer   pack.Stage
	onPacker bool  // no layer of the user's lies between
	err      error // why it ended; nil before that

	out    message.Message
	room   wait.Cond  // whoever finds room wakes the next, with offerRoom
	replay *replayLog // while the peer may yet refuse an optional layer
	acks
}

func (c *channel) base() *channel { return c }

func (*channel) onProven() {}

func (*channel) onAccepted(*pb.StreamHeader) {}

func (*channel) onAllAcked() {}

func (c *channel) reliable() bool { return c.terms.Require.Has(message.Reliable) }

func (c *channel) private() bool { return c.kind == pb.StreamHeader_PRIVATE_MESSAGES }

// push sends a record, whether or not there is room.
func (c *channel) push(kind byte, number uint64, data []byte, opts session.PerMessage) error {
	m := &c.out
	m.SetData(data)
	record.PushHeader(m, kind, number)
	if opts.Lifetime|opts.Timeout != 0 && c.s.has(featureServing) {
		record.Times{Lifetime: opts.Lifetime, Timeout: opts.Timeout}.Push(m)
	}
	m.Context().SetValues(opts.Values)
	m.Expires = time.Time{}
	if opts.Lifetime > 0 {
		m.Expires = c.hop.Now().Add(opts.Lifetime)
	}
	var kept *message.Message
	if c.replay != nil {
		kept = m.Clone()
	}
	c.sent++
	c.s.Touch()
	err := c.down(m, c.sent)
	if err != nil {
		c.sent--
	} else if kept != nil {
		c.replay.add(kept, c.reliable())
	}
	return err
}

// down passes the record with this token to the chain.
func (c *channel) down(m *message.Message, token uint64) error {
	m.Receipt = message.Receipt{To: c, Token: token}
	err := c.hop.Down(m)
	m.SetData(nil)
	return err
}

// recordSize returns the best size for a record that may have any: one that fills a large chunk,
// and so is never reassembled. If chunks are small it returns usual.
func (c *channel) recordSize(usual int) int {
	if !c.onPacker {
		return usual
	}
	return cmp.Or(c.packer.WholeChunk(), usual)
}

// hasRoom reports whether a record may be pushed without waiting.
func (c *channel) hasRoom() bool { return c.hop.Room(0) && !c.replay.full() }

// Pull implements route.Puller: the queue has been sent from, so there may be room.
func (c *channel) Pull() { c.offerRoom() }

// offerRoom wakes the next who waits for room, if there is some.
func (c *channel) offerRoom() {
	if c.room.Waiting() && c.hasRoom() {
		c.room.Signal()
	}
}

func (c *channel) wake() {
	c.room.Broadcast()
	c.ackWaiters.Broadcast()
}

func (c *channel) parse(data []byte) (kind byte, number uint64, rest []byte, err error) {
	return record.Parse(data, c.terms.MaxSize())
}

// skipRecord drops a record of a kind that this endpoint does not take.
func (c *channel) skipRecord() error {
	c.hop.Drop(drop.UnknownFrame)
	return nil
}

// advance is the only change of state. Cause is why the channel ends, if this step ends it.
func (c *channel) advance(to channelState, cause error) {
	from := c.state
	if to <= from {
		return
	}
	c.state = to
	if from < ended && to >= ended {
		if c.reliable() && c.unackedUpTo(c.flushMark) {
			c.reportDoubt(cause)
		}
		c.err = cause
		c.replay = nil
		c.hop.Chain().Close(cause)
		c.self.wake()
		c.self.onEnded()
	}
	if to == released {
		c.s.forget(c)
	}
	if to >= ended {
		c.s.signal()
	}
}

// finish has the channel reset once all that was sent is acknowledged.
func (c *channel) finish() {
	c.advance(flushing, nil)
	c.self.wake()
	c.onProgress()
}

// end stops the channel, and tells the peer nothing.
func (c *channel) end(cause error) { c.advance(ended, cause) }

// reset stops the channel, and tells the peer unless that has been done.
func (c *channel) reset(reason pb.Reset_Reason, detail string, cause error) {
	c.resetWith(newReset(reason, detail), cause)
}

func (c *channel) resetWith(reset *pb.Reset, cause error) {
	if c.state < resetSent && !c.acceptedByReset {
		c.s.sendReset(c.id, reset)
	}
	c.advance(resetSent, cause)
	if !c.ours {
		c.release()
	}
}

// release follows the channel's end.
func (c *channel) release() { c.advance(released, c.err) }

func (s *Session) forget(c *channel) {
	delete(s.channels, c.id)
	if c.slot != nil {
		c.slot.Free()
	} else if c.kind != pb.StreamHeader_CONTROL {
		s.Incoming--
	}
}
