package mesh_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/mesh"
	"github.com/missive/missive/missivetest"
)

var (
	quiet = slog.New(slog.DiscardHandler)
	clean = missivetest.Link{Delay: 5 * time.Millisecond}
	rough = missivetest.Link{Delay: 5 * time.Millisecond, Jitter: 5 * time.Millisecond, Loss: 0.05, Repeat: 0.02, Reorder: 0.05, Seed: 7}
	fixed = mesh.Config{NoDiscovery: true}
)

// A set is a State that only grows. An update is words.
type set struct {
	mu     sync.Mutex
	words  map[string]bool
	merges atomic.Int64
}

func (*set) Empty() mesh.State { return &set{words: map[string]bool{}} }

func (s *set) Merge(update []byte) (changes []byte, err error) {
	s.merges.Add(1)
	switch string(update) {
	case "refuse":
		return nil, errors.New("refused")
	case "panic":
		panic("in Merge")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for word := range strings.FieldsSeq(string(update)) {
		if !s.words[word] {
			s.words[word], changes = true, fmt.Append(changes, word, " ")
		}
	}
	return changes, nil
}

func (s *set) Snapshot() (parts [][]byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for words := range slices.Chunk(slices.Sorted(maps.Keys(s.words)), 100) {
		parts = append(parts, []byte(strings.Join(words, " ")))
	}
	return parts
}

func (s *set) has(word string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.words[word]
}

// A cluster is peers on a simulated network, with keys and faults from fixed seeds.
type cluster struct {
	testing.TB
	net    *missivetest.Network
	keys   *rand.ChaCha8
	limits missive.Limits
	peers  []*member
	rounds int
}

type member struct {
	*mesh.Mesh
	host    *missivetest.Host
	node    *missive.Node
	id      peer.ID
	config  mesh.Config
	channel *mesh.Channel
	state   *set

	mu       sync.Mutex
	received []letter
	events   []mesh.Event
}

type letter struct {
	origin peer.ID
	text   string
}

func simulate(t *testing.T, link missivetest.Link, test func(*cluster)) {
	t.Helper()
	if *scale == 0 {
		t.Parallel()
	}
	synctest.Test(t, func(t *testing.T) {
		test(&cluster{TB: t, net: missivetest.NewNetwork(link), keys: rand.NewChaCha8([32]byte{byte(link.Seed)})})
	})
}

func (c *cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) newKey() crypto.PrivKey {
	key, _, err := crypto.GenerateEd25519Key(c.keys)
	c.must(err)
	return key
}

func (c *cluster) newNode(host *missivetest.Host, key crypto.PrivKey) *missive.Node {
	node, err := missive.New(missive.Config{Network: host, Key: key, Listen: []string{"127.0.0.1:4001"}, Logger: quiet, Limits: c.limits})
	c.must(err)
	c.Cleanup(func() { node.Close() })
	return node
}

// start returns a peer with the test's channel open.
func (c *cluster) start(host *missivetest.Host, key crypto.PrivKey, config mesh.Config) *member {
	p := &member{host: host, node: c.newNode(host, key), config: config, state: &set{words: map[string]bool{}}}
	var err error
	config.Logger = cmp.Or(config.Logger, quiet)
	p.id = p.node.ID()
	p.Mesh, err = mesh.New(p.node, config)
	c.must(err)
	c.Cleanup(func() { p.node.Close() })
	receive := func(_ context.Context, origin peer.ID, data []byte) error {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.received = append(p.received, letter{origin, string(data)})
		return nil
	}
	p.channel, err = p.Open("test", mesh.ChannelConfig{State: p.state, OnUnicast: receive, OnBroadcast: receive})
	c.must(err)
	return p
}

func (c *cluster) add(config mesh.Config) *member {
	c.peers = append(c.peers, c.start(c.net.Host(), c.newKey(), config))
	return c.peers[len(c.peers)-1]
}

// kill also closes the node, which would otherwise dial from new sockets.
func (p *member) kill() {
	p.host.Kill()
	go p.node.Close()
	synctest.Wait()
}

// restart kills a peer, and starts another with its key and address.
func (c *cluster) restart(i int) *member {
	old := c.peers[i]
	old.kill()
	c.peers[i] = c.start(old.host, old.node.Key(), old.config)
	return c.peers[i]
}

func (c *cluster) join(p *member, to ...*member) {
	c.Helper()
	for _, other := range to {
		c.must(p.Join(c.Context(), other.node.Addr()))
	}
}

// chain links n peers in a line.
func (c *cluster) chain(n int) []*member {
	c.Helper()
	for i := range n {
		if p := c.add(fixed); i > 0 {
			c.join(p, c.peers[i-1])
		}
	}
	c.whole(c.peers...)
	return c.peers
}

// crowd starts n peers at once, which know only the first.
func (c *cluster) crowd(n int, config mesh.Config) []*member {
	c.Helper()
	for range n {
		c.add(config)
	}
	c.allJoin()
	return c.peers
}

func (c *cluster) allJoin() {
	c.Helper()
	var all sync.WaitGroup
	for _, p := range c.peers {
		all.Go(func() {
			if err := p.Join(c.Context(), c.peers[0].node.Addr()); err != nil {
				c.Error(err)
			}
		})
	}
	all.Wait()
	c.whole(c.peers...)
}

// within waits until holds is true of each peer.
func (c *cluster) within(limit time.Duration, what string, peers []*member, holds func(*member) bool) {
	c.Helper()
	deadline := time.Now().Add(limit)
	for _, p := range peers {
		for !holds(p) {
			if time.Now().After(deadline) {
				c.Fatalf("after %v, peer %d lacks %s: %+v", limit, slices.Index(c.peers, p), what, p.Stats())
			}
			time.Sleep(10 * time.Millisecond)
		}
	}
}

// whole waits until the peers' members are just each other.
func (c *cluster) whole(peers ...*member) {
	c.Helper()
	c.within(2*time.Minute, "its members", peers, func(p *member) bool { return p.Stats().Members == len(peers) })
}

// agree waits until the peers all have the same picture of the mesh.
func (c *cluster) agree(peers ...*member) {
	c.Helper()
	c.whole(peers...)
	time.Sleep(10 * time.Second)
	c.within(time.Minute, "the same graph", peers, func(p *member) bool { return sameGraph(p.Members(), peers[0].Members()) })
}

func sameGraph(a, b []mesh.Member) bool {
	return slices.EqualFunc(a, b, func(a, b mesh.Member) bool {
		return a.Addr.ID() == b.Addr.ID() && slices.Equal(a.Neighbours, b.Neighbours)
	})
}

func (c *cluster) converged(limit time.Duration, peers ...*member) {
	c.Helper()
	c.within(limit, "the same state", peers, func(p *member) bool {
		return !slices.ContainsFunc(peers, func(q *member) bool { return !slices.EqualFunc(p.state.Snapshot(), q.state.Snapshot(), bytes.Equal) })
	})
}

// works has each peer gossip, broadcast and unicast. State must converge with no need
// of repair, and every letter must reach its handlers exactly once.
func (c *cluster) works(peers ...*member) {
	c.Helper()
	c.agree(peers...)
	c.rounds++
	word := func(kind string, i int) string { return fmt.Sprint(kind, c.rounds, "-", i) }
	for i, p := range peers {
		c.must(p.channel.Gossip([]byte(word("gossip", i))))
		c.must(p.channel.Broadcast(c.Context(), []byte(word("broadcast", i))))
		c.must(p.channel.Unicast(c.Context(), peers[(i+len(peers)/2)%len(peers)].id, []byte(word("unicast", i))))
	}
	time.Sleep(3 * time.Second)
	for j, p := range peers {
		for i, origin := range peers {
			broadcasts, unicasts := p.count(origin.id, word("broadcast", i)), p.count(origin.id, word("unicast", i))
			if !p.state.has(word("gossip", i)) || broadcasts != one(i != j) || unicasts != one(j == (i+len(peers)/2)%len(peers)) {
				c.Fatalf("peer %d has from %d: gossip %v, %d broadcasts, %d unicasts; %+v", j, i, p.state.has(word("gossip", i)), broadcasts, unicasts, p.Stats())
			}
		}
	}
	c.converged(0, peers...)
}

func one(b bool) int {
	if b {
		return 1
	}
	return 0
}

func (p *member) letters() []letter {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.received
}

func (p *member) count(origin peer.ID, text string) (n int) {
	for _, l := range p.letters() {
		n += one(l == letter{origin, text})
	}
	return n
}

// watch keeps the peer's events from now on.
func (p *member) watch(ctx context.Context) {
	events := p.Events(ctx)
	go func() {
		for e := range events {
			p.mu.Lock()
			p.events = append(p.events, e)
			p.mu.Unlock()
		}
	}()
}

func (p *member) eventsOf(id peer.ID) []mesh.Event {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.events), func(e mesh.Event) bool { return e.Peer != id })
}

func (c *cluster) each(as, bs []*member, do func(a, b *missivetest.Host)) {
	for _, a := range as {
		for _, b := range bs {
			do(a.host, b.host)
		}
	}
}

func (c *cluster) wantError(err, condition error, text string) {
	c.Helper()
	if err == nil || condition != nil && !errors.Is(err, condition) || !strings.Contains(err.Error(), text) {
		c.Fatalf("got %v, want %v with %q", err, condition, text)
	}
}
