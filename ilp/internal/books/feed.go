package books

// Subscribers pull. Each keeps a cursor, the number of the last event it has looked
// at, and asks for what follows. The newest events come from memory and older ones
// from the database, so a slow or absent subscriber costs nothing and misses nothing.

import (
	"context"
	"sync"
	"time"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/store"
)

const (
	recentBytes = 8 << 20 // of events kept in memory
	eventBytes  = 512     // an event without its memos
	scanLimit   = 100_000 // rows that one read of old events looks at
)

// An Event is a transfer as one of its changes left it.
type Event struct {
	Cursor   int64
	Transfer Transfer
}

// Cursor returns the number of the newest event on disk.
func (b *Books) Cursor(ctx context.Context) (int64, error) {
	cursor, err := b.store.LastEvent(ctx)
	return cursor, b.clientError(err)
}

// Events returns the events of the named account that follow the cursor after, and the
// cursor to ask with next. The empty name means all accounts. If there are none, it
// waits for one, for at most wait.
func (b *Books) Events(ctx context.Context, caller Caller, name string, after int64, wait time.Duration) ([]Event, int64, error) {
	if !caller.ActsFor(name) {
		return nil, after, ilp.ErrForbidden.Errorf("only the admin follows the transfers of others")
	}
	if after > b.feed.newest() { // the cursor may come from another process, or another database
		if err := b.follow(ctx); err != nil {
			return nil, after, b.clientError(err)
		}
	}
	if after < 0 || after > b.feed.newest() {
		return nil, after, ilp.ErrInvalidBody.Errorf("this ledger has no event %d", after)
	}
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	defer context.AfterFunc(b.lifetime, cancel)()
	rows, next, inMemory := b.feed.await(waiting, name, after)
	if b.lifetime.Err() != nil {
		return nil, after, b.clientError(store.ErrClosed)
	}
	if !inMemory {
		var err error
		next = min(next, after+scanLimit)
		rows, err = b.store.Events(ctx, name, after, next, pageSize)
		if err != nil {
			return nil, after, b.clientError(err)
		}
	}
	if len(rows) == pageSize {
		next = rows[pageSize-1].Seq
	}
	events := make([]Event, len(rows))
	for i, row := range rows {
		events[i] = Event{Cursor: row.Seq, Transfer: b.show(caller, &row.Transfer)}
	}
	return events, next, nil
}

// follow publishes what other processes have committed.
func (b *Books) follow(ctx context.Context) error {
	last, err := b.store.LastEvent(ctx)
	for err == nil && b.feed.newest() < last {
		var events []store.Event
		events, err = b.store.Events(ctx, "", b.feed.newest(), last, pageSize)
		if len(events) == 0 {
			break
		}
		b.feed.publish(events)
	}
	return err
}

type feed struct {
	mu      sync.Mutex
	head    int64
	recent  []store.Event // the events up to head, without gaps
	bytes   int
	waiting map[string]*notifier // by account
}

// A notifier wakes those who wait for an account's next event.
type notifier struct {
	signalled chan struct{}
	before    int64 // the cursor just before that event
	waiters   int
}

func (f *feed) newest() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.head
}

// publish takes the events that continue the feed. After a gap it takes none, and
// leaves them to follow.
func (f *feed) publish(events []store.Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, event := range events {
		if event.Seq != f.head+1 {
			continue
		}
		for _, name := range []string{event.Transfer.Payer, event.Transfer.Payee, ""} {
			if b := f.waiting[name]; b != nil {
				b.before = f.head
				close(b.signalled)
				delete(f.waiting, name)
			}
		}
		f.head++
		f.recent = append(f.recent, event)
		f.bytes += sizeOf(&event.Transfer)
	}
	for f.bytes > recentBytes {
		f.bytes -= sizeOf(&f.recent[0].Transfer)
		f.recent[0] = store.Event{}
		f.recent = f.recent[1:]
	}
}

func sizeOf(t *store.Transfer) int {
	return eventBytes + len(t.Memo) + len(t.Note) + len(t.Annex) + len(t.FulfillmentData) + len(t.Rejection)
}

// await returns a page of name's events in (after, head], unless they have left memory.
func (f *feed) await(ctx context.Context, name string, after int64) (page []store.Event, head int64, inMemory bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	page, inMemory = f.page(name, after)
	if len(page) > 0 || !inMemory {
		return page, f.head, inMemory
	}
	b := f.waiting[name]
	if b == nil {
		if f.waiting == nil {
			f.waiting = map[string]*notifier{}
		}
		b = &notifier{signalled: make(chan struct{})}
		f.waiting[name] = b
	}
	b.waiters++
	f.mu.Unlock()
	select {
	case <-b.signalled:
	case <-ctx.Done():
	}
	f.mu.Lock()
	b.waiters--
	if f.waiting[name] == b { // not signalled: nothing up to head is for name
		if b.waiters == 0 {
			delete(f.waiting, name)
		}
		return nil, f.head, true
	}
	page, inMemory = f.page(name, b.before)
	return page, f.head, inMemory
}

func (f *feed) page(name string, after int64) (page []store.Event, inMemory bool) {
	skip := int64(len(f.recent)) - (f.head - after)
	if skip < 0 {
		return nil, false
	}
	for i := int(skip); i < len(f.recent) && len(page) < pageSize; i++ {
		if t := &f.recent[i].Transfer; name == "" || name == t.Payer || name == t.Payee {
			page = append(page, f.recent[i])
		}
	}
	return page, true
}
