package chaos

// Upsets are the faults of paths. They leave the nodes running, and only a simulated network has them.

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/missive/missive/missivetest"
)

// An upset happens to one side.
type upset string

const (
	blockUDP     upset = "UDP blocked"
	blockTCP     upset = "TCP blocked"
	deafToUDP    upset = "no datagrams in"
	narrow       upset = "no large datagrams in"
	cutDirect    upset = "cut from the peer"
	cutOneWay    upset = "nothing out to the peer"
	cutRelay     upset = "cut from the relay"
	linkDown     upset = "an interface down"
	resetTCP     upset = "TCP reset"
	rebind       upset = "NAT rebound"
	move         upset = "a new address"
	addUplink    upset = "a new interface"
	restartRelay upset = "the relay restarted"
)

var (
	// These only hold packets up. The others end connections, and so may end a first dial.
	delays    = []upset{blockUDP, blockTCP, deafToUDP, narrow, cutDirect, cutOneWay, cutRelay}
	allUpsets = append([]upset{linkDown, resetTCP, rebind, move, addUplink, restartRelay}, delays...)
)

// recovery is how long the nodes get to find a path between one outage and the next.
const recovery = 5 * time.Second

// roam is the storm of a plan in which no call may fail. Short spells of any upsets take turns
// with long ones that spare a path.
func (w *world) roam(r dice) {
	short := w.limits.PeerTimeout - recovery
	w.upset(delays, r.upTo(short), r) // the callers may be dialling
	w.pause(w.stormy, recovery)
	for side := range w.current {
		p := w.current[side].Load()
		p.request(context.Background(), call{protocol: protocols[0], size: idSize, need: needTime}, w.requestTimeout)
	}
	for w.stormy.Err() == nil {
		if sparing := w.sparingUpsets(); len(sparing) > 0 && r.IntN(3) == 0 {
			undo := w.begin(pick(r, sparing...), r)
			w.pause(w.stormy, r.upTo(2*w.limits.PeerTimeout))
			undo()
		} else {
			w.upset(w.upsets, pick(r, short, r.upTo(short)), r)
		}
		w.pause(w.stormy, recovery)
	}
}

// sparingUpsets returns those that leave a path, if nothing else is wrong.
func (p *plan) sparingUpsets() (sparing []upset) {
	listensOn := func(protocol string) bool {
		return slices.ContainsFunc(p.transport.listen, func(format string) bool { return strings.HasPrefix(format, protocol) })
	}
	if p.layout.relay || listensOn("/tcp") {
		sparing = append(sparing, blockUDP, deafToUDP)
	}
	if p.layout.relay || listensOn("/udp") {
		sparing = append(sparing, blockTCP)
	}
	if p.layout.relay {
		sparing = append(sparing, cutDirect, cutOneWay)
	}
	return append(sparing, narrow)
}

// upset begins and ends upsets for a spell, at whose end all are over. They overlap, and the
// pauses are such that one often meets the handshake or the move that another has caused.
func (w *world) upset(from []upset, spell time.Duration, r dice) {
	ctx, cancel := context.WithTimeout(w.stormy, spell)
	defer cancel()
	var undos []func()
	for range 1 + r.IntN(12) {
		w.pause(ctx, pick(r, 0, r.upTo(8*w.link.Delay), 300*time.Millisecond+r.upTo(300*time.Millisecond+8*w.link.Delay), r.upTo(spell/2)))
		if i := r.IntN(3); i < len(undos) {
			undos[i]()
			undos = slices.Delete(undos, i, i+1)
		} else {
			undos = append(undos, w.begin(pick(r, from...), r))
		}
	}
	w.pause(ctx, pick(r, r.upTo(8*w.link.Delay), spell))
	for _, undo := range undos {
		undo()
	}
}

// begin upsets a side, and tells the callers where their peer is now.
func (w *world) begin(u upset, r dice) (undo func()) {
	s, side := w.network.(*simulated), r.IntN(2)
	w.recorder.note("%c has %s", 'A'+side, u)
	end := s.begin(u, side, r)
	w.current[1-side].Load().peerAddr.Store(new(w.addr(side, s.addrs(side))))
	return func() {
		if end != nil {
			w.recorder.note("%c no longer has %s", 'A'+side, u)
			end()
		}
	}
}

// begin returns the function that ends the upset, or nil if it takes no time.
func (s *simulated) begin(u upset, side int, r dice) (end func()) {
	one := pick(r, s.sides[side]...)
	hold := func(set func(bool)) func() {
		set(true)
		return func() { set(false) }
	}
	holdAll := func(set func(*missivetest.Host, bool)) func() {
		return hold(func(on bool) {
			for _, each := range s.sides[side] {
				set(each.Host, on)
			}
		})
	}
	switch u {
	case blockUDP:
		return holdAll((*missivetest.Host).BlockUDP)
	case blockTCP:
		return holdAll((*missivetest.Host).BlockTCP)
	case deafToUDP:
		return s.dropDatagrams(one, 0)
	case narrow:
		return s.dropDatagrams(one, 1281) // QUIC starts with 1,280 bytes
	case cutDirect:
		return hold(s.partition)
	case cutOneWay:
		return hold(func(cut bool) {
			link := s.plan.link
			if cut {
				link.Loss = 1
			}
			s.between(side, func(own, other *missivetest.Host) { s.network.SetOneWayLink(own, other, link) })
		})
	case cutRelay:
		return holdAll(func(h *missivetest.Host, cut bool) {
			if s.relayHost != nil && cut {
				s.network.Partition(h, s.relayHost)
			} else if s.relayHost != nil {
				s.network.Heal(h, s.relayHost)
			}
		})
	case linkDown:
		return hold(one.SetDown)
	case resetTCP:
		one.ResetTCP()
	case rebind:
		if one.nat != nil {
			one.nat.Rebind()
		}
	case move:
		one.nat = pick(r, one.nat, s.newNAT(side))
		one.Move(one.nat)
	case addUplink:
		s.addUplink(side)
	case restartRelay:
		s.restartRelay()
	}
	return nil
}

// dropDatagrams drops those of at least a size that are for an interface. It ends any earlier filter.
func (s *simulated) dropDatagrams(to *uplink, size int) (end func()) {
	ip := to.IP()
	if to.nat != nil {
		ip = to.nat.IP()
	}
	s.network.SetFilter(func(p missivetest.Packet) bool { return p.To.Addr() != ip || len(p.Data) < size })
	return func() { s.network.SetFilter(nil) }
}

func (s *simulated) addUplink(side int) {
	if len(s.sides[side]) > 1 {
		return
	}
	nat := s.newNAT(side)
	added := &uplink{s.sides[side][0].AddInterface(nat), nat}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sides[side] = append(s.sides[side], added)
}

func (s *simulated) restartRelay() {
	if old := s.relay; old != nil {
		s.relayHost.Kill()
		s.oldRelays.Go(func() { _ = old.Close() }) // cut off, so it reaches nobody
		s.relay = s.relayHost.Node(s.t, s.relayConfig)
	}
}
