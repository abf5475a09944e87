package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/mesh"
)

// The journal's topics for the mesh.
const (
	membersTopic   = "members"   // "joined ID", "left ID gracefully" and "left ID"
	gossipTopic    = "gossip"    // each word of the shared set, when it is new
	broadcastTopic = "broadcast" // as [signed] has it
	unicastTopic   = "unicast"
)

// A member is a peer's part in a mesh.
type member struct {
	mesh    *mesh.Mesh
	channel *mesh.Channel
}

// MeshSettings are the part of a [mesh.Config] that the tests vary.
type MeshSettings struct {
	Secret      string
	NoDiscovery bool
}

// StartMesh starts a mesh whose only member is this peer.
func (p *Peer) StartMesh(settings MeshSettings, _ *None) error {
	secret, err := mesh.ParseSecret(settings.Secret)
	if err != nil {
		return err
	}
	p.member.mesh, err = mesh.New(p.node, mesh.Config{Secret: secret, NoDiscovery: settings.NoDiscovery, RepairInterval: 200 * time.Millisecond})
	if err != nil {
		return err
	}
	events := p.member.mesh.Events(context.Background())
	go func() {
		for e := range events {
			entry := fmt.Sprint(e.Kind, " ", e.Peer)
			if e.Graceful {
				entry += " gracefully"
			}
			p.journal.add(membersTopic, entry)
		}
	}()
	return nil
}

// OpenChannel opens the mesh's one channel.
func (p *Peer) OpenChannel(None, *None) (err error) {
	noteUnder := func(topic string) mesh.Handler {
		return func(_ context.Context, origin peer.ID, data []byte) error {
			p.journal.add(topic, signed(origin, data))
			return nil
		}
	}
	p.member.channel, err = p.member.mesh.Open("release", mesh.ChannelConfig{
		State:       &wordSet{words: map[string]bool{}, journal: &p.journal},
		OnBroadcast: noteUnder(broadcastTopic),
		OnUnicast:   noteUnder(unicastTopic),
	})
	return err
}

func signed(origin peer.ID, data []byte) string { return fmt.Sprint(summary(data), " from ", origin) }

// Join joins the mesh of another peer.
func (p *Peer) Join(seed string, _ *None) error {
	return withAddr(seed, func(ctx context.Context, addr missive.Addr) error { return p.member.mesh.Join(ctx, addr) })
}

// Leave says goodbye to the mesh.
func (p *Peer) Leave(None, *None) error { return p.member.mesh.Close() }

// Gossip adds words to the shared set, each in an update of its own.
func (p *Peer) Gossip(words []string, _ *None) error {
	for _, word := range words {
		if err := p.member.channel.Gossip([]byte(word)); err != nil {
			return err
		}
	}
	return nil
}

// A Post is one message of each size, as [payload] makes it, for one member or for all.
type Post struct {
	To    peer.ID `json:",omitempty"`
	Sizes []int
}

// Post sends unicasts, or broadcasts.
func (p *Peer) Post(post Post, _ *None) (err error) {
	ctx, cancel := withWaitLimit()
	defer cancel()
	for _, size := range post.Sizes {
		if post.To == "" {
			err = p.member.channel.Broadcast(ctx, payload(0, size))
		} else {
			err = p.member.channel.Unicast(ctx, post.To, payload(0, size))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A wordSet is a [mesh.State] that only grows. An update is words with spaces between.
type wordSet struct {
	mu      sync.Mutex
	words   map[string]bool
	journal *journal
}

func (s *wordSet) Empty() mesh.State {
	return &wordSet{words: map[string]bool{}, journal: new(journal)}
}

func (s *wordSet) Merge(update []byte) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var added []string
	for word := range strings.FieldsSeq(string(update)) {
		if !s.words[word] {
			s.words[word] = true
			s.journal.add(gossipTopic, word)
			added = append(added, word)
		}
	}
	return []byte(strings.Join(added, " ")), nil
}

func (s *wordSet) Snapshot() (parts [][]byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for words := range slices.Chunk(slices.Sorted(maps.Keys(s.words)), 100) {
		parts = append(parts, []byte(strings.Join(words, " ")))
	}
	return parts
}
