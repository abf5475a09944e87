package mdns

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/hostbridge"
	"github.com/missive/missive/internal/socket/hostwatch"
)

// The times of RFC 6762, sections 6 and 8.3.
const (
	minAnswerDelay = 20 * time.Millisecond // peers spread their answers, so that these do not collide
	maxAnswerDelay = 120 * time.Millisecond
	answerInterval = time.Second // at least, on one link, however many ask
	announcements  = 3           // answers that nobody asked for, after a change
)

// Announce lets the LAN find node until stop is called, which says goodbye. It follows the node's
// addresses and the host's interfaces as they change, and tells each LAN only the addresses there.
//
// It fails if the node listens on no LAN at present, as when it listens only on loopback.
func Announce(node *missive.Node) (stop func(), err error) {
	bridge := hostbridge.Of(node)
	hostChanged, stopWatching := hostwatch.Changes(bridge.Logger())
	a := &announcer{id: node.ID(), listeners: bridge.AnnouncedDirectAddrs, hostChanged: hostChanged, network: newSockets(), logger: bridge.Logger()}
	stopAnnouncing, err := a.start()
	if err != nil {
		stopWatching()
		return nil, fmt.Errorf("cannot announce on the LAN: %w", err)
	}
	return func() {
		stopAnnouncing()
		stopWatching()
	}, nil
}

// An announcer answers for one node. After start, only its own goroutine uses it.
type announcer struct {
	id          peer.ID
	listeners   func() ([]ma.Multiaddr, <-chan struct{})
	hostChanged <-chan struct{}
	network     network
	logger      *slog.Logger

	listenersChanged <-chan struct{}
	responders       map[int]*responder // by the link's index
}

// A responder is the node's record on one link, and when to send it.
type responder struct {
	link      link
	listeners []ma.Multiaddr // the record may hold fewer
	record    record
	sent, due time.Time // due is zero if no answer is wanted
	unasked   int       // announcements still to send
}

func (a *announcer) start() (stop func(), err error) {
	if err := a.refresh(); err != nil {
		a.network.close()
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { a.run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}, nil
}

func (a *announcer) run(ctx context.Context) {
	defer a.network.close()
	for {
		var due <-chan time.Time
		if next := a.sendDue(time.Now()); !next.IsZero() {
			due = time.After(time.Until(next))
		}
		var err error
		select {
		case <-due:
		case p := <-a.network.received():
			if r := a.responders[p.link.Index]; r != nil && r.record.isAskedFor(p.data) {
				r.onQuery(time.Now())
			}
		case <-a.listenersChanged:
			err = a.refresh()
		case <-a.hostChanged:
			err = a.refresh()
		case <-ctx.Done():
			for _, r := range a.responders {
				a.send(r.link, r.record, 0)
			}
			return
		}
		if err != nil {
			a.logger.Debug("not announced on the LAN until the network changes", "error", err)
		}
	}
}

// refresh announces the present addresses on the present links, and withdraws what has changed.
func (a *announcer) refresh() error {
	var listeners []ma.Multiaddr
	listeners, a.listenersChanged = a.listeners()
	before := a.responders
	a.responders = map[int]*responder{}
	links, err := a.network.rejoin()
	if err != nil {
		return err
	}
	for _, l := range links {
		own := listenersOn(l, listeners)
		r := before[l.Index]
		if r != nil && !slices.EqualFunc(r.listeners, own, ma.Multiaddr.Equal) {
			a.send(l, r.record, 0)
			r = nil
		}
		if len(own) == 0 {
			continue
		}
		if r == nil {
			r = &responder{listeners: own}
			r.record, err = newRecord(a.id, own)
			if err != nil {
				return err
			}
			a.logger.Debug("announcing on the LAN", "interface", l.Name, "addrs", r.record.addrs, "left_out", len(own)-len(r.record.addrs))
		}
		r.link, r.unasked = l, announcements
		r.schedule(time.Now())
		a.responders[l.Index] = r
	}
	if len(a.responders) == 0 {
		return whyOnNoLink(listeners)
	}
	return nil
}

// listenersOn returns the listeners to announce on a link, IPv4 first.
func listenersOn(l link, listeners []ma.Multiaddr) []ma.Multiaddr {
	own := slices.DeleteFunc(slices.Clone(listeners), func(addr ma.Multiaddr) bool { return !l.isOwn(addr) || !l.accepts(addr) })
	slices.SortStableFunc(own, func(a, b ma.Multiaddr) int { return a[0].Code() - b[0].Code() })
	return own
}

func whyOnNoLink(listeners []ma.Multiaddr) error {
	switch {
	case len(listeners) == 0:
		return errors.New("the node does not listen")
	case netaddr.AllLoopback(listeners):
		return errors.New("the node listens only on loopback, which no other host reaches; listen on 0.0.0.0")
	}
	return errors.New("the node listens on no interface that has multicast")
}

// sendDue sends the answers whose time has come, and returns when the next is due, or zero.
func (a *announcer) sendDue(now time.Time) (next time.Time) {
	for _, r := range a.responders {
		if !r.due.IsZero() && !now.Before(r.due) {
			a.send(r.link, r.record, ttl)
			r.onSent(now)
		}
		next = wait.Earliest(next, r.due)
	}
	return next
}

func (a *announcer) send(l link, r record, ttl uint32) {
	data, err := r.pack(ttl)
	if err == nil {
		err = a.network.send(l, data)
	}
	if err != nil {
		a.logger.Debug("cannot send an mDNS answer", "error", err)
	}
}

func (r *responder) onQuery(now time.Time) {
	r.schedule(now.Add(minAnswerDelay + rand.N(maxAnswerDelay-minAnswerDelay)))
}

func (r *responder) onSent(now time.Time) {
	r.sent, r.due = now, time.Time{}
	r.unasked = max(r.unasked-1, 0)
	if r.unasked > 0 {
		r.schedule(now.Add(answerInterval << (announcements - 1 - r.unasked)))
	}
}

// schedule has an answer sent by the given time, or as soon after it as the last one allows.
func (r *responder) schedule(at time.Time) {
	r.due = wait.Earliest(r.due, wait.Latest(at, r.sent.Add(answerInterval)))
}
