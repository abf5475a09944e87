package chaos

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

// A plan is all that a seed decides before the run. Each plan leaves out some calls and
// faults, for one can hide what another would show: a Disconnect ends a leaked handler.
type plan struct {
	seed      uint64
	style     style
	transport transport
	layout    layout
	link      missivetest.Link // on real sockets only its Loss counts
	limits    missive.Limits
	duration  time.Duration

	callers [2]int // on each side
	steps   int    // of each caller, at most
	actions []action
	modes   []mode
	tasks   []task
	large   bool
	faults  []fault
	// upsets are what the fault of that name chooses from.
	upsets []upset
	// nested is how many requests that call back are made at once, on the healed network.
	nested int
}

type style string

const (
	mixed    style = "mixed"
	redials  style = "redials"  // few callers, whose deadlines fall as handshakes end
	stampede style = "stampede" // thousands of requests time out together
	churn    style = "churn"    // requests time out, for long, on one lossy connection
	roaming  style = "roaming"  // only paths fail, so no call may
)

type transport struct {
	name   string
	listen []string // what follows the IP address, with a verb for the port
	muxers []missive.Muxer
}

var (
	simulatedTransports = []transport{
		{"UDP", []string{"/udp/%d/noise"}, nil},
		{"UDP and TCP", []string{"/udp/%d/noise", "/tcp/%d"}, nil},
		{"TCP", []string{"/tcp/%d"}, []missive.Muxer{missive.Multigram}},
		{"TCP with yamux", []string{"/tcp/%d"}, []missive.Muxer{missive.Yamux}},
		{"TCP with mplex", []string{"/tcp/%d"}, []missive.Muxer{missive.Mplex}},
		// The dialer waits a round trip for the choice, after its first messages have left.
		{"TCP with a choice", []string{"/tcp/%d"}, []missive.Muxer{missive.Yamux, missive.Multigram}},
	}
	realTransports = append([]transport{
		{"QUIC", []string{"/udp/%d/quic-v1"}, nil},
		{"WebSocket", []string{"/tcp/%d/ws"}, nil},
	}, simulatedTransports...)
)

type action string

const (
	doSend       action = "send"
	doBurst      action = "burst"
	doRequest    action = "request"
	doStream     action = "stream"
	doChannel    action = "channel"
	doFlush      action = "flush"
	doDisconnect action = "disconnect"
	doRedial     action = "redial"
	doReplace    action = "replace"
	doRemove     action = "remove"
)

type fault string

const (
	lossy     fault = "loss"
	partition fault = "partition"
	restart   fault = "restart"
	crash     fault = "crash"
	upsets    fault = "upsets"
)

const (
	defaultRequests = 1024
	heavyEvery      = 64 // seeds, of which one is a stampede and one a churn
)

func newPlan(seed uint64, realTime bool) plan {
	r := newDice(seed, 0)
	p := plan{seed: seed, style: mixed, transport: pick(r, simulatedTransports...)}
	p.link = missivetest.Link{Seed: seed, Delay: time.Duration(pick(r, 2, 10, 10, 40)) * time.Millisecond}
	p.duration = time.Duration(pick(r, 2, 10, 60)) * time.Second
	p.limits = missive.Limits{
		PeerTimeout:  time.Duration(pick(r, 1, 3, 20)) * time.Second,
		CloseTimeout: time.Duration(pick(r, 50, 500, 5000)) * time.Millisecond,
		IdleTimeout:  time.Duration(pick(r, 1, 120, 120)) * time.Second,
	}
	switch {
	case seed%heavyEvery == 1:
		p.planStampede(r)
	case seed%heavyEvery == 2:
		p.planChurn(r)
	case seed%3 == 0 && !realTime:
		p.planRoaming(r)
	case r.IntN(5) == 0:
		p.planRedials(r)
	default:
		p.planMixed(r)
	}
	if (p.style == mixed || p.style == redials) && !realTime && r.IntN(2) == 0 {
		p.planPaths(r)
		p.faults = append(p.faults, upsets, upsets)
	}
	if realTime {
		p.duration = 5 * time.Second
		if p.style != churn {
			// In turn, so that a short run has each, and shifted from one round to the next.
			p.transport = realTransports[(seed+seed/heavyEvery)%uint64(len(realTransports))]
			p.duration = 1500 * time.Millisecond
		}
		p.link = missivetest.Link{Seed: seed, Loss: p.link.Loss}
		p.limits.PeerTimeout = min(p.limits.PeerTimeout, 3*time.Second)
		p.limits.CloseTimeout = min(p.limits.CloseTimeout, 500*time.Millisecond)
		p.limits.HandshakeTimeout = 3 * time.Second
	}
	return p
}

func (p *plan) planMixed(r dice) {
	p.callers, p.steps = [2]int{pick(r, 2, 8, 24), pick(r, 0, 2, 8, 24)}, 30
	p.actions = append(some(r, doBurst, doRequest, doStream, doFlush, doReplace), doSend, doRequest)
	p.actions = append(slices.Repeat(p.actions, pick(r, 2, 10)), some(r, doDisconnect, doRedial, doRemove)...)
	p.modes = append(some(r, unordered, unreliable, datagram, replaySafe), ordered, ordered)
	p.tasks = append(some(r, dawdle, fail, wait, callBack), answer, answer)
	p.tasks = append(slices.Repeat(p.tasks, 5), some(r, meddle)...)
	p.large = r.IntN(3) == 0
	p.faults = some(r, lossy, partition, restart, crash)
	p.planLink(r)
	p.nested = 8
	if r.IntN(3) == 0 {
		p.limits.Requests, p.limits.Channels = pick(r, 4, 16), pick(r, 0, 8, 32)
		p.limits.PeerBuffer = pick(r, 0, 4*maxSize)
		p.limits.NodeBuffer = pick(r, 0, 2*p.limits.PeerBuffer)
		p.nested = 3 * p.limits.Requests
	}
}

func (p *plan) planLink(r dice) {
	if r.IntN(2) == 0 {
		p.link.Jitter, p.link.Loss = p.link.Delay/2, pick(r, 0, 0.02, 0.1)
		p.link.Repeat, p.link.Reorder = pick(r, 0, 0.05), pick(r, 0, 0.05)
		p.link.BitsPerSecond = pick(r, 0, 20_000_000)
	}
}

// planPaths gives the peers several ways to each other, and chooses what goes wrong with those.
func (p *plan) planPaths(r dice) {
	all := []string{"/udp/%d/noise", "/udp/1%d/quic-v1", "/tcp/%d", "/tcp/1%d/ws"}
	listen := distinct(append(some(r, slices.Clone(all)...), pick(r, all...)))
	muxers := pick(r, nil, nil, []missive.Muxer{missive.Multigram}, []missive.Muxer{missive.Yamux})
	p.transport = transport{strings.ReplaceAll(fmt.Sprint(listen, muxers), "%d", "4001"), listen, muxers}
	p.layout.relay = r.IntN(2) == 0
	for side := range p.layout.nats {
		if p.layout.relay && r.IntN(2) == 0 {
			p.layout.nats[side] = new(pick(r, missivetest.FullCone, missivetest.PortRestricted, missivetest.PortRestricted, missivetest.Symmetric))
		}
	}
	p.layout.hidesChanges = r.IntN(3) == 0
	p.upsets = append(some(r, slices.Clone(allUpsets)...), pick(r, allUpsets...))
}

func (p *plan) planRoaming(r dice) {
	p.style = roaming
	p.planPaths(r)
	p.planLink(r)
	p.link.Loss = min(p.link.Loss, 0.02)
	timeout := time.Duration(pick(r, 10, 20)) * time.Second
	p.limits = missive.Limits{PeerTimeout: timeout, HandshakeTimeout: 2 * timeout, CloseTimeout: 5 * time.Second, IdleTimeout: time.Hour}
	p.duration = time.Duration(pick(r, 10, 30, 60)) * time.Second
	p.callers, p.steps = [2]int{pick(r, 1, 2, 6), pick(r, 0, 1, 2, 6)}, 40
	p.actions = append(some(r, doSend, doBurst, doRequest, doStream, doChannel, doFlush), pick(r, doSend, doRequest, doStream, doChannel))
	p.modes = append(some(r, unordered, unreliable, datagram, replaySafe, urgent, backseat, redundant, expiring), ordered)
	p.tasks = append(some(r, dawdle, callBack), answer, answer)
	p.large = r.IntN(3) == 0
}

func (p *plan) planRedials(r dice) {
	p.style = redials
	p.callers, p.steps = [2]int{pick(r, 1, 1, 3), pick(r, 0, 0, 1)}, 40
	p.actions = append(some(r, doSend, doFlush), doRedial, doRedial)
	p.modes = append(some(r, unordered), ordered)
	p.tasks = []task{answer, wait}
	p.faults = some(r, partition)
}

func (p *plan) planStampede(r dice) {
	p.style = stampede
	p.callers, p.steps = [2]int{6000, 0}, 1
	p.modes, p.tasks = []mode{ordered}, []task{wait}
	p.limits.Requests = pick(r, 0, 16)
	p.limits.IdleTimeout = 0
	p.nested = defaultRequests + 76
}

// planChurn has many callers, whose cancellations congest the link and overtake requests
// by the thousand, or few, whose cancellations overtake only what is lost.
func (p *plan) planChurn(r dice) {
	p.style, p.transport = churn, simulatedTransports[0]
	p.callers, p.link.Loss = [2]int{200, 0}, 0.02
	if p.seed/heavyEvery%2 == 1 {
		p.callers, p.link.Loss = [2]int{30, 0}, 0.05
	}
	p.steps, p.duration, p.link.Delay = 16000/p.callers[0], 30*time.Second, 20*time.Millisecond
	p.modes, p.tasks = []mode{pick(r, ordered, unordered)}, []task{answer, answer, answer, wait}
	p.limits.IdleTimeout = 0
}

func (p plan) String() string {
	return fmt.Sprintf("for %v, callers %v\nactions %v, modes %q, tasks %q, large %t, faults %v, upsets %q\nlink %+v\nlimits %+v",
		p.duration, p.callers,
		distinct(p.actions), distinct(p.modes), distinct(p.tasks), p.large, p.faults, distinct(p.upsets), p.link, p.limits)
}

// dice are one goroutine's source of chance.
type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

func (r dice) upTo(d time.Duration) time.Duration { return time.Duration(r.Int64N(int64(d) + 1)) }

func pick[T any](r dice, from ...T) T { return from[r.IntN(len(from))] }

// some keeps each with an even chance.
func some[T any](r dice, from ...T) []T {
	return slices.DeleteFunc(from, func(T) bool { return r.IntN(2) == 0 })
}

func distinct[T cmp.Ordered](all []T) []T { return slices.Compact(slices.Sorted(slices.Values(all))) }
