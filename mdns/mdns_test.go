package mdns

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	ma "github.com/multiformats/go-multiaddr"
	dns "golang.org/x/net/dns/dnsmessage"
)

// A wire is a host's LANs in memory, with the test as everyone else on them.
type wire struct {
	in      chan packet
	changed chan struct{}

	mu    sync.Mutex
	links []link
	sent  []packet
}

func newWire(links ...link) *wire {
	return &wire{in: make(chan packet), changed: make(chan struct{}), links: links}
}

func (w *wire) received() <-chan packet { return w.in }
func (w *wire) close()                  {}

func (w *wire) rejoin() ([]link, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.links) == 0 {
		return nil, errNoInterface
	}
	return w.links, nil
}

func (w *wire) send(l link, data []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sent = append(w.sent, packet{l, data})
	return nil
}

func (w *wire) setLinks(links ...link) {
	w.mu.Lock()
	w.links = links
	w.mu.Unlock()
	w.changed <- struct{}{}
}

// sentIn waits, and returns what was sent since the last call.
func (w *wire) sentIn(d time.Duration) []packet {
	time.Sleep(d)
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	sent := w.sent
	w.sent = nil
	return sent
}

func (w *wire) ask(ctx context.Context, found func(record) bool) error {
	return ask(ctx, w, w.changed, found)
}

func (w *wire) announce(listeners *[]ma.Multiaddr, changed chan struct{}) (stop func(), err error) {
	a := &announcer{
		id: bob, network: w, hostChanged: w.changed, logger: slog.New(slog.DiscardHandler),
		listeners: func() ([]ma.Multiaddr, <-chan struct{}) { return *listeners, changed },
	}
	return a.start()
}

// wantAnswers checks packets, each written as its link and its addresses, or "goodbye".
func wantAnswers(t *testing.T, packets []packet, want ...string) {
	t.Helper()
	var got []string
	for _, p := range packets {
		var answer dns.Message
		if err := answer.Unpack(p.data); err != nil {
			t.Fatal(err)
		}
		if answer.Answers[0].Header.TTL == 0 {
			got = append(got, p.link.Name+" goodbye")
		} else {
			got = append(got, fmt.Sprint(p.link.Name, " ", answer.Additionals[0].Body.(*dns.TXTResource).TXT))
		}
	}
	text := strings.NewReplacer(addrPrefix, "", "/p2p/"+bob.String(), "").Replace(strings.Join(slices.Sorted(slices.Values(got)), "; "))
	if text != strings.Join(want, "; ") {
		t.Errorf("sent %q, want %q", text, want)
	}
}

func TestAnnouncerAnswersAtMostOnceASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const answer = "eth0 [/ip4/10.0.1.2/tcp/1]"
		w, listeners := newWire(home), addrs("/ip4/127.0.0.1/tcp/1", "/ip4/10.0.1.2/tcp/1")
		stop := must(w.announce(&listeners, nil))
		wantAnswers(t, w.sentIn(time.Hour), answer, answer, answer)

		other := dns.Message{Questions: []dns.Question{{Name: dns.MustNewName("_http._tcp.local."), Type: dns.TypePTR, Class: dns.ClassINET}}}
		w.in <- packet{home, must(other.Pack())}
		w.in <- packet{office, must(packQuery())}
		wantAnswers(t, w.sentIn(time.Minute))

		w.in <- packet{home, must(packQuery())}
		wantAnswers(t, w.sentIn(maxAnswerDelay), answer)
		for range 300 {
			w.in <- packet{home, must(packQuery())}
			time.Sleep(8 * time.Millisecond)
		}
		wantAnswers(t, w.sentIn(time.Minute), answer, answer, answer)

		stop()
		stop()
		wantAnswers(t, w.sentIn(0), "eth0 goodbye")
	})
}

func TestAnnouncerFollowsChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, listeners, changed := newWire(home), addrs("/ip4/10.0.1.2/tcp/1", "/ip4/10.0.2.2/tcp/1"), make(chan struct{})
		defer must(w.announce(&listeners, changed))()
		name := w.sentIn(time.Minute)[0].records()[0].name

		w.setLinks(home, office)
		wantAnswers(t, w.sentIn(0), "eth0 [/ip4/10.0.1.2/tcp/1]", "eth1 [/ip4/10.0.2.2/tcp/1]")
		w.setLinks()
		wantAnswers(t, w.sentIn(time.Minute))
		w.setLinks(home)
		wantAnswers(t, w.sentIn(time.Minute)[:1], "eth0 [/ip4/10.0.1.2/tcp/1]")

		listeners = addrs("/ip6/fd00::2/tcp/1")
		changed <- struct{}{}
		sent := w.sentIn(0)
		wantAnswers(t, sent, "eth0 [/ip6/fd00::2/tcp/1]", "eth0 goodbye")
		if sent[1].records()[0].name == name {
			t.Error("go-libp2p would not read other addresses under the same name")
		}
	})
}

func TestAnnouncerSaysWhyItCannotStart(t *testing.T) {
	for cause, listeners := range map[string][]ma.Multiaddr{
		"does not listen":                 nil,
		"only on loopback":                addrs("/ip4/127.0.0.1/tcp/1", "/ip6/::1/tcp/1"),
		"no interface that has multicast": addrs("/ip4/127.0.0.1/tcp/1", "/ip4/10.9.9.9/tcp/1"),
	} {
		if _, err := newWire(home).announce(&listeners, nil); !strings.Contains(fmt.Sprint(err), cause) {
			t.Errorf("want %q, and got %v", cause, err)
		}
	}
}

func answerOf(n int, name string) packet {
	return packet{home, textAnswer(name+"."+service, ttl, lineOf("/ip4/10.0.1.3/tcp/1", idOf(n)))}
}

func TestFind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, start := newWire(home), time.Now()
		_, err := find(t.Context(), bob, w.ask)
		if took, queries := time.Since(start), len(w.sentIn(0)); !strings.Contains(fmt.Sprint(err), "not found on the LAN") || took != findTimeout || queries != 3 {
			t.Errorf("after %v and %d queries: %v", took, queries, err)
		}

		start = time.Now()
		go func() {
			time.Sleep(time.Millisecond)
			for n := 2 * maxPeers; n >= 0; n-- { // no crowd hides the peer
				w.in <- answerOf(n, "a")
			}
		}()
		if found, err := find(t.Context(), bob, w.ask); len(found) != 1 || time.Since(start) != time.Millisecond {
			t.Errorf("after %v: %v, %v", time.Since(start), found, err)
		}

		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := find(ctx, bob, w.ask); !errors.Is(err, context.Canceled) {
			t.Errorf("cancelled: %v", err)
		}
		if _, err := find(t.Context(), bob, newWire().ask); !errors.Is(err, errNoInterface) {
			t.Errorf("with no interface: %v", err)
		}
	})
}

func TestBrowse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, found := newWire(home), make(chan error, 4*maxPeers)
		go func() {
			for _, err := range browse(t.Context(), w.ask) {
				found <- err
			}
		}()
		want := func(what string, count int) {
			synctest.Wait()
			if len(found) != count {
				t.Errorf("%s: %d peers, want %d", what, len(found), count)
			}
			for len(found) > 0 {
				must(0, <-found)
			}
		}
		w.in <- answerOf(0, "a")
		w.in <- answerOf(0, "a")
		want("a repeated answer", 1)
		w.in <- answerOf(0, "b")
		want("a restart", 1)

		if queries := len(w.sentIn(10 * time.Minute)); queries != 16 {
			t.Errorf("%d queries in ten minutes", queries)
		}
		w.setLinks(home, office)
		if queries := len(w.sentIn(0)); queries != 2 {
			t.Errorf("%d queries on two links, after a change", queries)
		}

		for n := range 2 * maxPeers {
			w.in <- answerOf(n, "c")
		}
		want("a flood", maxPeers)
		time.Sleep(time.Second)
		for n := range 2 * maxPeers {
			w.in <- answerOf(n, "c")
		}
		want("a second later", peersPerSecond)
	})
}
