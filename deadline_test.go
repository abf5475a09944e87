package missive_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/missive/missive"
)

// timeLeft replies with what its ctx has left, or "none".
func timeLeft(ctx context.Context, m *missive.Message) error {
	if deadline, ok := ctx.Deadline(); ok {
		return m.Reply([]byte(time.Until(deadline).String()))
	}
	return m.Reply([]byte("none"))
}

func TestTheCallersDeadlineReachesTheHandler(t *testing.T) {
	for _, size := range []int{0, 5000, 200000} {
		onEach(t, clean, func(p *pair) {
			p.bob.Handle(proto, timeLeft)
			var callers sync.WaitGroup
			for i := range 20 { // all on a connection that is yet to be made
				callers.Go(func() {
					ctx, timeout := context.WithoutCancel(p.ctx), time.Duration(i%4)*time.Minute
					if timeout > 0 {
						var cancel context.CancelFunc
						ctx, cancel = context.WithTimeout(ctx, timeout)
						defer cancel()
					}
					reply, err := p.alice.Request(ctx, p.to, proto, make([]byte, size))
					left, _ := time.ParseDuration(string(reply))
					if err != nil || left > timeout || left < timeout-5*time.Second {
						p.Errorf("%d bytes with a timeout of %v: the handler had %s (%v)", size, timeout, reply, err)
					}
				})
			}
			callers.Wait()
		})
	}
}

func TestAnAbsurdDeadlineIsNone(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		p.bob.Handle(proto, timeLeft)
		ctx, cancel := context.WithTimeout(context.Background(), math.MaxInt64)
		defer cancel()
		for range 2 {
			if reply, err := p.alice.Request(ctx, p.to, proto, nil); err != nil || string(reply) != "none" {
				p.Errorf("the handler had %s (%v)", reply, err)
			}
		}
	})
}

func TestBothEndsSeeTheDeadlinePass(t *testing.T) {
	test := func(p *pair) {
		ended := make(chan error, 1)
		p.bob.Handle(proto, func(ctx context.Context, _ *missive.Message) error {
			<-ctx.Done()
			ended <- ctx.Err()
			return nil // which must not pass for a reply
		})
		p.ping(p.alice)
		for range 10 {
			ctx, cancel := context.WithTimeout(p.ctx, 2*rtt)
			_, err := p.alice.Request(ctx, p.to, proto, nil)
			cancel()
			wantIs(p, err, context.DeadlineExceeded)
			if err := <-ended; p.net != nil {
				wantIs(p, err, context.DeadlineExceeded)
			}
		}
	}
	onEach(t, clean, test)
	test(newPair(t, "tcp", nil))
}

func TestARequestThatRunsOutInTheQueueDoesNotRun(t *testing.T) {
	onBoth(t, func(p *pair) {
		var requests atomic.Int32
		p.bob.Handle(proto, func(_ context.Context, m *missive.Message) error {
			if m.IsRequest() {
				requests.Add(1)
			} else {
				time.Sleep(time.Second)
			}
			return nil
		})
		p.send(nil, missive.Lifetime(time.Hour))
		_, err := p.alice.Request(p.ctx, p.to, proto, nil, missive.Lifetime(100*time.Millisecond))
		wantIs(p, err, missive.ErrExpired, missive.ErrNotRun)
		_, err = p.alice.Request(p.ctx, p.to, proto, nil, missive.Lifetime(100*time.Millisecond))
		if err != nil || requests.Load() != 1 {
			p.Errorf("%d requests ran (%v)", requests.Load(), err)
		}
	})
}

const errNotFound missive.Code = 404

func wantNotFound(t testing.TB, err error) {
	t.Helper()
	code, _ := errors.AsType[missive.Code](err)
	remote, _ := errors.AsType[*missive.RemoteError](err)
	if !errors.Is(err, errNotFound) || code != errNotFound || errors.Is(err, missive.Code(403)) || remote == nil || remote.Message != "room 7: code 404" {
		t.Errorf("got %v", err)
	}
}

func TestAHandlersErrorCarriesItsCode(t *testing.T) {
	onEach(t, clean, func(p *pair) {
		failure := fmt.Errorf("room 7: %w", errNotFound)
		p.bob.Handle(proto, func(context.Context, *missive.Message) error { return failure })
		p.bob.HandleStream("/stream", func(context.Context, *missive.Stream) error { return failure })
		_, err := p.alice.Request(p.ctx, p.to, proto, nil)
		wantNotFound(p, err)
		s, err := p.alice.OpenStream(p.ctx, p.to, "/stream")
		must(p, err)
		defer s.Close()
		_, err = io.ReadAll(s)
		wantNotFound(p, err)
	})
}

func TestAHandlerThatRanCannotSayThatItDidNot(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		p.bob.Handle(proto, func(ctx context.Context, m *missive.Message) error {
			if len(m.Data()) > 0 {
				return errors.New(string(m.Data()))
			}
			_, err := p.bob.Request(ctx, missive.AddrOf(m.Peer()), "/absent", nil)
			wantIs(p, err, missive.ErrNotRun, missive.ErrUnsupported)
			return err
		})
		for _, text := range []string{"", "refused for a limit: mine", "refused, for it has expired"} {
			_, err := p.alice.Request(p.ctx, p.to, proto, []byte(text))
			if _, ok := errors.AsType[*missive.RemoteError](err); !ok || errors.Is(err, missive.ErrNotRun) {
				p.Errorf("%q: got %v", text, err)
			}
		}
	})
}

func TestAnotherCallsErrNotRunIsNotPassedOn(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		_, resume := stall(p, p.bob)
		defer resume()
		ctx, cancel := context.WithCancelCause(p.ctx) // as an errgroup does
		time.AfterFunc(time.Second, func() {
			_, err := p.alice.Request(p.ctx, p.to, "/absent", nil)
			cancel(err)
		})
		_, err := p.alice.Request(ctx, p.to, proto, numbered(0, 8))
		wantIs(p, context.Cause(ctx), missive.ErrNotRun)
		if !errors.Is(err, missive.ErrUnsupported) || errors.Is(err, missive.ErrNotRun) {
			p.Errorf("got %v", err)
		}
	})
}
