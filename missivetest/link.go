package missivetest

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"time"
)

// A Link describes one direction between two hosts. The zero Link is perfect:
// instant, lossless and of unlimited rate.
type Link struct {
	// Delay is half a round trip. Jitter adds up to that much more, at random,
	// but keeps packets in order.
	Delay, Jitter time.Duration

	// The chances, from 0 to 1, that a datagram is lost, arrives twice, is
	// overtaken, or has one bit flipped. Of these, only Loss affects TCP.
	Loss, Repeat, Reorder, Corrupt float64

	// LossBurst is how many datagrams in a row are lost at a time, on average.
	// Loss stays the share of them all. Zero makes losses independent.
	LossBurst int

	// ReorderDepth is the most datagrams that overtake one; zero means 3. If too
	// few follow, it arrives anyway, late by the longest of a millisecond, half
	// of Delay, and the time that so many take to send.
	ReorderDepth int

	// BitsPerSecond is the rate, IP and UDP or TCP headers included; zero is unlimited.
	BitsPerSecond int

	// Buffer is how many bytes may queue at that rate; a datagram
	// that does not fit is dropped. Zero means a round trip's worth, and at least 64 KiB.
	Buffer int

	// CoDel has the buffer drop datagrams early, as a modern router's does, when
	// they have been waiting over 5 ms for 100 ms (RFC 8289).
	CoDel bool

	// Bucket, if not zero, makes the link a policer in place of a buffer. A bucket of
	// so many bytes fills at BitsPerSecond, and a datagram passes at once or is dropped.
	Bucket int

	// MTU is the largest UDP payload; larger ones vanish. Zero is unlimited.
	MTU int

	// Seed decides every chance. Each direction of each pair draws its own
	// sequence from it, so the same packets are treated alike in every run.
	Seed uint64
}

// Traffic counts the datagrams that one host has sent towards another.
type Traffic struct {
	Sent int
	// Dropped is how many of them the link had no room for: its buffer, CoDel or
	// its policer refused them. Lost is how many were lost to [Link.Loss].
	Dropped, Lost int
}

const udpHeaders = 20 + 8

// A link is the running state of a Link: a queue that drains at its rate, then a delay.
type link struct {
	Link
	network *Network
	ends    ends
	custom  bool // not following the network's default
	cut     bool
	random  *rand.Rand
	queue   *queue        // its own, or a bottleneck's
	losing  bool          // in a burst of losses
	lastAt  time.Duration // when the last packet will arrive
	held    []*straggler
	traffic Traffic
}

// A straggler is a datagram that waits at the far end to be overtaken.
type straggler struct {
	Packet
	overtakes int // how many more are to overtake it
}

func (k *link) set(l Link) {
	if k.random == nil || l.Seed != k.Seed {
		from, to := k.ends.from.As4(), k.ends.to.As4()
		k.random = rand.New(rand.NewPCG(l.Seed, binary.BigEndian.Uint64(append(from[:], to[:]...))))
	}
	k.Link = l
	k.queue.set(l)
	if l.ReorderDepth == 0 {
		k.ReorderDepth = 3
	}
}

func (k *link) chance(p float64) bool { return p > 0 && k.random.Float64() < p }

// loses reports whether the next datagram is lost. Bursts follow Gilbert's model: a lost
// datagram is followed by another, or ends its burst.
func (k *link) loses() bool {
	length := float64(k.LossBurst)
	switch {
	case length <= 1 || k.Loss <= 0 || k.Loss >= 1:
		k.losing = k.chance(k.Loss)
	case k.losing: // bursts grow longer if they could not otherwise make up the share
		k.losing = !k.chance(min(1/length, (1-k.Loss)/k.Loss))
	default:
		k.losing = k.chance(k.Loss / (1 - k.Loss) / length)
	}
	return k.losing
}

// enqueue puts size bytes on the link, and returns when they will arrive.
func (k *link) enqueue(size int) time.Duration {
	at := k.queue.add(k.network.clock.now, size) + k.Delay
	if k.Jitter > 0 {
		at += time.Duration(k.random.Int64N(int64(k.Jitter)))
	}
	k.lastAt = max(k.lastAt, at)
	return k.lastAt
}

// carry drops a datagram, or schedules its arrival.
func (k *link) carry(p Packet) {
	size := len(p.Data) + udpHeaders
	k.traffic.Sent++
	if k.cut || k.MTU > 0 && len(p.Data) > k.MTU {
		return
	}
	if k.queue.drops(k.network.clock.now, size) {
		k.traffic.Dropped++
		return
	}
	at := k.enqueue(size)
	if k.loses() {
		k.traffic.Lost++
		return
	}
	if k.chance(k.Corrupt) && len(p.Data) > 0 {
		p.Data = bytes.Clone(p.Data) // the filter may have kept the original
		bit := k.random.IntN(8 * len(p.Data))
		p.Data[bit/8] ^= 1 << (bit % 8)
	}
	k.schedule(p, at)
	if k.chance(k.Repeat) {
		k.schedule(p, at)
	}
}

func (k *link) schedule(p Packet, at time.Duration) {
	overtakes := 0
	if k.chance(k.Reorder) {
		overtakes = 1 + k.random.IntN(k.ReorderDepth)
	}
	k.network.clock.at(at, func() { k.arrive(p, overtakes) })
}

// arrive delivers p once that many later datagrams have arrived, and with it the
// stragglers that were waiting for p.
func (k *link) arrive(p Packet, overtakes int) {
	if overtakes == 0 {
		k.network.deliver(p)
	}
	k.release(func(s *straggler) bool {
		s.overtakes--
		return s.overtakes == 0
	})
	if overtakes > 0 {
		late := &straggler{p, overtakes}
		k.held = append(k.held, late)
		maxHold := max(time.Millisecond, k.Delay/2, k.queue.timeFor(k.ReorderDepth*(len(p.Data)+udpHeaders)))
		k.network.clock.after(maxHold, func() {
			k.release(func(s *straggler) bool { return s == late })
		})
	}
}

func (k *link) release(due func(*straggler) bool) {
	k.held = slices.DeleteFunc(k.held, func(s *straggler) bool {
		if !due(s) {
			return false
		}
		k.network.deliver(s.Packet)
		return true
	})
}
