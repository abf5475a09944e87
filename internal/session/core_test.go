package session

import (
	"errors"
	"slices"
	"sync"
	"testing"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/tcp"
)

var errLost = errors.New("lost")

// A recorder is a host that notes what it is told.
type recorder struct {
	Host
	events  []string
	refusal error
}

func (r *recorder) Opened(Session) error {
	r.events = append(r.events, "opened")
	return r.refusal
}

func (r *recorder) Retiring(Session) { r.events = append(r.events, "retiring") }

func (r *recorder) Closed(_ Session, cause error) { r.events = append(r.events, cause.Error()) }

func (r *recorder) Finished(Session) { r.events = append(r.events, "finished") }

// newCore returns a core on a raw TCP connection.
func newCore(t *testing.T, host Host) *Core {
	router, err := route.New(route.Config{Transports: []route.Transport{tcp.New(tcp.Config{})}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { router.Close() })
	need := route.Need{Props: message.MergeSplit}
	addr, err := router.Listen(ma.StringCast("/ip4/127.0.0.1/tcp/0"), need, func(*route.Chain) error { return nil })
	if err != nil {
		t.Fatal(err)
	}
	c := new(Core)
	_, err = router.Dial(t.Context(), []ma.Multiaddr{addr}, need, func(chain *route.Chain) error {
		c.Init(nil, &Env{Host: host}, chain, new(sync.Mutex))
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestTheHostHearsOfEachStepOnce(t *testing.T) {
	steps := map[rune]func(*Core){
		'a': func(c *Core) { c.Announce() },
		'r': func(c *Core) { c.Advance(Retiring) },
		'c': func(c *Core) { c.Advance(Closing) },
		'e': func(c *Core) { c.End(errLost); c.Signal() },
		'+': (*Core).StartTask,
		'-': func(c *Core) { c.EndTask(); c.Signal() },
	}
	for _, c := range []struct {
		steps  string
		state  State
		events []string
	}{
		{"", Opening, nil},
		{"a", Active, []string{"opened"}},
		{"arr", Retiring, []string{"opened", "retiring"}},
		{"acr", Closing, []string{"opened", "retiring"}},
		{"arce", Finished, []string{"opened", "retiring", "lost", "finished"}},
		{"aeerc", Finished, []string{"opened", "lost", "finished"}},
		{"a++e-", Closed, []string{"opened", "lost"}},
		{"a++e--+-", Finished, []string{"opened", "lost", "finished"}},
		{"ra", Retiring, []string{"opened", "retiring"}},
		{"rea", Finished, nil},
	} {
		host := new(recorder)
		core := newCore(t, host)
		for _, step := range c.steps {
			steps[step](core)
		}
		if core.State() != c.state || !slices.Equal(host.events, c.events) {
			t.Errorf("%q: state %d, and the host heard %q", c.steps, core.State(), host.events)
		}
		if gone := errors.Is(core.CheckActive(), ErrGone); gone != (c.state > Active) {
			t.Errorf("%q: CheckActive gives %v", c.steps, core.CheckActive())
		}
		if cancelled := core.HandlerContext().Err() != nil; cancelled != (c.state == Finished) {
			t.Errorf("%q: handlers cancelled: %v", c.steps, cancelled)
		}
	}
}

func TestAHostThatRefusesHearsNoMore(t *testing.T) {
	host := &recorder{refusal: route.ErrClosed}
	core := newCore(t, host)
	if err := core.Announce(); !errors.Is(err, route.ErrClosed) {
		t.Error(err)
	}
	core.End(errLost)
	core.Signal()
	if !slices.Equal(host.events, []string{"opened"}) {
		t.Error(host.events)
	}
}
