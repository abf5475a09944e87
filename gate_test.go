package missive_test

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

const ticket = "ticket-for-alice"

var errNoTicket = errors.New("no such ticket")

func checkTicket(v missive.Visitor) error {
	if v.Token != ticket {
		return errNoTicket
	}
	return nil
}

func presents(token string) func(peer.ID) string { return func(peer.ID) string { return token } }

func withTickets(alice, bob *missive.Config) { alice.Token, bob.Gate = presents(ticket), checkTicket }

func TestTheGateSeesTheTokenAndTheAddress(t *testing.T) {
	onEach(t, clean, func(p *pair) {
		p.net.SetFilter(func(packet missivetest.Packet) bool {
			if strings.Contains(string(packet.Data), ticket) {
				p.Error("the token is in the clear")
			}
			return true
		})
		visitors := missive.NewRoster(p.bob, func(v missive.Visitor) missive.Visitor { return v }, nil)
		p.bob.Handle("/echo", echo)
		if took := p.ask(); took > 3*rtt {
			p.Errorf("the first reply took %v", took)
		}
		v, _ := visitors.Get(p.alice.ID())
		if v.Peer != p.alice.ID() || v.Token != ticket || v.Outbound || netip.MustParseAddr(v.Remote[0].Value()) != p.aliceHost.IP() {
			p.Errorf("the visitor was %+v", v)
		}
		for _, token := range []string{"", "forged"} {
			_, err := p.net.Host().Node(p, missive.Config{Token: presents(token)}).Request(p.ctx, p.to, "/echo", nil)
			wantIs(p, err, missive.ErrNotAdmitted, missive.ErrNotRun)
			wantText(p, err, errNoTicket.Error())
		}
		if len(p.bob.Peers()) != 1 {
			p.Errorf("peers: %v", p.bob.Peers())
		}
	}, withTickets)
}

func TestATokenIsAskedForOnceWhateverThePaths(t *testing.T) {
	var asked atomic.Int32
	simulate(t, "", clean, func(p *pair) {
		p.to = p.bob.Addr()
		p.bob.Handle("/echo", echo)
		p.ask()
		p.bobHost.BlockUDP(true)
		p.ask()
		p.awaitPath("tcp")
	}, withTickets, func(_, bob *missive.Config) {
		bob.Gate = func(v missive.Visitor) error {
			if asked.Add(1) > 1 {
				return errors.New("the ticket has been used")
			}
			return checkTicket(v)
		}
	})
}

func TestTheGateGuardsDialsToo(t *testing.T) {
	var mu sync.Mutex
	var seen []missive.Visitor
	errBanned := errors.New("banned")
	onEach(t, clean, func(p *pair) {
		seen = nil
		s := collect(p, p.bob, proto, missive.ReplaySafe)
		for range 2 { // the second could have used the first packet
			wantIs(p, p.alice.Send(p.ctx, p.to, proto, numbered(0, 8), missive.ReplaySafe), errBanned)
		}
		wantIs(p, p.alice.StayConnected(p.ctx, p.to), errBanned)
		time.Sleep(time.Second)
		if v := seen[0]; len(s.numbers())+len(p.bob.Peers()) > 0 || !v.Outbound || v.Peer != p.bob.ID() || v.Remote[0].Value() != p.bobHost.IP().String() {
			p.Errorf("handled %v, after %+v", s.numbers(), v)
		}
	}, func(alice, _ *missive.Config) {
		alice.Gate = func(v missive.Visitor) error {
			mu.Lock()
			defer mu.Unlock()
			seen = append(seen, v)
			return errBanned
		}
	})
}

func TestASingleStreamPassesTheGate(t *testing.T) {
	simulate(t, "tcp", clean, func(p *pair) {
		p.bob.HandleStream(proto, func(context.Context, *missive.Stream) error { return nil })
		s, err := p.alice.OpenSingleStream(p.ctx, p.to, missive.Offer{Protocol: proto})
		must(p, err)
		defer s.Close()
		_, err = s.Accepted(p.ctx)
		must(p, err)
		s, err = p.net.Host().Node(p, missive.Config{}).OpenSingleStream(p.ctx, p.to, missive.Offer{Protocol: proto})
		if err == nil {
			defer s.Close()
			_, err = s.Accepted(p.ctx)
		}
		wantIs(p, err, missive.ErrNotAdmitted)
	}, withTickets)
}

func TestABadTokenIsNotSent(t *testing.T) {
	for _, token := range []string{ticket + "\n", "\xff", strings.Repeat("x", 4097)} {
		simulate(t, "udp", clean, func(p *pair) {
			err := p.alice.StayConnected(p.ctx, p.to)
			wantText(p, err, "at most 4096 bytes of text, with no line break")
			if strings.Contains(err.Error(), token) {
				p.Error("the error reveals the token")
			}
		}, func(alice, _ *missive.Config) { alice.Token = presents(token) })
	}
	simulate(t, "udp", clean, func(p *pair) { p.ping(p.alice) }, func(alice, _ *missive.Config) { alice.Token = presents(strings.Repeat("x", 4096)) })
}
