package exchange

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/jsonx"
)

const (
	receiptTimeout = 2 * time.Second
	receiptBacklog = 64
)

// Publish sends a notice to an intermediary's other processes, and says how many there are.
type Publish func(ctx context.Context, notice []byte) (others int, err error)

// A cluster shows each letter to the other processes. They answer with receipts, so
// there is no table of who listens where that could go stale.
type cluster struct {
	publish Publish

	mu       sync.Mutex
	receipts map[string]chan receipt // by ticket
}

// A notice is a letter, or the receipt for one. A letter without a ticket needs none.
type notice struct {
	Ticket  string  `json:"ticket,omitempty"`
	Letter  *Letter `json:"letter,omitempty"`
	Receipt receipt `json:"receipt,omitempty"`
}

// Join makes x one of several processes. Call it before any other method, and pass
// what the others publish to Receive.
func (x *Exchange) Join(publish Publish) {
	x.cluster = &cluster{publish: publish, receipts: map[string]chan receipt{}}
}

// Receive handles a notice from another process.
func (x *Exchange) Receive(ctx context.Context, data []byte) error {
	var n notice
	if err := jsonx.Unmarshal(data, &n); err != nil {
		return err
	}
	c := x.cluster
	if n.Letter == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		offer(c.receipts[n.Ticket], n.Receipt) // no channel: the ticket is another's, or answered
		return nil
	}
	got, _ := x.deliver(*n.Letter)
	if n.Ticket == "" {
		return nil
	}
	_, err := c.announce(ctx, notice{Ticket: n.Ticket, Receipt: got})
	return err
}

func (c *cluster) send(ctx context.Context, letter Letter, wantReceipt bool) (best receipt, err error) {
	if !wantReceipt {
		_, err = c.announce(ctx, notice{Letter: &letter})
		return nobody, err
	}
	ticket, receipts := rand.Text(), make(chan receipt, receiptBacklog)
	c.mu.Lock()
	c.receipts[ticket] = receipts
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		delete(c.receipts, ticket)
		c.mu.Unlock()
	}()
	others, err := c.announce(ctx, notice{Ticket: ticket, Letter: &letter})
	timeout := time.After(receiptTimeout)
	for ; err == nil && others > 0 && best < queued; others-- {
		select {
		case got := <-receipts:
			best = max(best, got)
		case <-timeout:
			err = ilp.ErrUnavailable.Errorf("another process of this ledger did not answer")
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return best, err
}

func (c *cluster) announce(ctx context.Context, n notice) (others int, err error) {
	data, err := jsonx.Marshal(n)
	if err != nil {
		return 0, err
	}
	return c.publish(ctx, data)
}
