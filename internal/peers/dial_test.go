package peers

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/route"
)

// dials returns the dials to other that are not done.
func (f *fixture) dials() []*dial {
	synctest.Wait()
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	if p := f.table.peers[other]; p != nil {
		return slices.Clone(p.dials)
	}
	return nil
}

func (f *fixture) onlyDial(state dialState) *dial {
	f.Helper()
	dials := f.dials()
	if len(dials) != 1 {
		f.Fatalf("there are %d dials", len(dials))
	}
	f.wantState(dials[0], state)
	return dials[0]
}

func (f *fixture) wantState(d *dial, want dialState) {
	f.Helper()
	synctest.Wait()
	if d.state != want {
		f.Fatalf("the dial is in state %d, want %d", d.state, want)
	}
}

// win lets a handshake win, and checks which payloads leave with it.
func (f *fixture) win(d *dial, payloads ...string) {
	f.Helper()
	early, err := f.table.win(d, nil, true)
	var got []string
	for _, data := range early {
		got = append(got, string(data.Offer.Payload))
	}
	if err != nil || !slices.Equal(got, payloads) {
		f.Fatalf("the handshake carries %q (%v), want %q", got, err, payloads)
	}
	f.wantState(d, negotiating)
}

// establish ends a negotiation with a session. Messages get its channel, unless results are given.
func (f *fixture) establish(d *dial, results ...session.EarlyResult) *fakeSession {
	f.Helper()
	s := f.newSession(session.Identity{Outbound: true})
	for len(results) < len(d.early) {
		results = append(results, session.EarlyResult{Sender: &s.channel})
	}
	f.table.setResults(d, results)
	f.announce(s)
	f.wantState(d, established)
	return s
}

func (f *fixture) fail(d *dial, cause error) {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	f.table.advance(d, failed, cause)
}

func TestCallersShareADialUntilTheLastLeaves(t *testing.T) {
	run(t, func(f *fixture) {
		first, second := f.connect(), f.connect()
		d := f.onlyDial(racing)
		first.giveUp().want(context.Canceled)
		second.wantBlocked()
		f.wantState(d, racing)
		second.giveUp().want(context.Canceled)
		f.wantState(d, failed)
		if f.searches.Load() != 0 {
			f.Error("the search goes on")
		}

		third := f.connect()
		next := f.onlyDial(racing)
		if _, err := f.table.win(d, nil, true); !errors.Is(err, errRedundant) {
			f.Errorf("a handshake of the abandoned dial got %v", err)
		}
		f.win(next)
		third.wantBlocked()
		f.establish(next)
		third.want(nil)
	})
}

func TestAFailedRaceHasSentNothing(t *testing.T) {
	run(t, func(f *fixture) {
		send, connect := f.send(reliable, "a"), f.connect()
		d := f.onlyDial(racing)
		f.notFound <- errBroken
		send.want(errBroken)
		connect.want(ErrNoAddress)
		f.wantState(d, failed)
		f.flush().want(nil)
	})
}

func TestEarlyDataIsWithdrawnUntilAHandshakeWins(t *testing.T) {
	run(t, func(f *fixture) {
		withdrawn, connect := f.send(reliable, "withdrawn"), f.connect()
		withdrawn.giveUp().want(context.Canceled)
		early, next := f.send(reliable, "early"), f.send(reliable, "next")
		d := f.onlyDial(racing)
		f.win(d, "early")
		early.wantBlocked()
		s := f.establish(d)
		for _, c := range []*call{early, next, connect} {
			c.want(nil)
		}
		f.wantSent(s, "next")
	})
}

func TestASendSucceedsOnceItsMessageHasLeft(t *testing.T) {
	for _, outcome := range []error{nil, errBroken, errRefused} {
		run(t, func(f *fixture) {
			send := f.send(reliable, "a")
			d := f.onlyDial(racing)
			f.win(d, "a")
			send.giveUp().want(nil)
			f.wantState(d, negotiating)
			f.flush().wantBlocked().giveUp().want(context.Canceled)
			flush, next := f.flush().wantBlocked(), f.send(reliable, "b").wantBlocked()
			if outcome == nil {
				f.wantSent(f.establish(d), "b")
			} else {
				f.fail(d, outcome)
			}
			flush.want(outcome)
			next.want(outcome)
		})
	}
}

func TestAFailedNegotiationIsAnErrorOrADoubtButNotBoth(t *testing.T) {
	for _, c := range []struct{ cause, send, flush error }{
		{errRefused, errRefused, nil},
		{errBroken, nil, errBroken},
	} {
		run(t, func(f *fixture) {
			send := f.send(reliable, "a")
			d := f.onlyDial(racing)
			f.win(d, "a")
			f.fail(d, c.cause)
			send.want(c.send)
			f.flush().want(c.flush)
			if len(f.dials()) > 0 {
				f.Error("the message is being sent again")
			}
		})
	}
}

func TestLaterMessagesDoNotOvertakeEarlyDataOnAnotherSession(t *testing.T) {
	run(t, func(f *fixture) {
		early := f.send(reliable, "a")
		d := f.onlyDial(racing)
		f.win(d, "a")
		early.giveUp().want(nil)
		inbound := f.open(session.Identity{})
		next := f.send(reliable, "b").wantBlocked()
		outbound := f.establish(d)
		next.want(nil)
		f.wantSent(outbound, "b")
		f.wantSent(inbound)
	})
}

func TestLaterMessagesDoNotOvertakeZeroRTTData(t *testing.T) {
	run(t, func(f *fixture) {
		early := f.send(replaySafe, "a")
		d := f.onlyDial(racing0RTT)
		inbound := f.open(session.Identity{})
		next := f.send(replaySafe, "b").wantBlocked()
		f.win(d, "a")
		outbound := f.establish(d)
		early.want(nil)
		next.want(nil)
		f.wantSent(outbound, "b")
		f.wantSent(inbound)
	})
}

func TestNothingLeavesEarlyOnceThePeerHasASession(t *testing.T) {
	run(t, func(f *fixture) {
		send := f.send(reliable, "a")
		d := f.onlyDial(racing)
		inbound := f.newSession(session.Identity{})
		f.table.mu.Lock() // as Opened does, but the handshake wins before the Send has woken
		d.peer.sessions = append(d.peer.sessions, inbound)
		d.peer.usable = append(d.peer.usable, inbound)
		f.table.mu.Unlock()
		f.win(d)
		send.want(nil)
		f.wantSent(inbound, "a")
	})
}

type fakeStream struct {
	session.Stream
	wasReset bool
}

func (s *fakeStream) Reset() error {
	s.wasReset = true
	return nil
}

func (f *fixture) openEarly(results *[]session.EarlyResult, payloads ...string) *call {
	var streams []session.EarlyData
	for _, payload := range payloads {
		offer := session.Offer{Protocol: reliable.Protocol, Payload: []byte(payload)}
		streams = append(streams, session.EarlyData{Key: reliable, Offer: offer, IsStream: true})
	}
	return f.call(func(ctx context.Context) (err error) {
		*results, err = f.table.OpenEarly(ctx, peer.AddrInfo{ID: other}, streams)
		return err
	})
}

func TestAbandonedRequestsAndStreamsAreCancelled(t *testing.T) {
	run(t, func(f *fixture) {
		var none, results []session.EarlyResult
		request, abandoned := f.request("request"), f.openEarly(&none, "abandoned")
		kept := f.openEarly(&results, string(make([]byte, session.MaxOffer)), "kept")
		d := f.onlyDial(racing)
		f.win(d, "request", "abandoned", "kept")
		request.giveUp().want(context.Canceled)
		abandoned.giveUp().want(context.Canceled)

		var awaited error
		await := func(ctx context.Context) ([]byte, error) {
			awaited = ctx.Err()
			return nil, awaited
		}
		var streams [2]fakeStream
		f.establish(d, session.EarlyResult{Sender: new(fakeSender), Await: await},
			session.EarlyResult{Stream: &streams[0]}, session.EarlyResult{Stream: &streams[1]})
		kept.want(nil)
		if awaited == nil || !streams[0].wasReset || streams[1].wasReset {
			f.Errorf("the request got %v, and the streams are %+v", awaited, streams)
		}
		if len(results) != 2 || results[0].Stream != nil || results[1].Stream != &streams[1] {
			f.Errorf("the results are %v", results)
		}
	})
}

func TestZeroRTTDataCannotBeWithdrawnOrAddedTo(t *testing.T) {
	run(t, func(f *fixture) {
		first := f.send(replaySafe, "a")
		d := f.onlyDial(racing0RTT)
		late := f.send(reliable, "b")
		first.giveUp().want(context.Canceled)
		f.win(d, "a")
		s := f.establish(d)
		late.want(nil)
		f.wantSent(s, "b")
	})
}

func TestZeroRTTDataOfARedundantDialIsSentAgain(t *testing.T) {
	run(t, func(f *fixture) {
		send := f.send(replaySafe, "a")
		d := f.onlyDial(racing0RTT)
		s := f.open(session.Identity{Outbound: true})
		send.wantBlocked()
		if _, err := f.table.win(d, nil, true); !errors.Is(err, errRedundant) {
			f.Errorf("the handshake got %v", err)
		}
		f.wantState(d, redundant)
		send.want(nil)
		f.wantSent(s, "a")
	})
}

func TestOneDialNegotiatesAtATime(t *testing.T) {
	run(t, func(f *fixture) {
		f.table.env.Router, _ = route.New(route.Config{}) // it fails the given address at once
		defer f.table.env.Router.Close()
		first := f.connect()
		second := f.call(func(ctx context.Context) error {
			return f.table.Send(ctx, peer.AddrInfo{ID: other, Addrs: []ma.Multiaddr{direct}}, &reliable, []byte("a"), session.PerMessage{})
		})
		dials := f.dials()
		if len(dials) != 2 {
			f.Fatalf("two sets of addresses have %d dials", len(dials))
		}
		f.win(dials[0])
		if _, err := f.table.win(dials[1], nil, true); !errors.Is(err, errRedundant) {
			f.Errorf("the second handshake got %v", err)
		}
		second.wantBlocked()
		s := f.establish(f.onlyDial(negotiating))
		first.want(nil)
		second.want(nil)
		f.wantSent(s, "a")
	})
}

func TestAnInboundSessionEndsADialUnlessThePeerIsLibp2p(t *testing.T) {
	for libp2p, state := range map[bool]dialState{false: failed, true: racing} {
		run(t, func(f *fixture) {
			send := f.send(reliable, "a")
			d := f.onlyDial(racing)
			s := f.open(session.Identity{Libp2p: libp2p})
			send.want(nil)
			f.wantSent(s, "a")
			f.wantState(d, state)
		})
	}
}

func TestCallersSendWhatAConnectionCannotTakeEarly(t *testing.T) {
	run(t, func(f *fixture) {
		send := f.send(reliable, "a")
		d := f.onlyDial(racing)
		if early, err := f.table.win(d, nil, false); len(early) > 0 || err != nil {
			f.Fatal(early, err)
		}
		s := f.establish(d)
		send.want(nil)
		f.wantSent(s, "a")
	})
}

func TestDisconnectStopsARaceAndWaitsForANegotiation(t *testing.T) {
	run(t, func(f *fixture) {
		disconnect := func(context.Context) error { return f.table.Disconnect(other) }
		send := f.send(reliable, "a")
		f.call(disconnect).want(nil)
		send.want(errDisconnected)

		send = f.send(reliable, "b")
		d := f.onlyDial(racing)
		f.win(d, "b")
		disconnecting := f.call(disconnect).wantBlocked()
		f.connect().want(errDisconnected)
		s := f.establish(d)
		send.want(nil)
		disconnecting.want(nil)
		if !s.closed.Load() {
			f.Error("the session is open")
		}
	})
}

func TestCloseReportsEarlyDataThatHasNoSession(t *testing.T) {
	run(t, func(f *fixture) {
		send := f.send(reliable, "a")
		d := f.onlyDial(racing)
		f.win(d, "a")
		f.call(func(context.Context) error { return f.table.Close(context.Background()) }).want(errNodeClosed)
		send.want(nil)
		if err := f.table.Opened(f.newSession(session.Identity{Outbound: true})); !errors.Is(err, route.ErrClosed) {
			f.Errorf("a late session got %v", err)
		}
		f.fail(d, errBroken) // as its connection does, when the router closes
		if !errors.Is(d.err, errNodeClosed) {
			f.Errorf("a dial that was done failed again, with %v", d.err)
		}
	})
}

func TestDialAnotherTriesOnlyTheGivenAddresses(t *testing.T) {
	run(t, func(f *fixture) {
		f.table.env.Router, _ = route.New(route.Config{}) // it fails the given address at once
		defer f.table.env.Router.Close()
		dial := func() error {
			to := peer.AddrInfo{ID: other, Addrs: []ma.Multiaddr{direct}}
			return f.table.DialAnother(f.Context(), to, func(s session.Session) bool { return !isRelayed(s) })
		}
		f.open(session.Identity{Remote: relayed, Outbound: true})
		if _, ok := errors.AsType[*route.DialError](dial()); !ok {
			f.Error("the address was not dialled")
		}
		f.open(session.Identity{})
		if err := dial(); err != nil {
			f.Errorf("with a session that would do: %v", err)
		}
	})
}
