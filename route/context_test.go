package route_test

import (
	"errors"
	"testing"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// endpoint is the top of a chain, as a function.
type endpoint func(*message.Message) error

func (e endpoint) Up(m *message.Message) error { return e(m) }

func TestAMessageInheritsFromItsConnectionAndTransport(t *testing.T) {
	origin := message.NewKey[string]("origin")
	for _, listen := range []string{"/ip4/127.0.0.1/tcp/0", "/ip4/127.0.0.1/udp/0"} {
		need, seen := route.Need{Props: message.Reliable | message.Ordered | message.Encrypted}, make(chan struct{})
		addr, err := newRouter(t).Listen(ma.StringCast(listen), need, func(c *route.Chain) error {
			root := c.Conn().Context()
			for root.Parent() != nil {
				root = root.Parent()
			}
			origin.Set(root, "transport")
			c.Attach(endpoint(func(m *message.Message) error {
				defer close(seen)
				got := m.Context()
				if from, _ := origin.Get(got); from != "transport" || got.Conn() != c.Conn() || got.Peer() == "" {
					t.Errorf("%s: key %q, connection %v, peer %q", listen, from, got.Conn(), got.Peer())
				}
				if !got.Source().Equal(c.Conn().Remote()) || !got.Destination().Equal(c.Conn().Context().Source()) {
					t.Errorf("%s: a message from %v says that it is from %v to %v", listen, c.Conn().Remote(), got.Source(), got.Destination())
				}
				if !got.Provided().Has(need.Props) || root.Provided().Has(message.Encrypted) || root.Conn() != nil {
					t.Errorf("%s: the message has %v, and the transport %v", listen, got.Provided(), root.Provided())
				}
				return nil
			}))
			return nil
		})
		must(t, err)
		_, err = dial(t, addr, need).Write([]byte("x"))
		must(t, err)
		<-seen
	}
}

func TestAMessageThatRequiresMoreThanItsChainIsRefused(t *testing.T) {
	hop, heard := dialPlain(t)
	conn := hop.Conn()
	send := func(text string, required message.Props) error {
		m := message.New([]byte(text))
		m.Context().SetRequired(required)
		conn.Lock()
		defer conn.Unlock()
		return hop.Down(m)
	}
	if refusal, _ := errors.AsType[*route.PlanError](send("secret", message.Reliable|message.Encrypted)); refusal == nil || refusal.Missing != message.Encrypted {
		t.Errorf("got %v", refusal)
	}
	must(t, errors.Join(send("public", message.Reliable), conn.Close()))
	if got := heard(); got != "public" {
		t.Errorf("got %q", got)
	}
}

// The table in docs/architecture.md.
func TestEachNeedGetsItsChain(t *testing.T) {
	r := newRouter(t)
	for _, c := range []struct {
		need     message.Props
		tcp, udp string
	}{
		{message.MergeSplit, "tcp", "udp"},
		{0, "tcp frame", "udp"},
		{message.MergeSplit | message.Encrypted, "tcp multistream noise", "udp noise"},
		{message.MergeSplit | message.Reliable | message.Ordered, "tcp", "udp path retransmit order"},
		{message.Reliable | message.Ordered, "tcp frame", "udp path retransmit order"},
	} {
		for addr, want := range map[string]string{"/ip4/192.0.2.1/tcp/1": c.tcp, "/ip4/192.0.2.1/udp/1": c.udp} {
			if steps, err := r.Plan(ma.StringCast(addr), route.Need{Props: c.need}); err != nil || names(steps) != want {
				t.Errorf("%v: got %s, %v; want %s", c.need, names(steps), err, want)
			}
		}
	}
}
