package libp2p_test

import (
	"io"
	"testing"
	"time"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/session/libp2p"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/route"
)

var key = session.Key{Protocol: protocol, Terms: session.Terms{Require: session.Default}}

func (r *rig) send(c session.Sender, data string) error {
	return c.Send(r.ctx, []byte(data), session.PerMessage{})
}

func TestSenderDrainsBeforeItFinishes(t *testing.T) {
	simulate(t, func(r *rig) {
		c, large := must(r.s.Private(r.ctx, key)), make([]byte, overWindow)
		wantState(r, libp2p.SenderState, c, "idle")
		r.wantError(r.send(c, "one"), nil)
		wantState(r, libp2p.SenderState, c, "idle") // the window had room
		r.wantError(r.send(c, string(large)), nil)
		wantState(r, libp2p.SenderState, c, "writing")
		c.Close()
		wantState(r, libp2p.SenderState, c, "draining")
		r.wantError(r.send(c, "late"), route.ErrClosed)

		theirs := r.accept()
		r.wantRead(theirs, string(prefix.Append([]byte("\x03one"), large)))
		wantState(r, libp2p.SenderState, c, "finished")
		theirs.Close()
		r.wantForgotten(0)
	})
}

func TestRefusalFinishesASender(t *testing.T) {
	simulate(t, func(r *rig) {
		c := must(r.s.Private(r.ctx, key))
		r.wantError(r.send(c, string(make([]byte, overWindow))), nil)
		r.refuse()
		r.wantError(c.Flush(r.ctx), fault.ErrUnsupported)
		wantState(r, libp2p.SenderState, c, "finished")
		r.wantError(c.Err(), fault.ErrUnsupported)
		r.wantForgotten(1)
	})
}

func TestSenderOutlastsItsStream(t *testing.T) {
	simulate(t, func(r *rig) {
		c := must(r.s.Sender(r.ctx, key))
		for _, text := range []string{"one", "two"} {
			r.wantError(r.send(c, text), nil)
			theirs := r.accept()
			r.wantRead(io.LimitReader(theirs, 4), "\x03"+text)
			r.wantError(c.Flush(r.ctx), nil)
			theirs.Close()
			time.Sleep(2 * rtt)
			wantState(r, libp2p.SenderState, c, "idle")
		}
	})
}

func TestRetirementFinishesOnlySharedSenders(t *testing.T) {
	simulate(t, func(r *rig) {
		shared, private := must(r.s.Sender(r.ctx, key)), must(r.s.Private(r.ctx, key))
		r.s.Retire()
		wantState(r, libp2p.SenderState, shared, "finished")
		r.wantError(r.send(shared, "late"), session.ErrGone)
		_, err := r.s.Sender(r.ctx, key)
		r.wantError(err, session.ErrGone)

		time.Sleep(time.Minute) // the private one keeps the connection open
		r.wantError(r.send(private, "one"), nil)
		go r.s.Shutdown(r.ctx)
		wantState(r, libp2p.SenderState, private, "finished")
		r.wantRead(r.accept(), "\x03one")
		time.Sleep(2 * time.Second)
		r.wantForgotten(0)
		if state := r.s.State(); state != session.Finished {
			r.Errorf("the session's state is %v", state)
		}
	})
}
