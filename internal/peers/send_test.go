package peers

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
)

func (f *fixture) doubt(protocol string, cause error) {
	f.table.Doubt(&fault.DeliveryError{Peer: other, Protocol: protocol, Err: cause})
}

func TestAnOutboxDrainsItsChannelBeforeItUsesAnother(t *testing.T) {
	for _, restart := range []bool{false, true} {
		run(t, func(f *fixture) {
			old := f.open(session.Identity{Instance: 1})
			old.channel.unacked = make(chan error)
			f.send(reliable, "a").want(nil)
			var fresh *fakeSession
			if restart {
				fresh = f.open(session.Identity{Instance: 3})
			} else {
				fresh = f.open(session.Identity{Instance: 1})
				f.send(reliable, "b").want(nil) // the channel still works
				f.wantSent(old, "a", "b")
				old.Retire()
			}
			f.send(reliable, "given up").wantBlocked().giveUp().want(context.Canceled)
			next := f.request("c").wantBlocked()
			close(old.channel.unacked)
			next.want(nil)
			f.wantSent(fresh, "c")
		})
	}
}

func TestALossFoundWhileDrainingFailsTheWaitingSend(t *testing.T) {
	run(t, func(f *fixture) {
		old := f.open(session.Identity{})
		old.channel.unacked = make(chan error)
		f.send(reliable, "a").want(nil)
		fresh := f.open(session.Identity{})
		old.Retire()
		next := f.send(reliable, "b").wantBlocked()
		f.doubt(reliable.Protocol, errBroken)
		old.channel.unacked <- errBroken
		next.want(errBroken)
		f.send(reliable, "c").want(nil)
		f.wantSent(fresh, "c")
	})
}

func TestAnOutboxEndsWithItsOwnChannel(t *testing.T) {
	run(t, func(f *fixture) {
		s := f.open(session.Identity{})
		f.send(reliable, "a").want(nil)
		outboxes := f.table.peers[other].outboxes
		f.table.Ended("unknown", reliable, &s.channel)
		f.table.Ended(other, reliable, new(fakeSender))
		f.table.Ended(other, replaySafe, &s.channel)
		if len(outboxes) != 1 {
			f.Fatal("another channel's end has deleted the outbox")
		}
		f.table.Ended(other, reliable, &s.channel)
		if len(outboxes) != 0 {
			f.Fatal("the outbox outlasts its channel")
		}
	})
}

func TestADoubtFailsOneSendOfItsProtocolAndOneFlush(t *testing.T) {
	run(t, func(f *fixture) {
		s := f.open(session.Identity{})
		f.send(reliable, "a").want(nil)
		f.send(replaySafe, "b").want(nil)
		f.doubt(reliable.Protocol, errBroken)
		f.request("c").want(nil)
		f.send(session.Key{Protocol: "/another", Terms: reliable.Terms}, "d").want(nil)
		f.send(replaySafe, "not sent").want(errBroken)
		f.send(reliable, "e").want(nil)
		f.flush().want(errBroken)
		f.flush().want(nil)
		f.wantSent(s, "a", "b", "c", "d", "e")
	})
}

func TestADoubtOutlastsTheSession(t *testing.T) {
	run(t, func(f *fixture) {
		s := f.open(session.Identity{})
		f.send(reliable, "a").want(nil)
		f.doubt(reliable.Protocol, errBroken)
		s.Shutdown(f.Context())
		fresh := f.open(session.Identity{})
		f.request("b").want(nil) // gives the new outbox a channel
		f.send(reliable, "not sent").want(errBroken)
		f.wantSent(fresh, "b")
	})
}

func TestExpiryFailsNoSendAndTheNodesOwnStreamsNothing(t *testing.T) {
	run(t, func(f *fixture) {
		f.open(session.Identity{})
		f.doubt(wire.Identify, errBroken)
		f.flush().want(nil)
		f.doubt(reliable.Protocol, fault.ErrExpired)
		f.send(reliable, "a").want(nil)
		f.flush().want(fault.ErrExpired)
	})
}

func TestAConnectedPeersAddressesAreNotEvicted(t *testing.T) {
	run(t, func(f *fixture) {
		addrs := []ma.Multiaddr{direct}
		connected, gone := f.open(session.Identity{}), f.open(session.Identity{Peer: "gone"})
		f.table.Learn(connected, addrs)
		f.table.Learn(gone, addrs)
		gone.Shutdown(f.Context())
		for i := range 1 << 14 { // as many as the book holds
			f.table.book.Add(peer.ID(fmt.Sprint(i)), addrs)
		}
		connected.Shutdown(f.Context())
		if got := f.table.book.Addrs(other); !slices.EqualFunc(got, addrs, ma.Multiaddr.Equal) {
			f.Errorf("the peer that was connected is known at %v", got)
		}
		if got := f.table.book.Addrs("gone"); len(got) > 0 {
			f.Errorf("the peer that had gone is known at %v", got)
		}
	})
}
