package yamux

// The library's pings overtake its queue, share one another's answers, and give up on
// an answer that waits behind data. So the tap writes pings of its own between frames.
// They tell Flush what has arrived, and keep a slow link from looking dead: a peer that
// only receives sends nothing unless it is asked.

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/missive/missive/internal/base/queue"
)

const (
	// ownPing is set in the ids of the tap's pings. The library counts its own from 0.
	ownPing = 1 << 31
	// maxUnanswered bounds the pings that are remembered. No more are sent meanwhile.
	maxUnanswered = 1024
	// A ping follows each stride of data, which is about what the link carries in a second.
	minStride, maxStride = 8 << 10, 4 << 20
)

// pings is guarded by the tap's lock.
type pings struct {
	sent, answered uint64 // counted from 1
	unanswered     queue.Ring[stretch]
	next           stretch // what the next ping will follow
	stride         int64
	requested      bool // a goroutine is about to send one
}

// A stretch is the data between two pings.
type stretch struct {
	began time.Time
	bytes int64
}

func (t *tap) stride() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return int(t.pings.stride)
}

func (t *tap) pingDue() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.pings.next.bytes >= t.pings.stride
}

// ping writes one. The caller holds t.writing.
func (t *tap) ping() error {
	t.mu.Lock()
	p := &t.pings
	if p.unanswered.Len() == maxUnanswered {
		t.mu.Unlock()
		return nil
	}
	p.sent++
	p.unanswered.Push(p.next)
	p.next = stretch{began: time.Now()}
	p.requested = false
	h := header{1: typePing, 3: flagSYN}
	binary.BigEndian.PutUint32(h[8:], uint32(p.sent)|ownPing)
	t.mu.Unlock()
	_, err := t.send(h[:])
	return err
}

// requestPing has a ping sent soon. It needs the lock. Callers share pings, because peers
// answer only so many at once.
func (t *tap) requestPing() {
	if t.pings.requested || t.err != nil {
		return
	}
	t.pings.requested = true
	go func() {
		t.writing.Lock()
		defer t.writing.Unlock()
		_ = t.ping() // the reader reports a failure
	}()
}

// onPong takes an answer, which covers earlier pings too. It needs the lock.
func (t *tap) onPong(id uint32) {
	p := &t.pings
	later := int((uint32(p.sent) - id) &^ ownPing)
	if id&ownPing == 0 || later >= p.unanswered.Len() {
		return
	}
	if p.unanswered.Len() == maxUnanswered {
		p.requested = false // ping may have skipped that request
	}
	for p.unanswered.Len() > later {
		crossed := p.unanswered.Pop()
		p.answered++
		t.liveness.Acked(int(crossed.bytes))
		if crossed.bytes >= minStride {
			perSecond := float64(crossed.bytes) / max(time.Since(crossed.began), time.Millisecond).Seconds()
			p.stride = max(minStride, min(int64(perSecond), 2*p.stride, maxStride))
		}
	}
}

// backlog returns how much has been written and is not known to have arrived.
func (p *pings) backlog() int64 {
	bytes := p.next.bytes
	for i := range p.unanswered.Len() {
		bytes += p.unanswered.At(i).bytes
	}
	return bytes
}

// roundTrip releases the lock until a ping that has yet to be sent is answered, or until
// decided holds.
func (t *tap) roundTrip(ctx context.Context, decided func() bool) error {
	want := t.pings.sent + 1
	return t.await(ctx, func() bool {
		done := t.pings.answered >= want || decided()
		if !done && t.pings.sent < want {
			t.requestPing()
		}
		return done
	})
}

// Flush waits for what each stream has queued to be sent, and then for a ping behind that.
func (c *conn) Flush(ctx context.Context) error {
	t := c.tap
	t.mu.Lock()
	defer t.mu.Unlock()
	marks := map[*stream]int64{}
	for _, s := range t.streams {
		marks[s] = s.queued
	}
	for s, mark := range marks {
		if err := t.await(ctx, func() bool { return s.sent >= mark }); err != nil {
			return err
		}
	}
	return t.roundTrip(ctx, func() bool { return false })
}

// Ping does not blame the peer if ctx ends while the answer may be behind data, in
// either direction. Whether it is silent is then left to the timeout.
func (c *conn) Ping(ctx context.Context) (time.Duration, error) {
	t, start := c.tap, time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	err := t.roundTrip(ctx, func() bool { return false })
	if t.err == nil && (t.liveness.LastReceived().After(start) || t.pings.backlog() >= minStride) {
		err = nil
	}
	return time.Since(start), err
}
