package noise_test

// The refusal packet of docs/wire.md, by hand, against a node in each role.

import (
	"errors"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/test/transporttest"
	"github.com/missive/missive/missivetest"
)

func TestWireRefusalFromAListener(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := missivetest.NewNetwork(missivetest.Link{Delay: time.Millisecond})
		bob := network.Host().Node(t, missive.Config{Listen: []string{"/ip4/127.0.0.1/udp/0/noise"}, Limits: missive.Limits{Conns: 1}})
		transporttest.Must(t, network.Host().Node(t, missive.Config{}).Connect(t.Context(), bob.Addr()))
		time.Sleep(time.Second)
		s := newPlainSocket(t, network)
		s.peer, _ = manet.ToNetAddr(bob.Addr().Multiaddrs()[0][:2])
		for _, c := range []struct {
			name, start string
			size        int
			want        string
		}{
			{"a hello", "\x01\x01dialer 1" + strings.Repeat("\x00", 17) + "\x20", 1200, "\x0adialer 1\x01"},
			{"a later XX", "\x01\x02dialer 2", 1200, "\x0adialer 2\x02\x01"},
			{"a later IK", "\x02\xffdialer 3", 1300, "\x0adialer 3\x02\x01"},
			{"one that is too small", "\x01\x02dialer 4", 1199, ""},
			{"a refusal", "\x0adialer 5\x02\x02", 1200, ""},
		} {
			s.send([]byte(c.start), make([]byte, c.size-len(c.start)))
			got := make([]byte, 2048)
			s.SetReadDeadline(time.Now().Add(time.Second))
			n, _, err := s.ReadFrom(got)
			if string(got[:n]) != c.want || err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("%s drew %q, want %q: %v", c.name, got[:n], c.want, err)
			}
		}
	})
}

func TestWireRefusalToADialer(t *testing.T) {
	const ignored = "did not answer"
	for name, c := range map[string]struct {
		wrongID    bool
		body, want string
	}{
		"full":                       {false, "\x01", "over a limit"},
		"from somebody off the path": {true, "\x01", ignored},
		"other versions":             {false, "\x02\x02\x03", "we speak version 1 of the datagram protocol, and the peer [2 3]"},
		"our own version":            {false, "\x02\x02\x01", ignored},
		"no version":                 {false, "\x02", ignored},
		"no reason":                  {false, "", ignored},
		"an unknown reason":          {false, "\x63", ignored},
	} {
		synctest.Test(t, func(t *testing.T) {
			network := missivetest.NewNetwork(missivetest.Link{Delay: time.Millisecond})
			alice, bob, s := network.Host().Node(t, missive.Config{}), network.Host().Node(t, missive.Config{}), newPlainSocket(t, network)
			at, err := manet.FromNetAddr(s.LocalAddr())
			transporttest.Must(t, err)
			result, start := make(chan error), time.Now()
			go func() { result <- alice.Connect(t.Context(), missive.AddrOf(bob.ID(), at)) }()
			id := s.receive()[2:10]
			if c.wrongID {
				id[0]++
			}
			s.send([]byte{10}, id, []byte(c.body))
			if err := <-result; err == nil || !strings.Contains(err.Error(), c.want) || c.want != ignored && time.Since(start) > 2*time.Millisecond {
				t.Errorf("%s: after %v: %v", name, time.Since(start), err)
			}
		})
	}
}

func TestARefusalAfterTheWelcomeIsIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := missivetest.NewNetwork(missivetest.Link{Delay: time.Millisecond})
		alice, bob := network.Host().Node(t, missive.Config{}), network.Host().Node(t, missive.Config{})
		network.SetFilter(func(p missivetest.Packet) bool {
			if !p.TCP && p.Data[0] == 4 {
				time.AfterFunc(1500*time.Microsecond, func() { network.Inject(p.From, p.To, []byte("\x0a"+string(p.Data[1:9])+"\x01")) })
				time.AfterFunc(time.Second, func() { network.Inject(p.From, p.To, []byte("\x0a"+string(p.Data[1:9])+"\x01")) })
			}
			return true
		})
		transporttest.Must(t, alice.Connect(t.Context(), bob.Addr()))
		time.Sleep(2 * time.Second)
		if stats := alice.Stats(); len(stats.Conns) != 1 || stats.Drops["replayed"] != 2 {
			t.Errorf("%+v", stats)
		}
	})
}
