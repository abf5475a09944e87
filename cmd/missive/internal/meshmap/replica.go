package meshmap

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/kv"
	"github.com/missive/missive/mesh"
)

const mapChannel = "map/1"

// A replica is this node's copy of a mesh's map.
type replica struct {
	mesh    *mesh.Mesh
	self    peer.ID
	data    *kv.Map
	arrived chan struct{} // signals a part of the map
	fetched chan struct{} // signals the end of all of it

	mu       sync.Mutex
	channel  *mesh.Channel
	checksum uint32 // of the parts since the last end
	out      io.Writer
	failed   chan error // gets the first failure of out
	watching []string   // prefixes
}

func newReplica(m *mesh.Mesh, self peer.ID, out io.Writer) (*replica, error) {
	r := &replica{
		mesh: m, self: self, out: out,
		arrived: make(chan struct{}, 1), fetched: make(chan struct{}, 1), failed: make(chan error, 1),
	}
	r.data = kv.New(r.changed)
	return r, r.open(nil)
}

// open opens the map's channel, in place of any that is open.
func (r *replica) open(state mesh.State) (err error) {
	r.mu.Lock() // a unicast may come before Open returns
	defer r.mu.Unlock()
	if r.channel != nil {
		r.channel.Close()
	}
	r.channel, err = r.mesh.Open(mapChannel, mesh.ChannelConfig{State: state, OnUnicast: r.onUnicast})
	return err
}

// join returns once the replica has all that one of the seeds has. Only then does the
// channel get its state, which repair would otherwise fetch as well.
func (r *replica) join(ctx context.Context, seeds []missive.Addr) error {
	seeds = slices.DeleteFunc(slices.Clone(seeds), func(seed missive.Addr) bool { return seed.ID() == r.self })
	if len(seeds) > 0 {
		if err := r.fetch(ctx, seeds); err != nil {
			return err
		}
	}
	return r.open(r.data)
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
