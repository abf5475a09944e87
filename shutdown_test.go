package missive_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

// A runLedger counts how often each request has run.
type runLedger struct {
	mu   sync.Mutex
	runs map[string]int
}

func (l *runLedger) serve(n *missive.Node) {
	n.Handle(proto, func(_ context.Context, m *missive.Message) error {
		l.mu.Lock()
		l.runs[string(m.Data())]++
		l.mu.Unlock()
		time.Sleep(time.Duration(len(m.Data())%5) * 10 * time.Millisecond)
		return nil
	})
}

// restartUnderLoad has clients call all the time, and repeat what did not run, while the server restarts.
func restartUnderLoad(p *pair, clients int, seed uint64) (repeated, inDoubt int) {
	ledger, end := &runLedger{runs: map[string]int{}}, time.Now().Add(4*time.Second)
	ledger.serve(p.bob)
	var callers sync.WaitGroup
	for i := range clients {
		client := p.net.Host().Node(p, missive.Config{})
		for j := range 2 {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(seed, uint64(2*i+j)))
				for n := 0; time.Now().Before(end); {
					time.Sleep(time.Duration(random.IntN(30_000)) * time.Microsecond)
					name := fmt.Sprint(i, " ", j, " ", n)
					_, err := client.Request(p.ctx, p.to, proto, []byte(name))
					ledger.mu.Lock()
					switch runs := ledger.runs[name]; {
					case err == nil && runs == 1:
						n++
					case errors.Is(err, missive.ErrNotRun) && runs == 0:
						repeated++
					case err == nil || errors.Is(err, missive.ErrNotRun):
						p.Errorf("request %s ran %d times, and returned %v", name, runs, err)
						n++
					default:
						p.Logf("request %s ran %d times: %v", name, runs, err)
						inDoubt++
						n++
					}
					ledger.mu.Unlock()
				}
			})
		}
	}
	time.Sleep(time.Second + time.Duration(seed)*7*time.Millisecond)
	must(p, p.bob.Shutdown(p.ctx))
	next := p.bobHost.Node(p, missive.Config{Key: p.bob.Key(), Listen: []string{p.to.Multiaddrs()[0].String()}})
	ledger.serve(next)
	callers.Wait()
	return repeated, inDoubt
}

func TestNoRequestIsInDoubtAfterAGracefulRestart(t *testing.T) {
	for seed := range uint64(3) {
		onEach(t, missivetest.Link{Delay: rtt / 2, Jitter: 5 * time.Millisecond, Seed: seed}, func(p *pair) {
			if repeated, inDoubt := restartUnderLoad(p, 10, seed); repeated == 0 || inDoubt > 0 {
				p.Errorf("%d requests were repeated, and %d left in doubt", repeated, inDoubt)
			}
		})
	}
}

func TestNotRunIsNeverWrongOnABadLink(t *testing.T) {
	for seed := range uint64(3) {
		onEach(t, missivetest.Link{Delay: rtt / 2, Loss: 0.1, Reorder: 0.1, Seed: seed}, func(p *pair) {
			if repeated, _ := restartUnderLoad(p, 10, seed); repeated == 0 {
				p.Error("no request was repeated")
			}
		})
	}
}

func TestARequestThatWasCutShortMayHaveRun(t *testing.T) {
	onEach(t, clean, func(p *pair) {
		p.bob.Handle(proto, func(ctx context.Context, _ *missive.Message) error {
			<-ctx.Done()
			return nil
		})
		result := make(chan error)
		go func() {
			_, err := p.alice.Request(p.ctx, p.to, proto, nil)
			result <- err
		}()
		time.Sleep(time.Second)
		ctx, cancel := context.WithTimeout(p.ctx, 30*time.Second)
		defer cancel()
		start := time.Now()
		wantIs(p, p.bob.Shutdown(ctx), context.DeadlineExceeded)
		if err, took := <-result, time.Since(start); err == nil || errors.Is(err, missive.ErrNotRun) || took < 30*time.Second || took > 32*time.Second {
			p.Errorf("after %v: %v", took, err)
		}
	})
}

func TestShutdownLetsAStreamFinish(t *testing.T) {
	onEach(t, clean, func(p *pair) {
		p.bob.HandleStream(proto, func(_ context.Context, s *missive.Stream) error {
			_, err := io.Copy(s, s)
			return err
		})
		s, err := p.alice.OpenStream(p.ctx, p.to, proto)
		must(p, err)
		defer s.Close()
		time.Sleep(time.Second)
		result := make(chan error)
		go func() { result <- p.bob.Shutdown(p.ctx) }()
		time.Sleep(time.Minute)
		_, err = s.Write([]byte("late"))
		must(p, errors.Join(err, s.CloseWrite()))
		if got, err := io.ReadAll(s); err != nil || string(got) != "late" {
			p.Errorf("read %q (%v)", got, err)
		}
		must(p, <-result)
	})
}

func TestAHandlerLearnsThatItsCallerHasGone(t *testing.T) {
	onEach(t, clean, func(p *pair) {
		ended := make(chan string)
		p.bob.HandleStream(proto, func(ctx context.Context, s *missive.Stream) error {
			<-s.Done()
			data, err := io.ReadAll(s)
			ended <- fmt.Sprint(string(data), " ", err, " ", ctx.Err())
			return nil
		})
		s, err := p.alice.OpenStream(p.ctx, p.to, proto)
		must(p, err)
		_, err = s.Write([]byte("watch"))
		must(p, errors.Join(err, s.CloseWrite()))
		select {
		case <-ended:
			p.Fatal("a caller who still listens has not gone")
		case <-time.After(time.Minute):
		}
		start := time.Now()
		must(p, s.Close())
		if got := <-ended; got != "watch <nil> <nil>" || time.Since(start) > 2*rtt {
			p.Errorf("after %v: %s", time.Since(start), got)
		}
		<-s.Done()
	})
}

func TestAChannelsRequestDidNotRunAfterAShutdown(t *testing.T) {
	onEach(t, clean, func(p *pair) {
		p.bob.Handle("/echo", echo)
		c, err := p.alice.OpenChannel(p.ctx, p.to, "/echo")
		must(p, err)
		_, err = c.Request(p.ctx, nil)
		must(p, errors.Join(err, p.bob.Shutdown(p.ctx)))
		for range 2 { // before it has heard of the close, and after
			_, err = c.Request(p.ctx, nil)
			wantIs(p, err, missive.ErrNotRun, missive.ErrPeerClosed)
		}
	})
}

func TestCloseCutsAShutdownShort(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		stall(p, p.bob)
		p.send(numbered(0, 8))
		p.flush()
		start := time.Now()
		time.AfterFunc(time.Minute, func() { p.bob.Close() })
		wantIs(p, p.bob.Shutdown(p.ctx), context.Canceled)
		if took := time.Since(start); took != time.Minute {
			p.Errorf("it took %v", took)
		}
	})
}
