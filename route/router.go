package route

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/base/mail"
	"github.com/missive/missive/internal/base/work"
	"github.com/missive/missive/message"
)

// Config is what a router is made from.
type Config struct {
	// Transports are asked in order whether they handle an address.
	Transports []Transport
	// Layers are what chains are planned from: at most 64, in any order.
	Layers []Layer
	Limits Limits
	// QuickLayers says that no layer or endpoint takes long over a datagram, once its connection's
	// handshake has ended. A [Dispatcher] may then pass datagrams up on the transport's reader. Otherwise
	// it hands them all to other goroutines, so that one connection cannot hold up the rest.
	QuickLayers bool
	// Accept, if set, is asked about each connection that a listener gets, and its error closes that. It
	// comes before any layer's handshake; but over datagrams, whose source may be forged, just before the
	// listener's Ready. It must be quick, and must not call the router.
	Accept func(local, remote ma.Multiaddr) error
	// Origins, if there are any, are the only web pages that may connect; see [Port.RefusesOrigin].
	Origins []string
}

// Limits bound what peers can make a router spend. Zero means the default.
// A source is an IPv4 address or an IPv6 /64.
type Limits struct {
	// Conns and ConnsPerSource bound accepted connections: 16,384 and 8,192.
	Conns, ConnsPerSource int
	// Handshakes and HandshakesPerSource are the slots for those not yet proven: 1,024 and
	// 256. A handshake keeps its slot for a tenth of HandshakeTimeout at most, and then goes on
	// without one. Eight times as many may wait for a slot.
	Handshakes, HandshakesPerSource int
	// HandshakeTimeout bounds an attempt to connect, in either role: 10 s.
	HandshakeTimeout time.Duration
	// PeerBuffer and NodeBuffer bound the bytes buffered in each direction, for one
	// connection and for all: 128 MiB and 1 GiB.
	PeerBuffer, NodeBuffer int
}

func (l Limits) withDefaults() Limits {
	return Limits{
		Conns:               cmp.Or(l.Conns, 16384),
		ConnsPerSource:      cmp.Or(l.ConnsPerSource, 8192),
		Handshakes:          cmp.Or(l.Handshakes, 1024),
		HandshakesPerSource: cmp.Or(l.HandshakesPerSource, 256),
		HandshakeTimeout:    cmp.Or(l.HandshakeTimeout, 10*time.Second),
		PeerBuffer:          cmp.Or(l.PeerBuffer, 128<<20),
		NodeBuffer:          cmp.Or(l.NodeBuffer, 1<<30),
	}
}

// A Router owns transports and layers, and the connections made of them.
type Router struct {
	transports []*transport
	planner    planner
	sorter     Sorter
	finder     finder // nil unless the sorter is one
	limits     Limits
	mayAccept  func(local, remote ma.Multiaddr) error // or nil
	origins    []string
	born       time.Time
	workers    work.Pool // write, and empty mailboxes
	ctx        context.Context
	cancel     context.CancelFunc
	open       sync.WaitGroup // connections that have not released their transport

	memory *budget.Node

	quickLayers bool
	otherCores  int // besides a reader's
	mail        *mail.Office[*Port]
	turns       turns

	mu       sync.Mutex // taken after a connection's lock
	closed   bool
	draining bool // it accepts no more
	conns    map[*Conn]struct{}
	accepted acceptTable
	drops    map[string]uint64
}

type transport struct {
	Transport
	spec   Spec
	dialer *Port // receives on sockets that only dial

	mu    sync.RWMutex
	flows map[flowKey][]*Conn // the datagram connections that are found by their addresses
	// unsorted holds the addresses of listeners that do not use the Sorter. No connection
	// that is dialled from such a socket can be found by it.
	unsorted []ma.Multiaddr
	dials    map[*attempt]struct{}
}

// New returns a router, which from then on owns the transports.
func New(config Config) (*Router, error) {
	l := config.Limits
	if min(l.Conns, l.ConnsPerSource, l.Handshakes, l.HandshakesPerSource, l.PeerBuffer, l.NodeBuffer) < 0 || l.HandshakeTimeout < 0 {
		return nil, fmt.Errorf("a limit is negative: %+v", l)
	}
	origins, err := parseOrigins(config.Origins)
	if err != nil {
		return nil, err
	}
	r := &Router{origins: origins, limits: l.withDefaults(), born: time.Now().Add(-time.Nanosecond), conns: map[*Conn]struct{}{}, drops: map[string]uint64{}}
	r.accepted = acceptTable{limits: &r.limits, sources: map[netip.Prefix]*source{}, flows: map[flowKey]*waiter{}}
	r.memory = budget.NewNode(r.limits.NodeBuffer, r.limits.PeerBuffer, r.limits.Conns)
	r.quickLayers, r.mayAccept = config.QuickLayers, config.Accept
	r.otherCores = runtime.GOMAXPROCS(0) - 1
	r.mail = mail.NewOffice(&r.workers, func(p *Port, batch []*message.Message) { p.Receive(batch...) })
	r.turns.init()
	if err := r.planner.init(config.Layers); err != nil {
		return nil, err
	}
	for _, l := range r.planner.layers {
		if sorter, ok := l.Layer.(Sorter); ok {
			if r.sorter != nil {
				return nil, fmt.Errorf("layer %s: only one layer can sort datagrams", l.spec.Name)
			}
			r.sorter = sorter
			r.finder, _ = sorter.(finder)
		}
	}
	for _, t := range config.Transports {
		entry := &transport{Transport: t, spec: t.Spec(), flows: map[flowKey][]*Conn{}, dials: map[*attempt]struct{}{}}
		entry.dialer = &Port{router: r, transport: entry}
		r.transports = append(r.transports, entry)
	}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r, nil
}

// Limits returns the router's limits, with the defaults filled in.
func (r *Router) Limits() Limits { return r.limits }

// Plan returns the chain that Dial would build to addr, lowest first, and builds nothing.
func (r *Router) Plan(addr ma.Multiaddr, need Need) ([]Step, error) {
	t, _, need, err := r.transportFor(addr, need)
	if err != nil {
		return nil, err
	}
	plan, err := r.planOver(t, need)
	if err != nil {
		return nil, err
	}
	has := t.spec.Provides
	steps := []Step{{t.spec.Name, has}}
	for _, l := range plan {
		above := l.spec.above(has)
		steps, has = append(steps, Step{l.spec.Name, above &^ has}), above
	}
	return steps, nil
}

func (r *Router) planOver(t *transport, need Need) ([]*layer, error) {
	return r.planner.plan(carrier{name: t.spec.Name, has: t.spec.Provides}, need)
}

// Listen accepts connections at addr until the router closes. Each gets the chain
// that gives need, and then ready is called. Listen returns the bound address.
func (r *Router) Listen(addr ma.Multiaddr, need Need, ready Ready) (ma.Multiaddr, error) {
	t, addr, need, err := r.transportFor(addr, need)
	if err != nil {
		return nil, err
	}
	plan, err := r.planOver(t, need)
	if err != nil {
		return nil, err
	}
	if t.spec.Datagram {
		ready = r.checkingAccept(ready)
	}
	port := &Port{router: r, transport: t, need: need, ready: ready, sorted: sorts(plan), limited: slices.ContainsFunc(plan, isSorter)}
	if len(plan) > 0 {
		port.refusal = plan[0].spec.Refusal
	}
	bound, err := t.Listen(addr, port)
	if err == nil && t.spec.Datagram && !port.sorted {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.unsorted = append(t.unsorted, bound)
	}
	return bound, err
}

// isUnsorted reports whether a listener that does not use the Sorter has the local address.
func (t *transport) isUnsorted(local ma.Multiaddr) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.ContainsFunc(t.unsorted, local.Equal)
}

// sorts reports whether a chain's lowest layer is the Sorter.
func sorts(plan []*layer) bool { return len(plan) > 0 && isSorter(plan[0]) }

func isSorter(l *layer) bool {
	_, ok := l.Layer.(Sorter)
	return ok
}

// Drop counts something discarded outside any connection.
func (r *Router) Drop(reason string) { r.dropMany(reason, 1) }

func (r *Router) dropMany(reason string, n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.drops[reason] += uint64(n)
}

// Drops returns how much has been discarded, by reason, on all connections and outside them.
func (r *Router) Drops() map[string]uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.drops)
}

// Close ends every connection and closes the transports.
func (r *Router) Close() error {
	r.mu.Lock()
	again := r.closed
	r.closed = true
	conns := slices.Collect(maps.Keys(r.conns))
	r.mu.Unlock()
	if again {
		return nil
	}
	r.cancel()
	for _, c := range conns {
		c.fail(ErrClosed)
	}
	r.open.Wait()
	var errs []error
	for _, t := range r.transports {
		errs = append(errs, t.Close())
	}
	r.mail.Wait()
	r.workers.Close()
	return errors.Join(errs...)
}
