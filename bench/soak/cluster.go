package main

import (
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

// The time limits are short, so that a run sees many of them pass.
var limits = missive.Limits{PeerTimeout: 3 * time.Second, HandshakeTimeout: 3 * time.Second, CloseTimeout: 2 * time.Second}

// A member is a key and a host, which outlast the nodes that run there.
type member struct {
	key  crypto.PrivKey
	id   peer.ID
	host *missivetest.Host

	lives int
	close func() // closes its node, and records what Close reports
}

type cluster struct {
	options
	log     *log.Logger
	net     *missivetest.Network
	members []*member
	flows   []*flow
	verdict verdict
	repairs sync.WaitGroup
}

func newCluster(o options, out io.Writer) (*cluster, error) {
	c := &cluster{options: o, log: log.New(out, "", log.Lmicroseconds)}
	c.net = missivetest.NewNetwork(c.link(0.02))
	for range o.nodes {
		key, _, err := crypto.GenerateEd25519Key(nil)
		if err != nil {
			return nil, err
		}
		id, err := peer.IDFromPrivateKey(key)
		if err != nil {
			return nil, err
		}
		c.members = append(c.members, &member{key: key, id: id, host: c.net.Host()})
	}
	for i, from := range c.members {
		for j, to := range c.members {
			if i == j {
				continue
			}
			// A third of the pairs start over TCP. Any may learn the other transport.
			at := fmt.Sprint("/ip4/", to.host.IP(), []string{"/tcp/4001", "/udp/4001/noise"}[min((i+j)%3, 1)])
			f := &flow{index: len(c.flows), from: from, to: to, addr: missive.AddrOf(to.id, ma.StringCast(at))}
			f.name = fmt.Sprintf("%d to %d", i, j)
			f.verdict = &c.verdict
			f.statuses = make([]status, 0, o.rate*int((o.time+callTimeout)/time.Second))
			c.flows = append(c.flows, f)
		}
	}
	for _, m := range c.members {
		if err := c.start(m); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *cluster) link(loss float64) missivetest.Link {
	return missivetest.Link{
		Delay: 10 * time.Millisecond, Jitter: 5 * time.Millisecond, BitsPerSecond: 20e6,
		Loss: loss, Repeat: 0.01, Reorder: 0.02, Corrupt: 0.005, Seed: c.seed,
	}
}

func (c *cluster) logf(format string, args ...any) {
	if c.verbose {
		c.log.Printf(format, args...)
	}
}

// start begins a member's next life.
func (c *cluster) start(m *member) error {
	node, err := missive.New(missive.Config{Key: m.key, Network: m.host, Listen: []string{"127.0.0.1:4001"}, Limits: limits})
	if err != nil {
		return err
	}
	m.lives++
	node.Handle(protocol, c.receiver())
	var senders sync.WaitGroup
	var undelivered error
	life, closed := m.lives, make(chan struct{})
	for _, f := range c.flows {
		if f.from == m {
			senders.Go(func() {
				sendReported := f.send(c, node, life)
				<-closed
				f.onFlushed(!sendReported && !reportsLoss(undelivered, f.to.id))
			})
		}
	}
	m.close = func() {
		undelivered = node.Close()
		close(closed)
		senders.Wait()
	}
	return nil
}

// injectFaults causes faults for a time, and returns how many of each kind.
func (c *cluster) injectFaults(d time.Duration) map[string]int {
	pick, counts := rand.New(rand.NewPCG(c.seed, 0)), map[string]int{}
	upTo := func(d time.Duration) time.Duration { return time.Duration(pick.Int64N(int64(d))) }
	for end := time.Now().Add(d); ; {
		time.Sleep(min(upTo(2*c.calm), time.Until(end)))
		if time.Until(end) <= 0 {
			c.repairs.Wait()
			return counts
		}
		two := pick.Perm(len(c.members))
		a, b, lasting := c.members[two[0]], c.members[two[1]], upTo(2*limits.PeerTimeout)
		meanwhile := func(undo func()) { c.repairs.Go(func() { time.Sleep(lasting); undo() }) }
		kind := []string{"partition", "partition", "heavy loss", "restart", "crash"}[pick.IntN(5)]
		counts[kind]++
		c.logf("%s: %d, %d, %v", kind, two[0], two[1], lasting)
		switch kind {
		case "partition":
			c.net.Partition(a.host, b.host)
			meanwhile(func() { c.net.Heal(a.host, b.host) })
		case "heavy loss":
			c.net.SetOneWayLink(a.host, b.host, c.link(0.4))
			meanwhile(func() { c.net.SetOneWayLink(a.host, b.host, c.link(0.02)) })
		case "crash":
			a.host.Kill()
			fallthrough
		case "restart":
			a.close()
			if err := c.start(a); err != nil {
				c.verdict.fail("member %d did not start again: %v", two[0], err)
				a.close = func() {}
			}
		}
	}
}

// awaitRecovery waits until each flow has had more messages acknowledged.
func (c *cluster) awaitRecovery() {
	before := make([]int, len(c.flows))
	for i, f := range c.flows {
		before[i] = f.progress()
	}
	end := time.Now().Add(callTimeout / 2)
	for i, f := range c.flows {
		for f.progress() == before[i] && time.Now().Before(end) {
			time.Sleep(10 * time.Millisecond)
		}
		if f.progress() == before[i] {
			c.verdict.fail("%s: nothing got through after the faults had stopped", f.name)
		}
	}
}

func (c *cluster) stop() {
	for _, m := range c.members {
		m.close()
	}
}
