package native

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// A record is what a channel carries: one of these, then the data.
const (
	oneWay  = iota // also a stream's bytes, and a control message
	request        // its number comes first, as a uvarint
	reply          // likewise
	failure        // likewise; the data is the error's text
	fin            // the end of a stream
	bundled        // one-way messages, each after a byte that gives its length
)

// maxKept bounds what a provisional channel keeps for backtracking.
const maxKept = 1 << 20

// A channel is what the ends of all kinds share: it sends records, and knows which
// have arrived.
type channel struct {
	s        *Session
	self     endpoint
	hop      *route.Hop
	id       multiplex.ID
	kind     pb.StreamHeader_Kind
	ours     bool
	protocol string
	terms    session.Terms
	out      message.Message
	place    *session.Quota // if the channel is ours, and counts against our limit
	intake   *budget.Intake

	changed wait.Cond
	room    wait.Cond // who finds room passes the turn on, with offerRoom
	flushed wait.Cond // for records to be settled

	// Records are counted from 1. Vouched is the last whose fate Flush answers for.
	sent, settled, vouched uint64
	led                    bool // the connection request carried a one-way message
	accepted               bool
	// A provisional channel has optional layers, and keeps what it sends until accepted.
	provisional bool
	kept        []*message.Message
	keptBytes   int

	finishing bool // to end once all is settled
	saidReset bool
	expired   bool // since the last Flush
	err       error
	lost      *fault.DeliveryError
}

func (c *channel) base() *channel { return c }

// push sends a record, whether or not there is room.
func (c *channel) push(kind byte, number uint64, data []byte, lifetime time.Duration) error {
	m := &c.out
	m.SetData(data)
	if kind != oneWay && kind != fin {
		prefix.PushUvarint(m, number)
	}
	m.Push(1)[0] = kind
	m.Expires = time.Time{}
	if lifetime > 0 {
		m.Expires = c.hop.Now().Add(lifetime)
	}
	if c.provisional {
		c.keep(m)
	}
	c.sent++
	c.s.active = true
	m.Receipt = message.Receipt{To: c, Token: c.sent}
	err := c.hop.Down(m)
	m.SetData(nil)
	if err != nil {
		c.sent--
		if c.provisional {
			c.kept = c.kept[:len(c.kept)-1]
		}
	}
	return err
}

func (c *channel) keep(m *message.Message) {
	c.kept = append(c.kept, m.Clone())
	c.keptBytes += m.Len() + 256
	for !c.terms.Require.Has(message.Reliable) && c.keptBytes > maxKept {
		c.keptBytes -= c.kept[0].Len() + 256
		c.kept = c.kept[1:]
	}
}

// hasRoom reports whether a sender may push without waiting.
func (c *channel) hasRoom() bool {
	return c.hop.Room(0) && (c.keptBytes <= maxKept)
}

// Pull implements route.Puller: the queue has been sent from, so there may be room.
func (c *channel) Pull() {
	if c.changed.Waiting() && c.hasRoom() {
		c.changed.Broadcast()
	}
	c.offerRoom()
}

// offerRoom wakes the next who waits for room, if there is some.
func (c *channel) offerRoom() {
	if c.room.Waiting() && c.hasRoom() {
		c.room.Signal()
	}
}

func (c *channel) wakeAll() {
	c.changed.Broadcast()
	c.room.Broadcast()
	c.flushed.Broadcast()
}

// Settle implements message.Tracker. Records are settled in order.
func (c *channel) Settle(token uint64, arrived bool) {
	c.settled = token
	if !arrived {
		c.miss(token)
	}
	if token == c.sent || c.flushed.Waiting() {
		c.progress()
	}
}

func (c *channel) miss(token uint64) {
	if s, ok := c.self.(*sender); ok && s.failCall(token) {
		return
	}
	if c.ours && c.terms.Require.Has(message.Reliable) {
		c.expired = true
		if c.kind != pb.StreamHeader_PRIVATE_MESSAGES || c.finishing {
			c.s.env.Host.Doubt(c.doubt(fault.ErrExpired))
		}
	}
}

func (c *channel) progress() {
	c.flushed.Reach(c.settled)
	if c.settled < c.sent {
		return
	}
	c.self.caughtUp()
	if c.finishing && c.accepted {
		c.quit(pb.Reset_DONE, "", route.ErrClosed)
	}
	if c.s.retiring {
		c.s.stir()
	}
}

// inDoubt reports whether the fate of the records up to mark is not yet known.
func (c *channel) inDoubt(mark uint64) bool {
	return c.settled < mark || !c.accepted && (mark > 0 || c.led) && c.terms.Require.Has(message.Reliable)
}

// owes reports whether anything that we sent is still under way.
func (c *channel) owes() bool {
	return c.err == nil && c.kind != pb.StreamHeader_CONTROL && (c.settled < c.sent || c.inDoubt(c.vouched))
}

// await waits until the fate of the records up to mark is known, or ctx ends.
func (c *channel) await(ctx context.Context, mark uint64) error {
	if c.err == nil && c.inDoubt(mark) {
		c.s.probe(0)
	}
	for c.err == nil && c.inDoubt(mark) {
		if err := c.flushed.WaitFor(ctx, c.s.conn, mark); err != nil {
			return err
		}
	}
	return nil
}

func (c *channel) doubt(cause error) *fault.DeliveryError {
	return &fault.DeliveryError{Peer: c.s.identity.Peer, Protocol: c.protocol, Err: cause}
}

// accept takes the peer's header for a channel of ours.
func (c *channel) accept(header *pb.StreamHeader) {
	if st, ok := c.self.(*stream); ok {
		st.choose(header.GetProtocol())
	}
	c.accepted, c.provisional, c.kept, c.keptBytes = true, false, nil, 0
	if s, ok := c.self.(*sender); ok {
		s.queueCancels()
	}
	c.changed.Broadcast()
	c.offerRoom()
	c.progress()
}

// backtrack opens the channel again without a layer that the peer lacks, and
// resends what was sent. The peer has discarded all of that.
func (c *channel) backtrack(offer session.Offer, layer string) bool {
	s, old := c.s, c.hop.Chain()
	if !c.provisional || !slices.Contains(layerNames(old), layer) {
		return false
	}
	if !slices.Contains(s.lacking, layer) {
		s.lacking = append(s.lacking, layer)
	}
	oldID := c.id
	if s.open(c.self, c.kind, offer, c.terms, false) != nil {
		return false
	}
	old.Close(errBacktracked)
	delete(s.ends, oldID)
	c.settled = c.sent - uint64(len(c.kept))
	for i, kept := range c.kept {
		m := kept.Clone()
		m.Receipt = message.Receipt{To: c, Token: c.sent - uint64(len(c.kept)-1-i)}
		if err := c.hop.Down(m); err != nil {
			s.hop.Fail(err)
		}
	}
	return true
}

var errBacktracked = errors.New("opened again without a layer")

// refusal turns the peer's reset into an error.
func (c *channel) refusal(r *pb.Reset) error {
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
		return fault.PeersLimit(r.GetDetail())
	case pb.Reset_CLOSING:
		return route.ErrPeerClosed
	case pb.Reset_INVALID:
		return fmt.Errorf("%w: %s", fault.ErrInvalidRequest, detail)
	case pb.Reset_FAILED:
		return fmt.Errorf("%w: %w", fault.ErrReset, &fault.RemoteError{Message: r.GetDetail()})
	}
	return fmt.Errorf("%w by the peer", fault.ErrReset)
}

// report tells the host, and the channel's own Flush, that messages are in doubt.
func (c *channel) report(cause error) {
	if c.lost == nil {
		c.lost = c.doubt(cause)
		c.s.env.Host.Doubt(c.lost)
	}
}

// end stops the channel. It keeps its place in the session until it is released.
func (c *channel) end(cause error) {
	if c.err != nil {
		return
	}
	if c.terms.Require.Has(message.Reliable) && c.inDoubt(c.vouched) {
		c.report(cause)
	}
	c.err, c.kept = cause, nil
	c.hop.Chain().Close(cause)
	c.wakeAll()
	c.self.ended()
	c.s.stir()
}

// quit ends the channel and tells the peer. The opener keeps its place until the
// acceptor has said the same, so it never has more channels than the acceptor allows.
func (c *channel) quit(reason pb.Reset_Reason, detail string, cause error) {
	if !c.saidReset && c.s.ends[c.id] == c.self {
		c.saidReset = true
		c.s.sendReset(c.id, reason, detail)
	}
	c.end(cause)
	if !c.ours {
		c.release()
	}
}

func (c *channel) release() {
	s := c.s
	if s.ends[c.id] != c.self {
		return
	}
	delete(s.ends, c.id)
	if c.place != nil {
		c.place.Free()
	} else if c.kind != pb.StreamHeader_CONTROL {
		s.accepted--
	}
	s.stir()
}

// caughtUp is for the ends that have nothing to do then.
func (*channel) caughtUp() {}

// readRecord splits a record.
func (c *channel) readRecord(record []byte) (kind byte, number uint64, data []byte, err error) {
	if len(record) == 0 {
		return 0, 0, nil, fmt.Errorf("%w: an empty record", route.ErrMalformed)
	}
	kind, data = record[0], record[1:]
	if kind >= request && kind <= failure {
		var ok bool
		number, ok = prefix.Uvarint(&data)
		if !ok {
			return 0, 0, nil, fmt.Errorf("%w: a record with no number", route.ErrMalformed)
		}
	}
	if len(data) > c.terms.MaxSize() {
		err = fmt.Errorf("%w: %w", route.ErrMalformed, &message.TooLargeError{Size: len(data), Limit: c.terms.MaxSize()})
	}
	return kind, number, data, err
}

func (c *channel) skip() error {
	c.hop.Drop(drop.UnknownFrame)
	return nil
}
