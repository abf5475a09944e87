// Package bond lets a session's channels outlive its connections, which it calls paths.
//
// A channel's layers lie on the bond, and not on any path. Each frame that they send leaves by a
// leg: a channel of the muxer of the path in use. To those layers a change of path is only loss
// and reordering, which they mend already. So the ends need not agree on what has arrived, or
// even on the path.
//
//	pack · credit · order · retransmit     the channel's layers    (channel.go)
//	        ┌───────┴───────┐
//	       leg             leg             one on each path used   (leg.go)
//	    multigram     QUIC's streams       each path's own muxer   (path.go)
//
// Paths are watched (health.go) and chosen (choose.go), with signals of their own (signal.go).
// Dialling is left to the owner. Everything runs under one lock, which the paths share.
package bond

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/layer/conn/path"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/route"
)

// MaxPaths is how many paths a bond has at most.
const MaxPaths = 5

// errUnneeded closes a path, and not its bond.
var errUnneeded = fmt.Errorf("%w: another path serves", route.ErrClosed)

// An Owner is the session that uses a bond. It is the endpoint of the bond's chain, and passes
// on its Tick and its Close.
type Owner interface {
	route.Endpoint
	multiplex.Owner
	route.Confirmer
	// Expects reports whether the peer may have something to send, though we have not.
	Expects() bool
	// Calls returns how many requests wait for a reply.
	Calls() int
	// Moved says that Current has changed. If the former path has failed, cause says how.
	Moved(cause error)
	// Seek asks for another path, and reports whether one with datagrams may yet be found. It is
	// called again and again while the want lasts.
	Seek(Want) bool
	// Failed records that a path was left for a failure, and Failures says how often of late.
	Failed(Info)
	Failures(Info) int
}

// Config describes a bond.
type Config struct {
	// Side is multiplex.ByResponder at the end that accepted the session. The other end leads:
	// it alone moves to a better path, and closes those that are not needed.
	Side multiplex.ID
	// NextID returns an id that no channel of the session's has, or will have.
	NextID func() multiplex.ID
	// Timeout is how long the bond lasts when no path works.
	Timeout time.Duration
}

// A mobility is what is known of the peer.
//
//	unknown ──▶ fixed | mobile
type mobility uint8

const (
	unknown mobility = iota
	fixed            // the bond ends with its first path
	mobile
)

// A Bond is the paths of one session, and the channels that use them.
type Bond struct {
	config     Config
	owner      Owner
	hop        *route.Hop
	mobility   mobility
	extensions path.Extensions
	err        error // why it has ended

	paths   []*Path
	current *Path // nil while there is none
	latest  *Path // current, or else the last that was
	joined  bool  // there has been more than one
	choice

	channels   map[multiplex.ID]*Channel
	used       multiplex.Used
	arrival    *arrival // while the owner handles its header
	unanswered int      // our channels that the peer has yet to accept
	heard      bool     // the peer has sent or acknowledged something on a channel

	health
	saidGoodbye, peerSaidGoodbye bool
	dueAt, alarmAt               time.Time
}

// New returns a bond whose first path is a chain that ends in a muxer.
func New(chain *route.Chain, owner Owner, config Config) *Bond {
	b := &Bond{config: config, owner: owner, channels: map[multiplex.ID]*Channel{}}
	b.hop = chain.Bond(owner)
	route.PathKey.Set(b.hop.Conn().Context(), b)
	b.current = b.addPath(chain)
	b.current.state = Ready
	b.latest = b.current
	b.startTraffic()
	return b
}

// Hop returns the owner's hop, whose deadline is the bond's to set.
func (b *Bond) Hop() *route.Hop { return b.hop }

// SetMobile says whether the peer can use more than one path.
func (b *Bond) SetMobile(isMobile bool) {
	b.mobility = fixed
	if isMobile {
		b.mobility = mobile
		b.wake()
	}
}

// IsMobile reports whether the peer is known to take more paths.
func (b *Bond) IsMobile() bool { return b.mobility == mobile }

// HasHeard reports whether the peer has sent or acknowledged anything on a channel.
func (b *Bond) HasHeard() bool { return b.heard }

// Current returns the path in use, or nil. Latest returns the last that was, if there is none.
func (b *Bond) Current() *Path { return b.current }

// Latest is described with Current.
func (b *Bond) Latest() *Path { return b.latest }

func (b *Bond) leads() bool { return b.config.Side != multiplex.ByResponder }

func (b *Bond) isOurs(id multiplex.ID) bool { return id&multiplex.ByResponder == b.config.Side }

// Add makes a path of a chain that ends in a muxer, and whose connection has joined the bond's.
// Answered says that the peer has just answered on it.
func (b *Bond) Add(chain *route.Chain, answered bool) error {
	if b.err != nil {
		return b.err
	}
	if missing := b.hop.Context().Provided() &^ chain.Context().Provided() &^ carrierProps; missing != 0 {
		return fmt.Errorf("%w: the session's first connection was %v, and this is not", fault.ErrGuarantees, missing)
	}
	if len(b.paths) == MaxPaths {
		b.leastUseful().close()
	}
	b.joined = true
	p := b.addPath(chain)
	if answered {
		p.onAnswer()
	}
	if b.current == nil {
		b.move(p, Failover, b.downCause)
	}
	b.soon()
	return nil
}

// KeepOnlyNewest closes all paths but the one that was added last.
func (b *Bond) KeepOnlyNewest() {
	newest := b.paths[len(b.paths)-1]
	if b.current != newest {
		b.move(newest, Failover, route.ErrTimeout)
	}
	for len(b.paths) > 1 {
		b.paths[0].close()
	}
}

// onPathEnded follows the end of a path's connection, unless it was not needed.
func (b *Bond) onPathEnded(p *Path, cause error) {
	b.remove(p)
	switch {
	case b.err != nil:
	case b.endsWith(p, cause):
		b.Close(cause)
	case p == b.current:
		b.markDown(p, cause)
		b.disowned = b.disowned || p.class.HasDatagrams() && errors.Is(cause, route.ErrPeerClosed)
		b.move(b.bestOf(func(*Path) bool { return true }), Failover, cause)
		b.soon()
	}
}

// endsWith reports whether the end of a path is the bond's too.
func (b *Bond) endsWith(p *Path, cause error) bool {
	switch {
	case b.mobility != mobile || !b.hop.Conn().Proven():
		return true
	case errors.Is(cause, fault.ErrTampered):
		return false
	case errors.Is(cause, route.ErrMalformed):
		return true
	case p != b.current:
		return false
	case b.peerSaidGoodbye:
		return true
	case p.hop.Conn().Lost() && p.class == Relayed: // the limit that it may have reached is the relay's
		return false
	case errors.Is(cause, route.ErrLimit):
		return true
	case p.class.HasDatagrams() && !b.joined && errors.Is(cause, route.ErrPeerClosed):
		// Only the peer can have said so, and it has had no other path to prefer. Unless it refuses,
		// because it has the session on a path that we have yet to hear of.
		refusal, refused := errors.AsType[*fault.StatusError](cause)
		return !refused || refusal.Status != pb.ConnectionResponse_ERR_NO_SESSION.String()
	case errors.Is(cause, route.ErrTimeout):
		return !b.workedLately() && !slices.ContainsFunc(b.paths, (*Path).mayWork)
	}
	_, isNetwork := errors.AsType[net.Error](cause)
	return !isNetwork && !p.hop.Conn().Lost() && !errors.Is(cause, route.ErrPeerClosed)
}

func (b *Bond) remove(p *Path) {
	b.paths = slices.DeleteFunc(b.paths, func(other *Path) bool { return other == p })
	if b.previous == p {
		b.previous = nil
	}
}

// Drain waits, with the lock released, until the peer has what the paths write in the
// background. After it they send no more.
func (b *Bond) Drain(ctx context.Context) {
	b.sayGoodbye()
	for _, p := range slices.Clone(b.paths) {
		if drainer, ok := p.muxer.(multiplex.Drainer); ok && p.state != Failing && p.hop.Chain().Err() == nil {
			drainer.Drain(ctx)
		}
	}
}

// Close ends the bond. Its paths go first, so that what is ready to leave still does.
func (b *Bond) Close(cause error) {
	if b.err != nil {
		return
	}
	b.sayGoodbye()
	b.err = cause
	for _, p := range b.paths {
		p.hop.Chain().Close(cause)
	}
	b.hop.Chain().Close(cause)
}

// SetAlarm has Tick report true at t.
func (b *Bond) SetAlarm(t time.Time) {
	b.alarmAt = t
	b.arm()
}

// Tick is for the deadline of the bond's hop. It reports whether the alarm is due.
func (b *Bond) Tick() (alarm bool) {
	now := b.hop.Now()
	if !b.dueAt.IsZero() && !now.Before(b.dueAt) {
		b.dueAt = time.Time{}
		if b.mobility == mobile && b.hop.Conn().Proven() {
			b.review(now)
		}
	}
	alarm = !b.alarmAt.IsZero() && !now.Before(b.alarmAt)
	if alarm {
		b.alarmAt = time.Time{}
	}
	b.arm()
	return alarm
}

func (b *Bond) arm() { b.hop.SetDeadline(wait.Earliest(b.dueAt, b.alarmAt)) }

// reviewBy asks for a review no later than t.
func (b *Bond) reviewBy(t time.Time) {
	if b.mobility == mobile && b.err == nil && (b.dueAt.IsZero() || t.Before(b.dueAt)) {
		b.dueAt = t
		b.arm()
	}
}

// soon asks for a review once the lock is released. Nothing may be sent from inside a receipt.
func (b *Bond) soon() { b.reviewBy(b.hop.Now()) }

func (b *Bond) wake() { b.reviewBy(b.hop.Now().Add(reviewEvery)) }

// Stats implements route.Path, for the latest path.
func (b *Bond) Stats() route.PathStats { return b.latest.Stats() }
