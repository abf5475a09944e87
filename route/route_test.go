package route_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"strings"
	"testing"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/test/transporttest"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

var must = transporttest.Must

func names(steps []route.Step) string {
	var all []string
	for _, step := range steps {
		all = append(all, step.Name)
	}
	return strings.Join(all, " ")
}

// The dialer adds only what is needed. MergeSplit is a permission.
func ExampleRouter_Plan() {
	node, err := missive.New(missive.Config{})
	if err != nil {
		log.Fatal(err)
	}
	tcp, udp := ma.StringCast("/ip4/192.0.2.1/tcp/1"), ma.StringCast("/ip4/192.0.2.1/udp/1")
	plan := func(addr ma.Multiaddr, props message.Props) {
		steps, err := node.Router().Plan(addr, route.Need{Props: props})
		fmt.Println(names(steps), err)
	}
	plan(tcp, message.Reliable|message.MergeSplit)
	plan(tcp, message.Reliable|message.MergeSplit|message.Encrypted)
	plan(tcp, message.Reliable)
	plan(udp, 0)
	plan(udp, message.Reliable|message.Ordered)
	fmt.Println(node.Close())
	// Output:
	// tcp <nil>
	// tcp multistream noise <nil>
	// tcp frame <nil>
	// udp <nil>
	// udp path retransmit order <nil>
	// <nil>
}

func newRouter(t *testing.T, layers ...route.Layer) *route.Router {
	n, err := missive.New(missive.Config{Layers: layers})
	must(t, err)
	t.Cleanup(func() { must(t, n.Close()) })
	return n.Router()
}

func dial(t *testing.T, addr ma.Multiaddr, need route.Need) (conn net.Conn) {
	_, err := newRouter(t).Dial(context.Background(), []ma.Multiaddr{addr}, need, func(c *route.Chain) error {
		conn = c.Pipe()
		return nil
	})
	must(t, err)
	return conn
}

func TestWhatAPlainListenerSees(t *testing.T) {
	for props, want := range map[message.Props]string{
		message.Reliable | message.MergeSplit: "onetwo",
		message.Reliable:                      "\x03one\x03two",
	} {
		l, err := manet.Listen(ma.StringCast("/ip4/127.0.0.1/tcp/0"))
		must(t, err)
		conn := dial(t, l.Multiaddr(), route.Need{Props: props})
		_, err1 := conn.Write([]byte("one"))
		_, err2 := conn.Write([]byte("two"))
		plain, err := l.Accept()
		must(t, errors.Join(err, err1, err2, conn.Close(), l.Close()))
		if got, err := io.ReadAll(plain); string(got) != want || errors.Join(err, plain.Close()) != nil {
			t.Errorf("%v: got %q, %v", props, got, err)
		}
	}
}

func TestRoutersTalkWithAnyNeed(t *testing.T) {
	for _, listen := range []string{"/ip4/127.0.0.1/tcp/0", "/ip4/127.0.0.1/udp/0"} {
		for props := range message.Encrypted << 1 {
			need := route.Need{Props: props}
			addr, err := newRouter(t).Listen(ma.StringCast(listen), need, func(c *route.Chain) error {
				if has := c.Context().Provided(); !has.Has(props) || has.Has(message.MergeSplit) || (c.Context().Peer() != "") != props.Has(message.Encrypted) {
					t.Errorf("%s: need %v, and have %v", listen, props, has)
				}
				conn := c.Pipe()
				go func() { _, _ = io.Copy(conn, conn) }()
				return nil
			})
			must(t, err)
			conn, buf := dial(t, addr, need), make([]byte, 100)
			for _, text := range []string{"one", "three"} {
				_, err := conn.Write([]byte(text))
				must(t, err)
				if n, err := conn.Read(buf); err != nil || string(buf[:n]) != text {
					t.Fatalf("%s, %v: got %q, %v", listen, props, buf[:n], err)
				}
			}
		}
	}
}

type planned struct {
	route.Layer
	spec route.Spec
}

func (p planned) Spec() route.Spec { return p.spec }

var shiny, dull = message.NewProperty("shiny"), message.NewProperty("dull")

func TestTheCheapestChainWins(t *testing.T) {
	r := newRouter(t,
		planned{spec: route.Spec{Name: "dear", Provides: shiny, Cost: 6}},
		planned{spec: route.Spec{Name: "fussy", Provides: shiny, Needs: message.Reliable, Cost: 1}},
	)
	tcp, udp := ma.StringCast("/ip4/192.0.2.1/tcp/1"), ma.StringCast("/ip4/192.0.2.1/udp/1")
	for want, addr := range map[string]ma.Multiaddr{"tcp frame fussy": tcp, "udp dear": udp} {
		if steps, err := r.Plan(addr, route.Need{Props: shiny}); err != nil || names(steps) != want {
			t.Errorf("want %s, got %s, %v", want, names(steps), err)
		}
	}
	_, err := r.Plan(udp, route.Need{Props: shiny | dull})
	if plan, ok := errors.AsType[*route.PlanError](err); !ok || plan.Missing != dull || !strings.Contains(err.Error(), "need dull") {
		t.Errorf("got %v", err)
	}
}
