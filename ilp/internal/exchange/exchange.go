// Package exchange passes envelopes between the clients of an intermediary: a ledger
// or a hub. Its callers have authenticated each sender. Nothing is stored: a letter
// goes to the mailboxes that are open, or is refused.
package exchange

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/envelope"
)

const (
	// ReplyTimeout is how long a request waits for its reply.
	ReplyTimeout = 5 * time.Second
	// Everybody is the address of a mailbox that gets all letters.
	Everybody ilp.Address = ""

	mailboxSize  = 256  // letters; a full mailbox refuses more
	maxMailboxes = 64   // for each address
	maxCalls     = 64   // requests that one mailbox handles at once
	maxWaiting   = 1024 // requests for each sender
)

// A Letter is an envelope on its way.
type Letter struct {
	Envelope envelope.Envelope `json:"envelope"`
	// Original is the Five Bells message that the envelope was made from, if any.
	Original json.RawMessage `json:"original,omitempty"`
}

// A receipt says how far a letter got; more is better.
type receipt int

const (
	nobody receipt = iota
	full
	queued
	called // the recipient answers requests synchronously
)

// An Exchange holds the open mailboxes and the requests that await a reply.
// The zero value is ready, and serves one process.
type Exchange struct {
	cluster *cluster

	mu        sync.Mutex
	mailboxes map[ilp.Address][]*Mailbox
	waiting   map[ilp.Address][]*waiter // by who asked
}

// A Mailbox receives the letters for one address.
type Mailbox struct {
	Letters     chan Letter
	address     ilp.Address
	synchronous bool
}

type waiter struct {
	request envelope.Envelope
	reply   chan envelope.Envelope
	shared  bool // the asker's mailboxes get the reply too
}

// Open starts collecting the letters for address. A synchronous mailbox promises a
// reply to each request.
func (x *Exchange) Open(address ilp.Address, synchronous bool) (*Mailbox, error) {
	box := &Mailbox{Letters: make(chan Letter, mailboxSize), address: address, synchronous: synchronous}
	if !add(x, &x.mailboxes, address, box, maxMailboxes) {
		return nil, ilp.ErrTooManyRequests.Errorf("%s already has %d listeners", address, maxMailboxes)
	}
	return box, nil
}

// Close stops collecting for box, and reports whether its address has other mailboxes.
func (x *Exchange) Close(box *Mailbox) (others bool) {
	return remove(x, &x.mailboxes, box.address, box)
}

// Drain passes letters to handle until ctx ends: the requests of a synchronous mailbox
// concurrently, and all else one at a time, in order.
func (box *Mailbox) Drain(ctx context.Context, handle func(Letter)) {
	var calls errgroup.Group
	calls.SetLimit(maxCalls)
	for {
		select {
		case letter := <-box.Letters:
			if box.synchronous && letter.Envelope.IsRequest() {
				calls.Go(func() error { handle(letter); return nil })
			} else {
				handle(letter)
			}
		case <-ctx.Done():
			_ = calls.Wait() // no call returns an error
			return
		}
	}
}

// Post hands letter to its recipient, without waiting for any reply.
func (x *Exchange) Post(ctx context.Context, letter Letter) error {
	_, err := x.route(ctx, letter)
	return err
}

// Ask posts a request and returns its reply.
func (x *Exchange) Ask(ctx context.Context, letter Letter) (*envelope.Envelope, error) {
	return x.ask(ctx, letter, false)
}

// Submit routes letter by its type. It returns the reply if letter is a request and
// the recipient takes those synchronously, and otherwise nil at once. Either way the
// reply also goes to the sender's mailboxes.
func (x *Exchange) Submit(ctx context.Context, letter Letter) (*envelope.Envelope, error) {
	if !letter.Envelope.IsRequest() {
		return nil, x.Post(ctx, letter)
	}
	return x.ask(ctx, letter, true)
}

func (x *Exchange) ask(ctx context.Context, letter Letter, shared bool) (*envelope.Envelope, error) {
	request := letter.Envelope
	w := &waiter{request: request, reply: make(chan envelope.Envelope, 1), shared: shared}
	if !add(x, &x.waiting, request.From, w, maxWaiting) {
		return nil, ilp.ErrTooManyRequests.Errorf("%s already awaits %d replies", request.From, maxWaiting)
	}
	defer remove(x, &x.waiting, request.From, w)
	got, err := x.route(ctx, letter)
	if err != nil || shared && got != called {
		return nil, err
	}
	select {
	case reply := <-w.reply:
		return &reply, nil
	case <-time.After(ReplyTimeout):
		return nil, ilp.ErrUnavailable.Errorf("%s did not answer within %v", request.To, ReplyTimeout)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (x *Exchange) route(ctx context.Context, letter Letter) (receipt, error) {
	if _, err := letter.Envelope.MarshalJSON(); err != nil { // every recipient must be able to read it
		return nobody, err
	}
	got, consumed := x.deliver(letter)
	if x.cluster != nil && !consumed {
		elsewhere, err := x.cluster.send(ctx, letter, got < queued)
		if err != nil && got < queued {
			return nobody, err
		}
		got = max(got, elsewhere)
	}
	switch got {
	case nobody:
		return got, NoListener(letter.Envelope.To)
	case full:
		return got, ilp.ErrTooManyRequests.Errorf("%s has %d messages unread", letter.Envelope.To, mailboxSize)
	default:
		return got, nil
	}
}

// NoListener is the error for a letter that nobody takes.
func NoListener(to ilp.Address) error {
	return ilp.ErrNoListener.Errorf("%s is not listening for messages", to)
}

// deliver serves this process's clients. A reply is consumed if its asker wants it alone.
func (x *Exchange) deliver(letter Letter) (got receipt, consumed bool) {
	e := letter.Envelope
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, w := range x.waiting[e.To] {
		if e.Answers(w.request) && offer(w.reply, e) {
			got = queued
			if !w.shared {
				return got, true
			}
		}
	}
	for _, box := range slices.Concat(x.mailboxes[e.To], x.mailboxes[Everybody]) {
		switch {
		case !offer(box.Letters, letter):
			got = max(got, full)
		case box.synchronous:
			got = called
		default:
			got = max(got, queued)
		}
	}
	return got, false
}

func offer[T any](to chan T, value T) bool {
	select {
	case to <- value:
		return true
	default:
		return false
	}
}

func add[T any](x *Exchange, table *map[ilp.Address][]*T, key ilp.Address, item *T, limit int) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	if *table == nil {
		*table = map[ilp.Address][]*T{}
	}
	if len((*table)[key]) >= limit {
		return false
	}
	(*table)[key] = append((*table)[key], item)
	return true
}

func remove[T any](x *Exchange, table *map[ilp.Address][]*T, key ilp.Address, item *T) (others bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	rest := slices.DeleteFunc((*table)[key], func(other *T) bool { return other == item })
	(*table)[key] = rest
	if len(rest) == 0 {
		delete(*table, key)
	}
	return len(rest) > 0
}
