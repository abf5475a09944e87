package main

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
)

const (
	protocol = "/soak/1"
	// A message begins with a checksum of the rest, its flow, its sender's life and its number.
	header = 16
	// callTimeout is far longer than any call should take.
	callTimeout = time.Minute
)

var errStuck = errors.New("the call is stuck")

// A flow is the messages from one member to another.
type flow struct {
	tracker
	index    int
	from, to *member
	addr     missive.Addr
}

// send sends batches and flushes each, until the node closes. It reports whether Send
// has reported a loss in the batch that is left open, since Close will not do so again.
func (f *flow) send(c *cluster, node *missive.Node, life int) (sendReported bool) {
	random := rand.NewChaCha8([32]byte{byte(f.index), byte(life)})
	pick := rand.New(random)
	for {
		sendReported = false
		for range 1 + pick.IntN(c.rate) {
			time.Sleep(time.Second / time.Duration(c.rate))
			n, data := f.next(), make([]byte, header+pick.IntN(1500))
			if pick.IntN(200) == 0 {
				data = make([]byte, header+pick.IntN(200<<10))
			}
			_, _ = random.Read(data) // never fails
			for i, field := range []int{f.index, life, n} {
				binary.BigEndian.PutUint32(data[4+4*i:], uint32(field))
			}
			binary.BigEndian.PutUint32(data, crc32.ChecksumIEEE(data[4:]))
			err := f.call(func(ctx context.Context) error { return node.Send(ctx, f.addr, protocol, data) })
			if reportsLoss(err, f.to.id) {
				c.logf("%s: Send of %d: %v", f.name, n, err)
				f.reportInstead(n)
				sendReported = true
				continue
			}
			if err != nil {
				break
			}
			f.accept(n)
		}
		switch err := f.call(func(ctx context.Context) error { return node.Flush(ctx, f.to.id) }); {
		case err == nil:
			f.onFlushed(true)
		case reportsLoss(err, f.to.id):
			c.logf("%s: Flush: %v", f.name, err)
			f.onFlushed(false)
		case errors.Is(err, missive.ErrClosed):
			return sendReported
		default:
			f.verdict.fail("%s: Flush named no message: %v", f.name, err)
		}
	}
}

func (f *flow) call(do func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(context.Background(), callTimeout, errStuck)
	defer cancel()
	err := do(ctx)
	if ctx.Err() != nil {
		f.verdict.fail("%s: %v", f.name, err)
	}
	return err
}

// reportsLoss reports whether err, which may join several, names messages to a peer.
func reportsLoss(err error, id peer.ID) bool {
	switch err := err.(type) { //nolint:errorlint // errors.As would stop at another peer's
	case *missive.DeliveryError:
		return err.Peer == id
	case interface{ Unwrap() []error }:
		return slices.ContainsFunc(err.Unwrap(), func(err error) bool { return reportsLoss(err, id) })
	}
	return false
}

// receiver returns the handler for one life of a member. Order is promised between
// one life and another.
func (c *cluster) receiver() missive.Handler {
	var mu sync.Mutex
	latest := map[[2]int]int{}
	return func(_ context.Context, m *missive.Message) error {
		data := m.Data()
		field := func(i int) int { return int(binary.BigEndian.Uint32(data[4+4*i:])) }
		if len(data) < header || binary.BigEndian.Uint32(data) != crc32.ChecksumIEEE(data[4:]) || c.flows[field(0)].from.id != m.Peer() {
			c.verdict.fail("a damaged message of %d bytes arrived", len(data))
			return nil
		}
		f, source, n := c.flows[field(0)], [2]int{field(0), field(1)}, field(2)
		f.arrive(n)
		mu.Lock()
		defer mu.Unlock()
		if n < latest[source] {
			c.verdict.fail("%s: message %d arrived after %d", f.name, n, latest[source])
		}
		latest[source] = n
		return nil
	}
}
