package libp2p_test

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/session/libp2p"
)

// showReady has the peer open a stream, as it does to identify us.
func (r *rig) showReady() {
	must(r.peer.OpenStream(r.ctx)).Reset()
	time.Sleep(rtt)
}

func TestOnlyTheEndOfAnEarlyStreamWaits(t *testing.T) {
	for _, end := range []func(session.Stream) error{session.Stream.CloseWrite, session.Stream.Close} {
		simulate(t, func(r *rig) {
			for _, want := range []time.Duration{rtt + rtt/2, rtt / 2} { // the first answer shows that the peer is ready
				start := time.Now()
				r.wantError(end(r.open(session.Offer{Protocol: protocol, Payload: []byte("data")})), nil)
				theirs := r.accept()
				r.wantRead(io.LimitReader(theirs, 4), "data")
				data := time.Since(start)
				r.wantRead(theirs, "")
				if ended := time.Since(start); data.Round(rtt/2) != rtt/2 || ended.Round(rtt/2) != want {
					r.Errorf("the data took %v, and the end %v, not %v", data, ended, want)
				}
				theirs.Close()
			}
		})
	}
}

func TestEarlyStreamsAreFew(t *testing.T) {
	simulate(t, func(r *rig) {
		open := func() error {
			ctx, cancel := context.WithTimeout(r.ctx, 2*rtt)
			defer cancel()
			_, err := r.s.OpenStream(ctx, session.Offer{Protocol: protocol}, key.Terms)
			return err
		}
		for range libp2p.MaxEarlyStreams {
			r.wantError(open(), nil)
		}
		r.wantError(open(), context.DeadlineExceeded)
		r.accept()
		for range 5 {
			r.wantError(open(), nil)
		}
	})
}
