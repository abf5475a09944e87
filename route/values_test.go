package route_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/tcp"
	"github.com/missive/missive/transport/udp"
)

var label, arrival = message.NewKey[string]("label"), message.NewKey[bool]("arrival")

// A labelled transport records the label of each message that it sends, and marks those that it receives.
type labelled struct {
	route.Transport
	mu     sync.Mutex
	labels []string
}

func (l *labelled) Send(batch ...*message.Message) error {
	l.mu.Lock()
	for _, m := range batch {
		text, _ := label.Get(m.Context())
		l.labels = append(l.labels, text)
	}
	l.mu.Unlock()
	return l.Transport.Send(batch...)
}

func (l *labelled) take() (labels []string) {
	synctest.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	labels, l.labels = l.labels, nil
	return labels
}

func (l *labelled) Listen(addr ma.Multiaddr, r route.Receiver) (ma.Multiaddr, error) {
	return l.Transport.Listen(addr, marking{r})
}

type marking struct{ route.Receiver }

func (r marking) Receive(batch ...*message.Message) {
	for _, m := range batch {
		arrival.Set(m.Context(), true)
	}
	r.Receiver.Receive(batch...)
}

func TestValuesPassBetweenAnEndpointAndItsTransport(t *testing.T) {
	for _, c := range []struct{ transport, layer, want string }{
		{"tcp", "", `["a" "" "b"]`},
		{"tcp", "noise", `["a" "" "b"]`},
		{"tcp", "tls", `["a" "" "b"]`},
		{"udp", "noise", `["a" "a" "" "" "b"]`},
	} {
		synctest.Test(t, func(t *testing.T) {
			network := missivetest.NewNetwork(missivetest.Link{})
			start := func() (*route.Router, *labelled) {
				host := network.Host()
				l := &labelled{Transport: tcp.New(tcp.Config{Network: host})}
				if c.transport == "udp" {
					l.Transport = udp.New(udp.Config{Network: host})
				}
				return host.Node(t, missive.Config{Listen: []string{}, Transports: []route.Transport{l}}).Router(), l
			}
			dialer, sent := start()
			listener, _ := start()
			need := route.Need{Props: message.MergeSplit}
			if c.layer != "" {
				need.Via = []string{c.layer}
			}
			received := make(chan byte, 5)
			addr, err := listener.Listen(ma.StringCast("/ip4/127.0.0.1/"+c.transport+"/0"), need, func(chain *route.Chain) error {
				chain.Attach(endpoint(func(m *message.Message) error {
					marked, _ := arrival.Get(m.Context())
					if stale, _ := label.Get(m.Context()); !marked || stale != "" {
						t.Errorf("%v: a message arrived with mark %v and label %q", c, marked, stale)
					}
					label.Set(m.Context(), "only for this one")
					for _, b := range m.Data() {
						received <- b
					}
					return nil
				}))
				return nil
			})
			must(t, err)
			var hop *route.Hop
			conn, err := dialer.Dial(context.Background(), []ma.Multiaddr{addr}, need, func(chain *route.Chain) error {
				hop = chain.Attach(endpoint(nil))
				return nil
			})
			must(t, err)
			sent.take()

			var a, b, none message.Context
			label.Set(&a, "a")
			label.Set(&b, "b")
			conn.Lock()
			for _, from := range []*message.Context{&a, &a, &none, &none, &b} {
				m := message.New([]byte{1})
				m.Context().SetValues(from.Values())
				must(t, hop.Down(m))
			}
			conn.Unlock()
			for range 5 {
				<-received
			}
			if got := fmt.Sprintf("%q", sent.take()); got != c.want {
				t.Errorf("%v: the transport saw %s", c, got)
			}
		})
	}
}
