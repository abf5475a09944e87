package peers

// The life cycle of a dial. Callers share it (connect.go), it may carry their early data
// (early.go), and its goroutine finds addresses and races them (race.go).

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/session"
)

// A dialState says how far a dial has come. Only Table.advance changes it.
//
//	racing ───────┬──▶ negotiating ──▶ established
//	   ▼          │         ▼
//	racing0RTT ───┼──────▶ failed
//	              └──────▶ redundant
type dialState int

const (
	// racing: handshakes are under way. Early data may be added and withdrawn.
	racing dialState = iota
	// racing0RTT: the early data is in each handshake's first packet, so the peer may have it.
	racing0RTT
	// negotiating: a handshake has won, and the early data has been sent on its connection.
	// A peer has at most one dial in this state.
	negotiating
	// established: the connection has become a session.
	established
	// failed: no address worked, the peer refused, or the dial was given up.
	failed
	// redundant: a handshake won, but another connection would do, so this one was closed.
	redundant
)

var dialTransitions = [redundant + 1][]dialState{
	racing:      {racing0RTT, negotiating, failed, redundant},
	racing0RTT:  {negotiating, failed, redundant},
	negotiating: {established, failed},
}

func (s dialState) isRacing() bool { return s < negotiating }
func (s dialState) isDone() bool   { return s > negotiating }

// A dialKind says which addresses a dial tries.
type dialKind int

const (
	anyAddress dialKind = iota // those given, then those in the book, then those that FindPeer finds
	knownOnly                  // those given, then those in the book
	givenOnly                  // those given, which the gater has passed
	additional                 // those given, for a peer that has a session already; see DialAnother
)

// noLookUpKey marks the context of a givenOnly dial, so that FindPeer is not asked about a relay on its way.
type noLookUpKey struct{}

// A target is what a dial is for. Callers with equal targets share one dial.
type target struct {
	peer.AddrInfo
	kind dialKind
}

// A dial is one attempt to get a session. The table's lock guards it.
type dial struct {
	peer    *record
	to      target
	wouldDo func(session.Session) bool // says which sessions make the dial redundant
	cancel  context.CancelCauseFunc    // stops the race

	state   dialState
	err     error // why it failed
	waiters int
	early   []earlyItem
	// background is set if it goes on without waiters, for a call that could not wait.
	background bool
	// cautious is set if nothing may be sent until the peer has answered; see Table.PeerIsClosing.
	cautious bool
}

var errRedundant = errors.New("already connected")

// start adds a dial to its peer, and begins the race. Until that is won, ctx can fail the dial.
func (t *Table) start(ctx context.Context, d *dial) {
	need := session.Secured
	need.Peer = d.peer.id
	d.cautious = t.mayBeClosing(d.peer.id)
	if d.cautious {
		d.early = nil // it stays with its caller
	}
	need.Options = t.zeroRTTOptions(d)
	if need.Options != nil {
		d.early[0].waiter.zeroRTT = true
		t.advance(d, racing0RTT, nil)
	}
	ctx, d.cancel = context.WithCancelCause(ctx)
	d.peer.dials = append(d.peer.dials, d)
	t.dialing.Go(func() {
		defer d.cancel(nil)
		err := t.search(ctx, d, need)
		t.mu.Lock()
		defer t.mu.Unlock()
		t.stopRace(d, err)
	})
}

// stopRace fails a dial, unless a handshake has already won. It needs the lock.
func (t *Table) stopRace(d *dial, cause error) {
	if d.state.isRacing() {
		t.advance(d, failed, cause)
	}
}

// win takes the lock and ends the race. It returns the early data that the winning connection
// must send, or errRedundant if that is to be closed. Callers of early data that is dropped
// here send it themselves, once there is a session.
func (t *Table) win(d *dial, raced []ma.Multiaddr, takesEarlyData bool) ([]*session.EarlyData, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := d.peer
	if !d.state.isRacing() {
		return nil, errRedundant
	}
	// A libp2p peer uses its newest connection at once, so a punched one is retired in good order.
	mayBeInUse := d.to.kind == additional && p.current() != nil && p.current().Identity().Libp2p
	if p.negotiating() != nil || slices.ContainsFunc(p.usable, d.wouldDo) && !mayBeInUse {
		t.advance(d, redundant, errRedundant)
		return nil, errRedundant
	}
	// If the peer has a session, the same channels may be opening on that.
	if !takesEarlyData || d.state == racing && p.current() != nil {
		d.early = nil
	}
	if d.to.kind != additional {
		p.give(raced)
	}
	t.advance(d, negotiating, nil)
	return d.earlyData(), nil
}

// advance makes a transition, with all its effects. One that is not in the diagram is ignored:
// the report of a connection's failure may come after its dial is done. It needs the lock.
func (t *Table) advance(d *dial, next dialState, cause error) {
	previous, p := d.state, d.peer
	if !slices.Contains(dialTransitions[previous], next) {
		return
	}
	d.state = next
	d.err = cause
	p.changed.Broadcast()
	if !next.isDone() {
		return
	}
	if previous.isRacing() {
		d.early = nil // it stays with its callers
	}
	if next == established {
		t.history.closing.Remove(p.id)
		t.handOverEarlyData(d)
	} else {
		d.cancel(cause)
		t.doubtEarlyData(d)
	}
	if next == failed && d.background {
		t.history.unreachable.Add(p.id, failedDial{cause, time.Now()})
	}
	p.dials = without(p.dials, d)
	t.prune(p)
}

// findDial returns the first of the peer's dials that matches, or nil.
func (p *record) findDial(matches func(*dial) bool) *dial {
	if i := slices.IndexFunc(p.dials, matches); i >= 0 {
		return p.dials[i]
	}
	return nil
}

// negotiating returns the peer's dial in that state, or nil.
func (p *record) negotiating() *dial {
	return p.findDial(func(d *dial) bool { return d.state == negotiating })
}
