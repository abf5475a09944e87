package mesh_test

// Tests that what a peer forgets brings no repeat, and no loss that goes uncounted.

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/missive/missive/mesh/internal/graph"
	"github.com/missive/missive/mesh/internal/wire"
)

// as returns a writer on r's link that signs with another key.
func (r *raw) as(key crypto.PrivKey) *raw {
	other := *r
	other.key, other.number = key, 0
	return &other
}

func TestForgottenOriginIsNotHeardTwice(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		p := c.add(fixed)
		p.LimitOrigins(8)
		r := c.raw(p, nil)
		time.Sleep(time.Second)
		gone := r.as(c.newKey())
		letters := []*wire.Frame{
			r.letter(r.key, "", "a member's"), r.letter(r.key, p.id, "a member's"),
			gone.letter(gone.key, "", "a visitor's"), gone.letter(gone.key, p.id, "a visitor's"),
		}
		r.write(letters...)
		for range 20 {
			other := r.as(c.newKey())
			r.write(other.letter(other.key, "", "another's"))
		}
		r.write(letters...)
		r.write(r.letter(r.key, "", "news"))
		time.Sleep(time.Second)
		if drops := p.Stats().Drops; len(p.letters()) != 4+20+1 || drops["duplicate"] != 2 || drops["too_late"] != 2 || drops["origin_limit"] == 0 {
			c.Fatalf("%d letters, and %v", len(p.letters()), drops)
		}
	})
}

func TestOvertakenLetterIsNoDuplicate(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		p := c.add(fixed)
		r := c.raw(p, nil)
		late := r.letter(r.key, "", "late")
		for range 1025 {
			r.write(r.letter(r.key, "", "early"))
		}
		r.write(late)
		time.Sleep(time.Second)
		if drops := p.Stats().Drops; drops["too_late"] != 1 || drops["duplicate"] != 0 {
			c.Fatal(drops)
		}
	})
}

// A slowKey is held up once, as a goroutine is on a busy machine.
type slowKey struct {
	crypto.PrivKey
	slow atomic.Bool
}

func (k *slowKey) Sign(data []byte) ([]byte, error) {
	if k.slow.Swap(false) {
		time.Sleep(time.Second)
	}
	return k.PrivKey.Sign(data)
}

func TestCallersDoNotOvertakeEachOther(t *testing.T) {
	for _, kind := range []string{"broadcast", "unicast"} {
		t.Run(kind, func(t *testing.T) {
			simulate(t, clean, func(c *cluster) {
				key := &slowKey{PrivKey: c.newKey()}
				from, to := c.start(c.net.Host(), key, fixed), c.add(fixed)
				c.join(from, to)
				time.Sleep(5 * time.Second)
				key.slow.Store(true)
				const callers = 1100
				var all sync.WaitGroup
				for i := range callers {
					all.Go(func() {
						if kind == "broadcast" {
							c.must(from.channel.Broadcast(c.Context(), fmt.Append(nil, i)))
						} else {
							c.must(from.channel.Unicast(c.Context(), to.id, fmt.Append(nil, i)))
						}
					})
				}
				all.Wait()
				c.within(time.Second, "every letter", c.peers, func(p *member) bool { return len(p.letters()) == callers })
			})
		})
	}
}

// Its old record is forgotten after an hour, but not the numbers of its letters.
func TestReturnAfterHoursWithAClockThatWentBack(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		peers := c.chain(3)
		r := c.raw(peers[0], nil)
		const future = 1 << 62 // as in its letters
		r.write(r.record(r.key, &wire.Record{Incarnation: future, Version: future, Links: []uint64{graph.TagOf(peers[0].id)}}))
		r.write(r.letter(r.key, peers[0].id, "from the future"))
		time.Sleep(time.Second)
		c.must(r.stream.Close())
		time.Sleep(61 * time.Minute)
		c.join(c.add(fixed), peers[2]) // any change has the tables swept
		time.Sleep(time.Second)
		back := c.start(c.net.Host(), r.key, fixed)
		c.join(back, peers[2])
		time.Sleep(2 * time.Minute)
		c.must(back.channel.Unicast(c.Context(), peers[0].id, []byte("back")))
		c.within(time.Second, "the unicast", peers[:1], func(p *member) bool { return p.count(back.id, "back") == 1 })
	})
}
