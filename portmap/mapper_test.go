package portmap

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	ma "github.com/multiformats/go-multiaddr"
)

var (
	homeRoute  = route{netip.MustParseAddr("10.0.1.2"), netip.MustParseAddr("10.0.1.1")}
	errRefused = errors.New("refused")
)

// A world is a host and its router, in memory.
type world struct {
	*testing.T
	changed chan struct{}

	mu        sync.Mutex
	route     route
	listeners []string // each follows the host's address
	published []ma.Multiaddr
	changes   int

	ip       string
	silent   bool
	delay    time.Duration // of an answer to forward
	maxLease time.Duration
	shift    uint16 // from the wanted port to the one granted
	refuse   string // a network
	expiries map[port]time.Time
	searches int
	removals int
}

func inWorld(t *testing.T, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		test(&world{
			T: t, changed: make(chan struct{}), route: homeRoute, listeners: []string{"udp/4001/noise", "tcp/4001"},
			ip: "192.0.2.1", maxLease: lease, expiries: map[port]time.Time{},
		})
	})
}

func (w *world) set(change func()) {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *world) find(ctx context.Context, _ route) (gateway, error) {
	w.mu.Lock()
	w.searches++
	silent := w.silent
	w.mu.Unlock()
	if !silent {
		return w, nil
	}
	select {
	case <-ctx.Done():
	case <-time.After(time.Second):
	}
	return nil, errNotSpoken
}

func (w *world) externalIP() (netip.Addr, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.silent {
		return netip.Addr{}, errNoAnswer
	}
	return netip.MustParseAddr(w.ip), nil
}

func (w *world) forward(p port, wanted uint16) (mapping, error) {
	time.Sleep(w.delay)
	w.mu.Lock()
	defer w.mu.Unlock()
	if strings.Contains(w.refuse, p.network) {
		return mapping{}, errRefused
	}
	if _, renewed := w.expiries[p]; !renewed {
		wanted += w.shift
	}
	w.expiries[p] = time.Now().Add(w.maxLease)
	return mapping{wanted, w.maxLease}, nil
}

func (w *world) remove(p port, _ mapping) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.removals++
	if w.silent {
		return errNoAnswer
	}
	delete(w.expiries, p)
	return nil
}

// start maps the host's ports, by the given protocols and then by the world's own.
func (w *world) start(ctx context.Context, first ...protocol) (stop func(), err error) {
	m := &mapper{
		hostChanged: w.changed, protocols: append(first, protocol{"world", w.find}), logger: slog.New(slog.DiscardHandler),
		listeners: func() (addrs []ma.Multiaddr, _ <-chan struct{}) {
			w.mu.Lock()
			defer w.mu.Unlock()
			for _, listener := range w.listeners {
				addrs = append(addrs, ma.StringCast("/ip4/127.0.0.1/"+listener), ma.StringCast(fmt.Sprintf("/ip4/%s/%s", w.route.local, listener)))
			}
			return addrs, nil
		},
		defaultRoute: func() (route, error) {
			w.mu.Lock()
			defer w.mu.Unlock()
			return w.route, nil
		},
		publish: func(addrs []ma.Multiaddr) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.published = addrs
			w.changes++
		},
	}
	return m.start(ctx)
}

func (w *world) mustStart(first ...protocol) (stop func()) {
	w.Helper()
	ctx, cancel := context.WithCancel(w.Context())
	defer cancel() // it bounds only the first answer
	stop, err := w.start(ctx, first...)
	if err != nil {
		w.Fatal(err)
	}
	w.Cleanup(stop)
	return stop
}

// want checks the node's external addresses, and how many mappings are alive at the router.
func (w *world) want(mappings int, addrs string) {
	w.Helper()
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	alive := 0
	for _, expiry := range w.expiries {
		if time.Now().Before(expiry) {
			alive++
		}
	}
	if got := fmt.Sprint(w.published); alive != mappings || got != "["+addrs+"]" {
		w.Fatalf("%d mappings and %s, want %d and [%s]", alive, got, mappings, addrs)
	}
}

const both = "/ip4/192.0.2.1/udp/4001/noise /ip4/192.0.2.1/tcp/4001"

func TestEachPortIsMappedOnceAndRemovedAtTheEnd(t *testing.T) {
	inWorld(t, func(w *world) {
		w.listeners, w.shift = []string{"udp/1/noise", "udp/1/quic-v1", "tcp/1", "tcp/2/ws"}, 10
		stop := w.mustStart()
		time.Sleep(time.Hour)
		w.want(3, "/ip4/192.0.2.1/udp/11/noise /ip4/192.0.2.1/udp/11/quic-v1 /ip4/192.0.2.1/tcp/11 /ip4/192.0.2.1/tcp/12/ws")
		stop()
		w.want(0, "")
	})
}

func TestALeaseNeverLapses(t *testing.T) {
	for _, granted := range []time.Duration{lease, 5 * time.Second} {
		inWorld(t, func(w *world) {
			w.maxLease = granted
			w.mustStart()
			for range 2 * lease / time.Second {
				time.Sleep(time.Second)
				w.want(2, both)
			}
			if w.changes != 1 || w.searches != 1 {
				w.Errorf("%d changes of address and %d searches", w.changes, w.searches)
			}
		})
	}
}

func TestTheGatewayRestarts(t *testing.T) {
	inWorld(t, func(w *world) {
		w.mustStart()
		w.set(func() { clear(w.expiries) })
		time.Sleep(renewInterval)
		w.want(2, both)

		w.set(func() { clear(w.expiries); w.silent = true })
		time.Sleep(renewInterval + time.Second)
		w.want(0, "")
		time.Sleep(time.Hour)
		w.set(func() {
			if w.searches > 130 {
				w.Errorf("%d searches in an hour", w.searches)
			}
			w.silent, w.ip, w.shift = false, "192.0.2.9", 1
		})
		time.Sleep(renewInterval + time.Second)
		w.want(2, "/ip4/192.0.2.9/udp/4002/noise /ip4/192.0.2.9/tcp/4002")

		w.set(func() { w.ip = "100.64.0.9" })
		time.Sleep(renewInterval)
		w.want(2, "")
	})
}

func TestTheHostMoves(t *testing.T) {
	inWorld(t, func(w *world) {
		w.mustStart()
		w.set(func() { w.route.local = netip.MustParseAddr("10.0.1.3") })
		w.changed <- struct{}{}
		w.want(2, both)
		if w.removals != 2 {
			w.Errorf("%d mappings to the old address were removed", w.removals)
		}

		w.set(func() {
			w.route, w.ip = route{netip.MustParseAddr("10.0.2.2"), netip.MustParseAddr("10.0.2.1")}, "192.0.2.9"
			clear(w.expiries)
		})
		w.changed <- struct{}{}
		w.want(2, strings.ReplaceAll(both, "192.0.2.1", "192.0.2.9"))
		if w.removals != 2 {
			w.Error("a gateway that is no longer ours was contacted")
		}
	})
}

func TestARefusedPortIsAskedForAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		w.refuse = "udp"
		w.mustStart()
		w.want(1, "/ip4/192.0.2.1/tcp/4001")
		w.set(func() { w.refuse = "" })
		time.Sleep(renewInterval)
		w.want(2, both)
	})
}

func TestTheNextProtocolServesIfOneRefuses(t *testing.T) {
	inWorld(t, func(w *world) {
		strict := &world{ip: w.ip, refuse: "udp tcp"}
		w.mustStart(protocol{"strict", strict.find})
		w.want(2, both)
	})
}

func TestAFailureNamesItsCauseAndLeavesNothing(t *testing.T) {
	for cause, change := range map[string]func(w *world){
		"10.0.1.1 answers neither":        func(w *world) { w.silent = true },
		"udp port 4001: refused":          func(w *world) { w.refuse = "udp tcp" },
		"192.168.0.2, is private":         func(w *world) { w.ip = "192.168.0.2" },
		"100.100.0.2, is private":         func(w *world) { w.ip = "100.100.0.2" },
		"has no public address":           func(w *world) { w.ip = "0.0.0.0" },
		"does not listen on 10.0.1.2":     func(w *world) { w.listeners = nil },
		"gateway 10.0.1.1: context deadl": func(w *world) { w.delay = requestTimeout }, // the first port is mapped by then
	} {
		inWorld(t, func(w *world) {
			change(w)
			ctx, cancel := context.WithTimeout(w.Context(), 2*time.Second)
			defer cancel()
			if _, err := w.start(ctx); !strings.Contains(fmt.Sprint(err), cause) {
				w.Errorf("want %q, and got: %v", cause, err)
			}
			w.want(0, "")
		})
	}
}

func TestStopAsksASilentGatewayOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		stop := w.mustStart()
		w.set(func() { w.silent = true })
		stop()
		w.want(2, "")
		if w.removals != 1 {
			w.Errorf("%d requests", w.removals)
		}
	})
}
