package mesh_test

import (
	"crypto/sha256"
	"flag"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/missive/missive/mesh"
	"github.com/missive/missive/mesh/internal/wire"
	"github.com/missive/missive/missivetest"
)

var (
	scale     = flag.Int("scale", 0, "peers for TestScale, which compares them with a tenth as many")
	verifyAll = flag.Bool("verify-all", false, "have each of TestScale's peers check every signature itself")
)

// TestScale is a benchmark in virtual time, which only a test can have.
func TestScale(t *testing.T) {
	if *scale == 0 {
		t.Skip("heavy: run with -scale 1000")
	}
	if !*verifyAll {
		rememberSignatures(t)
	}
	small, large := idleBytes(t, *scale/10), idleBytes(t, *scale)
	t.Logf("idle traffic for each peer grew %.2f times", large/small)
	if large > 3*small {
		t.Fail()
	}
}

// rememberSignatures checks each signature once for all peers, which share the
// machine's cores here. It changes no byte and no virtual time.
func rememberSignatures(t *testing.T) {
	verify := wire.Verify
	var good sync.Map
	wire.Verify = func(key crypto.PubKey, data, signature []byte) (bool, error) {
		id := sha256.Sum256(slices.Concat(data, signature)) // data holds the key
		if _, ok := good.Load(id); ok {
			return true, nil
		}
		ok, err := verify(key, data, signature)
		if ok {
			good.Store(id, nil)
		}
		return ok, err
	}
	t.Cleanup(func() { wire.Verify = verify })
}

// idleBytes starts n peers at once from one address, and returns what each then sends
// in a second, with IP and UDP headers.
func idleBytes(t *testing.T, n int) (rate float64) {
	simulate(t, clean, func(c *cluster) {
		var sent atomic.Int64
		c.net.SetFilter(func(p missivetest.Packet) bool {
			sent.Add(int64(len(p.Data) + 28))
			return true
		})
		each := func() float64 { return float64(sent.Swap(0)) / float64(n) }
		c.limits.IdleTimeout = 5 * time.Second // or refused dials would linger into the idle time
		start := time.Now()
		peers := c.crowd(n, mesh.Config{Secret: mesh.NewSecret()})
		joined := time.Since(start)
		time.Sleep(20 * time.Second)
		links, first := 0, peers[0].Members()
		for _, m := range first {
			links += len(m.Neighbours)
		}
		c.Logf("%d peers: all know all after %v, for %.0f kB each; %.1f neighbours each", n, joined, each()/1000, float64(links)/float64(n))

		start = time.Now()
		last := peers[n-1]
		c.must(last.channel.Gossip([]byte("update")))
		c.must(last.channel.Broadcast(c.Context(), []byte("broadcast")))
		for _, p := range peers[:n-1] {
			c.must(last.channel.Unicast(c.Context(), p.id, []byte("unicast")))
		}
		c.within(time.Second, "the messages", peers[:n-1], func(p *member) bool { return p.state.has("update") && len(p.letters()) == 2 })
		c.Logf("%d peers: gossip, a broadcast and a unicast reach each in %v", n, time.Since(start))

		time.Sleep(time.Second)
		each()
		const idle = 30
		time.Sleep(idle * time.Second)
		rate = each() / idle
		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		c.Logf("%d peers: idle, each sends %.0f B/s and holds %d kB", n, rate, int(memory.HeapAlloc+memory.StackInuse)/n/1000)
		c.within(0, "exactly one broadcast", peers[:n-1], func(p *member) bool { return p.count(last.id, "broadcast") == 1 && p.Stats().Members == n })

		var all sync.WaitGroup
		for _, p := range peers {
			p.host.Kill()
		}
		for _, p := range peers {
			all.Go(func() { p.node.Close() })
		}
		all.Wait()
	})
	return rate
}
