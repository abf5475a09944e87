package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/kv"
	"github.com/missive/missive/mesh"
)

// Gossip alone does not say when a newcomer has the whole map, so it asks a member by
// unicast. The answer is the map's parts and then the end, each after one of these.
const (
	askForMap byte = iota
	partOfMap
	endOfMap
)

const (
	askAgainAfter = 2 * time.Second
	joinTimeout   = time.Minute
)

// A replica is this node's copy of a mesh's map.
type replica struct {
	mesh    *mesh.Mesh
	self    peer.ID
	data    *kv.Map
	channel *mesh.Channel
	answers chan byte

	mu       sync.Mutex
	out      io.Writer
	failed   chan error // gets the first failure of out
	watching []string   // prefixes
}

func newReplica(m *mesh.Mesh, self peer.ID, out io.Writer) (*replica, error) {
	r := &replica{mesh: m, self: self, out: out, answers: make(chan byte, 1), failed: make(chan error, 1)}
	r.data = kv.New(r.changed)
	r.mu.Lock() // a unicast may come before Open returns
	defer r.mu.Unlock()
	var err error
	r.channel, err = m.Open("map/1", mesh.ChannelConfig{State: r.data, OnUnicast: r.takeUnicast})
	return r, err
}

func (r *replica) takeUnicast(ctx context.Context, from peer.ID, data []byte) error {
	if len(data) == 0 {
		return errors.New("an empty unicast")
	}
	switch data[0] {
	case askForMap:
		return r.sendMap(ctx, from)
	case partOfMap:
		if _, err := r.data.Merge(data[1:]); err != nil {
			return err
		}
	}
	select { // the latest answer replaces one that is unread
	case <-r.answers:
	default:
	}
	r.answers <- data[0]
	return nil
}

func (r *replica) sendMap(ctx context.Context, to peer.ID) error {
	r.mu.Lock()
	channel := r.channel
	r.mu.Unlock()
	for _, part := range r.data.Snapshot() {
		if err := channel.Unicast(ctx, to, append([]byte{partOfMap}, part...)); err != nil {
			return err
		}
	}
	return channel.Unicast(ctx, to, []byte{endOfMap})
}

// join returns once the replica has all that one of the seeds has.
func (r *replica) join(ctx context.Context, seeds []missive.Addr) error {
	seeds = slices.DeleteFunc(seeds, func(seed missive.Addr) bool { return seed.ID() == r.self })
	if len(seeds) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, joinTimeout, fmt.Errorf("no member sent the map within %v", joinTimeout))
	defer cancel()
	if err := r.mesh.Join(ctx, seeds...); err != nil {
		return err
	}
	for ask := time.After(0); ; ask = time.After(askAgainAfter) {
		select {
		case <-ask:
			for _, seed := range seeds {
				if r.channel.Unicast(ctx, seed.ID(), []byte{askForMap}) == nil {
					break // it is a member
				}
			}
		case answer := <-r.answers:
			if answer == endOfMap {
				return nil
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (r *replica) write(e kv.Entry) error {
	update, err := r.data.Update(e)
	if err != nil {
		return err
	}
	return r.channel.Gossip(update)
}

func (r *replica) watch(prefix string) {
	r.mu.Lock()
	r.watching = append(r.watching, prefix)
	r.mu.Unlock()
	r.data.Replay(prefix)
}

func (r *replica) changed(e kv.Entry) {
	r.mu.Lock()
	watched := slices.ContainsFunc(r.watching, func(prefix string) bool { return strings.HasPrefix(e.Key, prefix) })
	r.mu.Unlock()
	if watched && e.Deleted {
		r.printf("delete %s\n", quoteKey(e.Key))
	} else if watched {
		r.printf("set %s %s\n", quoteKey(e.Key), quoteValue(e.Value))
	}
}

func (r *replica) printf(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, err := fmt.Fprintf(r.out, format, args...); err != nil && len(r.failed) == 0 {
		r.failed <- err
	}
}

// quoteValue keeps a peer's text to one harmless line, which reads back the same.
func quoteValue(text string) string {
	if text == "" || text != strings.TrimSpace(text) || text[0] == '"' || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

func quoteKey(text string) string {
	if strings.Contains(text, " ") {
		return strconv.Quote(text)
	}
	return quoteValue(text)
}
