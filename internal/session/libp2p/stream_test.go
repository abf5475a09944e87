package libp2p_test

import (
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/session/libp2p"
	"github.com/missive/missive/internal/wire/fault"
)

// lineLike would be a proposal to a peer that refused the one before.
const lineLike = "\x04/v2\n"

func (r *rig) open(offer session.Offer) session.Stream {
	return must(r.s.OpenStream(r.ctx, offer, key.Terms))
}

func TestOrdinaryBytesFollowTheProposal(t *testing.T) {
	simulate(t, func(r *rig) {
		r.showReady()
		st := r.open(session.Offer{Protocol: protocol, Payload: []byte("one ")})
		must(st.Write(nil))
		must(st.Write([]byte("two")))
		r.wantError(st.CloseWrite(), nil)
		wantState(r, libp2p.Negotiation, st, "proposed")
		start, theirs := time.Now(), r.accept()
		r.wantRead(theirs, "one two")
		if took := time.Since(start); took >= rtt {
			r.Errorf("the bytes took %v", took)
		}
		must(st.Accepted(r.ctx))
		wantState(r, libp2p.Negotiation, st, "agreed")
		st.Close()
		r.wantForgotten(0)
	})
}

func TestHeldBytesAreBoundedAndOutlastDeadlineAndClose(t *testing.T) {
	simulate(t, func(r *rig) {
		st := r.open(session.Offer{Protocol: protocol})
		data := lineLike + strings.Repeat("x", 2*libp2p.MaxHeld)
		st.SetWriteDeadline(time.Now().Add(rtt))
		n, err := st.Write([]byte(data))
		r.wantError(err, os.ErrDeadlineExceeded)
		if want := len(lineLike) - 1 + libp2p.MaxHeld; n != want {
			r.Errorf("took %d bytes, not %d", n, want)
		}
		st.Close()
		wantState(r, libp2p.Negotiation, st, "holding")
		r.wantRead(r.accept(), data[:n])
		wantState(r, libp2p.Negotiation, st, "agreed")
		r.wantForgotten(0)
	})
}

func TestWritesWaitWhileHeldBytesAreReleased(t *testing.T) {
	simulate(t, func(r *rig) {
		payload := strings.Repeat("x", overWindow)
		st := r.open(session.Offer{Protocol: "/v2", Alternatives: []session.Offer{{Protocol: protocol, Payload: []byte(payload)}}})
		must(st.Write([]byte(" held")))
		wantState(r, libp2p.Negotiation, st, "holding")
		theirs := r.accept()
		must(st.Accepted(r.ctx))
		go func() {
			st.Write([]byte(" later"))
			st.Close()
		}()
		wantState(r, libp2p.Negotiation, st, "releasing")
		r.wantRead(theirs, payload+" held later")
		wantState(r, libp2p.Negotiation, st, "agreed")
		r.wantForgotten(0)
	})
}

func TestCloseEndsAReadWhileHeldBytesAreReleased(t *testing.T) {
	simulate(t, func(r *rig) {
		payload := lineLike + strings.Repeat("x", overWindow)
		st := r.open(session.Offer{Protocol: protocol, Payload: []byte(payload)})
		theirs := r.accept()
		time.AfterFunc(2*rtt, func() { st.Close() })
		_, err := st.Read(make([]byte, 1))
		r.wantError(err, net.ErrClosed)
		wantState(r, libp2p.Negotiation, st, "releasing")
		r.wantRead(theirs, payload)
	})
}

func TestARefusalIsReportedOnce(t *testing.T) {
	simulate(t, func(r *rig) {
		open := r.open(session.Offer{Protocol: protocol, Payload: []byte(lineLike)})
		r.refuse()
		_, err := open.Read(make([]byte, 1))
		r.wantError(err, fault.ErrUnsupported)
		r.wantForgotten(0)

		r.open(session.Offer{Protocol: protocol, Payload: []byte(lineLike)}).Close()
		r.refuse()
		r.wantForgotten(1) // nobody is left to read it
	})
}

func TestQueryFollowsWritesAndFlushHurriesIt(t *testing.T) {
	simulate(t, func(r *rig) {
		st := r.open(session.Offer{Protocol: protocol})
		r.accept()
		must(st.Accepted(r.ctx))
		wantState(r, libp2p.Query, st, "none")

		must(st.Write([]byte("unflushed")))
		time.Sleep(libp2p.QueryDelay + rtt - time.Millisecond)
		wantState(r, libp2p.Query, st, "later")
		time.Sleep(2 * time.Millisecond)
		wantState(r, libp2p.Query, st, "none")

		must(st.Write([]byte("asked about")))
		time.Sleep(libp2p.QueryDelay + rtt/2)
		must(st.Write([]byte("flushed")))
		go r.s.Flush(r.ctx)
		wantState(r, libp2p.Query, st, "now")
		time.Sleep(rtt/2 + rtt + time.Millisecond) // the first answer, and the second with no delay
		wantState(r, libp2p.Query, st, "none")
	})
}

func TestARefusalOutlastsTheResetBehindIt(t *testing.T) {
	for answer, want := range map[string]bool{"\x03na\n": true, "\x06" + protocol + "\n": false} {
		simulate(t, func(r *rig) {
			for range 20 { // the reader and the reset race
				st := r.open(session.Offer{Protocol: protocol, Payload: []byte("data")})
				theirs := must(r.peer.AcceptStream())
				must(theirs.Write([]byte("\x13/multistream/1.0.0\n" + answer)))
				theirs.Reset()
				_, err := st.Read(make([]byte, 1))
				if err == nil || errors.Is(err, fault.ErrUnsupported) != want {
					r.Fatalf("after %q: %v", answer, err)
				}
				st.Close()
			}
		})
	}
}
