package interop_test

// libp2p's error codes, and what else a peer sees of the ways to end a stream.

import (
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/hostbridge"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/missivetest"
)

var (
	nodeLinks = slices.Concat(mixedLinks, missiveLinks)
	allLinks  = slices.Concat(stockLinks, nodeLinks)
)

func TestResetCodesReachThePeer(t *testing.T) {
	meanings := map[uint32]error{0x1001: missive.ErrUnsupported, 0x1002: missive.ErrLimit}
	onLinks(t, allLinks, func(l *link) {
		l.settle()
		var steps []func()
		for _, code := range []uint32{0, 1, 42, 0x1001, 0x1002, math.MaxUint32} {
			for _, e := range []*end{l.dialer, l.listener} {
				reset := func(ours, theirs endStream) {
					check(l, ours.ResetWithCode(code))
					check(l, ours.ResetWithCode(7)) // only the first counts
					wantDoing(l, readError(ours), "")
					err := readError(theirs)
					wantDoing(l, err, resetBy(code))
					wantDoing(l, writeError(theirs), resetBy(code))
					if e.other.node != nil && meanings[code] != nil {
						wantError(l, err, meanings[code])
					} else if e.other.node != nil {
						wantError(l, err, missive.ErrReset)
					}
					if fault.CodeOf(err) != 0 {
						l.Errorf("%v passes for a handler's code", err)
					}
					check(l, theirs.ResetWithCode(0))
				}
				opened, theyAccepted := l.pair(e)
				theyOpened, accepted := l.pair(e.other)
				steps = append(steps, func() { reset(opened, theyAccepted) }, func() { reset(accepted, theyOpened) })
			}
		}
		l.move()
		for _, step := range steps {
			step()
		}
	})
}

// A program that resets whatever has ended can still learn why it did.
func TestOurResetKeepsThePeersCode(t *testing.T) {
	onLinks(t, []string{"stock-node/tcp", "stock-node/quic", "node-node/udp"}, func(l *link) {
		l.settle()
		opened, accepted := l.pair(l.dialer)
		check(l, opened.ResetWithCode(42))
		time.Sleep(rtt)
		check(l, accepted.ResetWithCode(0))
		wantDoing(l, readError(accepted), resetBy(42))
	})
}

func TestAResetRacesWithData(t *testing.T) {
	onLinks(t, allLinks, func(l *link) {
		l.settle()
		for _, e := range []*end{l.dialer, l.listener} {
			ours, theirs := l.pair(e)
			written, read := make(chan error, 1), make(chan error, 1)
			go writeError(ours)
			go readError(ours)
			go func() { written <- writeError(theirs) }()
			go func() { read <- readError(theirs) }()
			time.Sleep(3 * rtt)
			check(l, ours.ResetWithCode(42))
			wantDoing(l, <-written, resetBy(42))
			wantDoing(l, <-read, resetBy(42))
		}
	})
}

func TestAResetRacesWithTheAcceptance(t *testing.T) {
	onLinks(t, allLinks, func(l *link) {
		l.settle()
		for _, e := range []*end{l.dialer, l.listener} {
			opened := l.open(e)
			must(opened.Write([]byte("may I?")))
			check(l, l.accept(e.other).ResetWithCode(42))
			wantDoing(l, readError(opened), resetBy(42))
			wantDoing(l, writeError(opened), resetBy(42))
		}
	})
}

// The dialer has heard nothing yet: of the stream, or with some handshakes of the peer's features.
func TestAResetBeforeThePeerHasAccepted(t *testing.T) {
	onLinks(t, allLinks, func(l *link) {
		l.connect()
		opened := l.open(l.dialer)
		must(opened.Write([]byte("never mind")))
		time.Sleep(rtt / 10) // or the reset could overtake the stream, and no handler run
		check(l, opened.ResetWithCode(42))
		wantDoing(l, readError(l.accept(l.listener)), resetBy(42))
	})
}

func TestCloseCodesReachThePeer(t *testing.T) {
	for name, c := range map[string]struct {
		code    uint32
		meaning error
	}{
		"none": {0, missive.ErrPeerClosed}, "least": {1, missive.ErrPeerClosed}, "most": {math.MaxUint32, missive.ErrPeerClosed},
		"limit": {0x1001, missive.ErrLimit}, "gated": {0x1007, missive.ErrNotAdmitted},
	} {
		for _, byDialer := range []bool{true, false} {
			t.Run(name, func(t *testing.T) {
				onLinks(t, nodeLinks, func(l *link) {
					e := l.listener
					if byDialer {
						e = l.dialer
					}
					l.settle()
					ours, accepted := l.pair(e)
					opened, _ := l.pair(e.other)
					l.move()
					var events iter.Seq[missive.Event]
					if e.other.node != nil {
						events = e.other.node.Presence(l.ctx)
					}
					start := time.Now()
					e.closeWithCode(c.code)
					wantDoing(l, readError(ours), "")
					if took := time.Since(start); took > 0 {
						l.Errorf("closing took %v", took)
					}
					want := closedBy(c.code)
					if c.code == 0 && e.other.stock != nil && l.listen == onTCP { // yamux says nothing then
						want = ""
					}
					for _, err := range []error{readError(accepted), readError(opened), writeError(accepted), writeError(opened)} {
						wantDoing(l, err, want)
						if e.other.node != nil {
							wantError(l, err, c.meaning)
						}
					}
					if events != nil {
						wantDoing(l, departure(events, e.info.ID), want)
					}
				})
			})
		}
	}
}

func departure(events iter.Seq[missive.Event], id peer.ID) error {
	for e := range events {
		if e.Kind == missive.Left && e.Peer == id {
			return e.Err
		}
	}
	return nil
}

func TestCodesOutlastLoss(t *testing.T) {
	for seed := range uint64(3) {
		onLinks(t, missiveLinks, func(l *link) {
			l.settle()
			reset, atPeer := l.pair(l.dialer)
			_, other := l.pair(l.dialer)
			l.move()
			l.net.SetDefaultLink(missivetest.Link{Delay: rtt / 2, Loss: 0.2, Seed: seed})
			go writeError(reset)
			time.Sleep(rtt)
			check(l, reset.ResetWithCode(42))
			wantDoing(l, readError(atPeer), resetBy(42))
			l.dialer.closeWithCode(43)
			wantDoing(l, readError(other), closedBy(43))
		})
	}
}

// The code waits behind data that the peer does not take.
func TestACloseDoesNotWaitForeverForAStalledPeer(t *testing.T) {
	onLinks(t, []string{"node-stock/tcp", "node-stock/quic", "node-node/tcp", "node-node/yamux"}, func(l *link) {
		l.settle()
		var streams []endStream
		for range 64 {
			opened, _ := l.pair(l.dialer)
			streams = append(streams, opened)
		}
		l.net.Partition(l.nodeSocket, l.stockHost)
		for _, s := range streams {
			go s.Write(make([]byte, 256<<10))
		}
		time.Sleep(rtt)
		s := l.dialer.session()
		s.CloseWithCode(42)
		ctx, cancel := context.WithTimeout(l.ctx, 2*time.Second)
		defer cancel()
		check(l, s.AwaitFinished(ctx))
	})
}

func TestACloseBeforeThePeerHasAnswered(t *testing.T) {
	onLinks(t, slices.Concat(missiveLinks, mixedLinks[:2]), func(l *link) {
		l.connect()
		must(l.open(l.dialer).Write([]byte("never mind")))
		time.Sleep(rtt / 10)
		l.dialer.closeWithCode(42)
		wantDoing(l, readError(l.accept(l.listener)), closedBy(42))
	})
}

func TestACloseReportsWhatIsUndelivered(t *testing.T) {
	onLinks(t, slices.Concat(missiveLinks, mixedLinks[:2]), func(l *link) {
		l.settle()
		opened, _ := l.pair(l.dialer)
		must(opened.Write([]byte("in doubt")))
		l.dialer.closeWithCode(42)
		err := l.dialer.node.Flush(l.ctx)
		wantError(l, err, missive.ErrClosed)
		if !strings.Contains(err.Error(), heldProtocol) {
			l.Error(err)
		}
	})
}

func TestAPeerWithNoPathLearnsTheCodeWhenItReturns(t *testing.T) {
	onLinks(t, []string{"node-node/tcp"}, func(l *link) {
		l.settle()
		opened, _ := l.pair(l.dialer)
		l.net.Partition(l.nodeSocket, l.stockHost)
		l.nodeSocket.ResetTCP()
		l.stockHost.ResetTCP()
		eventually(l, "the path's end", func() bool { return l.listener.session().Identity().Detached })
		l.listener.closeWithCode(42)
		l.net.Heal(l.nodeSocket, l.stockHost)
		wantDoing(l, readError(opened), closedBy(42))
	})
}

func TestARelaysCodeIsNotThePeers(t *testing.T) {
	onLinks(t, []string{"node-node/relayed"}, func(l *link) {
		l.settle()
		opened, _ := l.pair(l.dialer)
		hostbridge.Of(l.node).Newest(l.dialer.info.ID).CloseWithCode(0x1001)
		check(l, l.node.Close())
		wantDoing(l, readError(opened), "")
	})
}

var toListeningNodes = slices.Concat(missiveLinks, mixedLinks[2:])

func TestAKickIsAGatedConnection(t *testing.T) {
	onLinks(t, toListeningNodes, func(l *link) {
		l.settle()
		opened, _ := l.pair(l.dialer)
		l.move()
		_ = l.listener.node.Kick(l.dialer.info.ID, "bye")
		wantDoing(l, readError(opened), closedBy(0x1007))
	})
}

func TestARefusalIsAGatedConnection(t *testing.T) {
	onLinks(t, missiveLinks, func(l *link) {
		info := l.listener.info
		_, err := l.dialer.node.Request(l.ctx, missive.AddrOf(info.ID, info.Addrs...), "/echo", nil)
		wantDoing(l, err, closedBy(0x1007))
	}, func(c *missive.Config) {
		c.Gate = func(v missive.Visitor) error {
			if v.Outbound { // to the relay
				return nil
			}
			return errors.New("not today")
		}
	})
}

func TestAStreamOverALimitHasThatCode(t *testing.T) {
	onLinks(t, toListeningNodes, func(l *link) {
		l.settle()
		for range 4 {
			l.pair(l.dialer)
		}
		opened := l.open(l.dialer)
		_, _ = opened.Write([]byte{1})
		wantDoing(l, readError(opened), resetBy(0x1002))
	}, func(c *missive.Config) { c.Limits.Channels = 4 })
}

func TestAHandlersCodeIsNoResetCode(t *testing.T) {
	onLinks(t, toListeningNodes, func(l *link) {
		hostbridge.Of(l.listener.node).Handle(heldProtocol, &session.Handler{Stream: func(context.Context, session.Stream) error { return missive.Code(42) }})
		l.settle()
		err := readError(l.open(l.dialer))
		wantDoing(l, err, resetBy(0))
		if l.dialer.node != nil {
			wantError(l, err, missive.Code(42))
		}
	})
}

// Go-libp2p's transports differ on whether the peer's writes then fail, but not on what it reads.
func TestClosingWithUnreadDataLosesNoneOfOurs(t *testing.T) {
	answer := random(100 << 10)
	onLinks(t, allLinks, func(l *link) {
		l.settle()
		for _, e := range []*end{l.dialer, l.listener} {
			opened, theyAccepted := l.pair(e)
			theyOpened, accepted := l.pair(e.other)
			for ours, theirs := range map[endStream]endStream{opened: theyAccepted, accepted: theyOpened} {
				must(theirs.Write([]byte("never read")))
				time.Sleep(rtt)
				go func() {
					_, _ = ours.Write(answer)
					ours.Close()
				}()
				for range 10 {
					time.Sleep(rtt)
					_, _ = theirs.Write([]byte("nor this"))
				}
				if got, err := io.ReadAll(theirs); err != nil || !bytes.Equal(got, answer) {
					l.Errorf("%d bytes, then %v", len(got), err)
				}
				if e.node != nil || l.listen == onQUIC {
					wantDoing(l, writeError(theirs), resetBy(0))
				}
			}
		}
	})
}

// On QUIC that stops our writes, and so may stop our answer to the proposal.
func TestAStockPeerThatStopsReadingIsStillHeard(t *testing.T) {
	onLinks(t, slices.Concat(stockLinks, mixedLinks[2:]), func(l *link) {
		l.settle()
		talk := func(stock endStream, other func() endStream) {
			check(l, stock.(stockStream).CloseRead())
			must(stock.Write([]byte("listen")))
			heard := other()
			time.Sleep(2 * rtt)
			_, _ = heard.Write([]byte("unwanted"))
			time.Sleep(2 * rtt)
			must(stock.Write([]byte(" to me")))
			check(l, stock.CloseWrite())
			if got, err := io.ReadAll(heard); err != nil || string(got) != "listen to me" {
				l.Errorf("%q, then %v", got, err)
			}
		}
		opened, accepted := l.pair(l.listener)
		talk(accepted, func() endStream { return opened })
		opened, accepted = l.pair(l.dialer)
		talk(opened, func() endStream { return accepted })

		// A host's NewStream would read the answer.
		raw := must(l.dialer.stock.Network().NewStream(l.ctx, l.listener.info.ID))
		check(l, raw.CloseRead())
		must(raw.Write(slices.Concat(frame([]byte("/multistream/1.0.0\n")), frame([]byte(heldProtocol+"\n")))))
		talk(stockStream{raw}, func() endStream { return l.accept(l.listener) })
	})
}
